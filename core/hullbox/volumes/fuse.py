"""Answers a guest kernel's FUSE requests (protocol 7.31) from a volume's tree.

The guest checks permissions itself, and its root may do anything to the volume. It is told to cache no name
and no attribute, so that others' changes show at once.
"""

import errno
import hashlib
import os
import sqlite3
import stat
import struct
import time
from collections.abc import Callable
from typing import NamedTuple

from hullbox.guest.fuse import MAX_TRANSFER_BYTES, REPLY, REQUEST, Op
from hullbox.volumes.index import BLOCK_BYTES
from hullbox.volumes.tree import MAX_NAME_BYTES, Inode, Tree, os_error

# These flags, and the layouts of the structures below, are those of <linux/fuse.h>.
_FUSE_ASYNC_READ = 1 << 0
_FUSE_BIG_WRITES = 1 << 5
_FUSE_AUTO_INVAL_DATA = 1 << 12
_FUSE_PARALLEL_DIROPS = 1 << 18
_FATTR_MODE = 1 << 0
_FATTR_UID = 1 << 1
_FATTR_GID = 1 << 2
_FATTR_SIZE = 1 << 3
_FATTR_ATIME = 1 << 4
_FATTR_MTIME = 1 << 5
_FATTR_ATIME_NOW = 1 << 7
_FATTR_MTIME_NOW = 1 << 8
_FOPEN_DIRECT_IO = 1
_FUSE_WRITE_CACHE = 1
_RENAME_NOREPLACE = 1

_SMALLEST_ENTRY_BYTES = 32
_IO_BLOCK_BYTES = 64 * 1024
_DOT_ENTRIES = 2
_WITHOUT_TRANSACTION = {
    Op.INIT,
    Op.LOOKUP,
    Op.GETATTR,
    Op.READLINK,
    Op.READ,
    Op.STATFS,
    Op.OPENDIR,
    Op.READDIR,
    Op.RELEASEDIR,
    Op.FSYNC,
    Op.FSYNCDIR,
}
_NOT_IDEMPOTENT = {Op.SYMLINK, Op.MKNOD, Op.MKDIR, Op.UNLINK, Op.RMDIR, Op.RENAME, Op.RENAME2, Op.LINK, Op.CREATE}


class _Call(NamedTuple):
    node: int
    uid: int
    gid: int
    body: bytes

    def names(self, offset: int = 0) -> list[bytes]:
        """Return the NUL-terminated names that start at that offset of the body. There are always at least two."""
        return [*self.body[offset:].split(b"\0"), b""]


class Filesystem:
    """Answers the requests of one mount. It keeps nothing between them, so a new server can take over."""

    def __init__(self, tree: Tree, holder: str, mount_id: str) -> None:
        self._tree = tree
        self._holder = holder
        self._mount_id = mount_id.encode()
        self._handlers: dict[int, Callable[[_Call], bytes | None]] = {
            Op.INIT: self._init,
            Op.LOOKUP: lambda call: _entry_reply(tree.child(call.node, call.names()[0])),
            Op.GETATTR: lambda call: _attributes_reply(tree.node(call.node)),
            Op.SETATTR: self._set_attributes,
            Op.READLINK: lambda call: tree.node(call.node).target,
            Op.SYMLINK: self._make_symlink,
            Op.MKNOD: self._make_special,
            Op.MKDIR: self._make_directory,
            Op.CREATE: self._create,
            Op.LINK: self._link,
            Op.UNLINK: lambda call: tree.unlink(call.node, call.names()[0], is_directory=False),
            Op.RMDIR: lambda call: tree.unlink(call.node, call.names()[0], is_directory=True),
            Op.RENAME: self._rename_without_flags,
            Op.RENAME2: self._rename,
            Op.OPEN: lambda call: self._open(tree.node(call.node), call),
            Op.RELEASE: lambda call: tree.hold(holder, call.node, -1),
            Op.READ: self._read,
            Op.WRITE: self._write,
            Op.FALLOCATE: self._allocate,
            Op.FSYNC: lambda call: tree.sync(call.node),
            Op.FSYNCDIR: lambda call: tree.sync(),
            Op.OPENDIR: lambda call: bytes(16),
            Op.READDIR: self._list,
            Op.RELEASEDIR: lambda call: None,
            Op.STATFS: self._space,
        }

    def answer(self, request: bytes) -> bytes:
        """Return the reply to one request. A request that fails, or makes no sense, gets an error code."""
        _, op, unique, node, uid, gid, _, is_resent = REQUEST.unpack_from(request)
        code = 0
        reply = b""
        try:
            reply = self._answer(op, unique, _Call(node, uid, gid, request[REQUEST.size :]), is_resent)
        except OSError as error:
            code = error.errno or errno.EIO
        except (struct.error, OverflowError):
            code = errno.EINVAL
        except sqlite3.Error as error:
            code = errno.ENOSPC if error.sqlite_errorcode == sqlite3.SQLITE_FULL else errno.EIO
        return REPLY.pack(REPLY.size + len(reply), -code, unique) + reply

    def _answer(self, op: int, unique: int, call: _Call, is_resent: bool) -> bytes:
        handler = self._handlers.get(op)
        if handler is None:
            raise os_error(errno.ENOSYS)
        if op in _WITHOUT_TRANSACTION:
            return handler(call) or b""
        with self._tree.transaction():
            if op not in _NOT_IDEMPOTENT and not (op == Op.WRITE and _appends(call)):
                return handler(call) or b""
            # The guest sends again what had no reply when its connection broke, though it may have been done.
            digest = hashlib.sha256(b"%s %d %d %d %s" % (self._mount_id, op, unique, call.node, call.body)).digest()
            reply = self._tree.stored_reply(digest) if is_resent else None
            if reply is None:
                reply = handler(call) or b""
                self._tree.store_reply(digest, reply)
            elif op == Op.CREATE:
                (created,) = struct.unpack_from("q", reply)
                self._tree.hold(self._holder, created, 1)
            return reply

    def _init(self, call: _Call) -> bytes:
        wanted = _FUSE_ASYNC_READ | _FUSE_BIG_WRITES | _FUSE_AUTO_INVAL_DATA | _FUSE_PARALLEL_DIROPS
        readahead, offered = struct.unpack_from("8xII", call.body)
        return struct.pack("4I2H2I36x", 7, 31, readahead, offered & wanted, 0, 0, MAX_TRANSFER_BYTES, 1)

    def _set_attributes(self, call: _Call) -> bytes:
        given, size, atime, mtime, atime_ns, mtime_ns, mode, uid, gid = struct.unpack_from(
            "I12xq8xqq8xII4xI4xII", call.body
        )
        if given & _FATTR_SIZE:
            self._tree.resize(call.node, size)
        now = time.time_ns()
        file_type = stat.S_IFMT(self._tree.node(call.node).mode)
        fields = {}
        if given & _FATTR_MODE:
            fields["mode"] = file_type | mode & 0o7777
        if given & _FATTR_UID:
            fields["uid"] = uid
        if given & _FATTR_GID:
            fields["gid"] = gid
        if given & _FATTR_ATIME:
            fields["atime_ns"] = now if given & _FATTR_ATIME_NOW else _timestamp_ns(atime, atime_ns)
        if given & _FATTR_MTIME:
            fields["mtime_ns"] = now if given & _FATTR_MTIME_NOW else _timestamp_ns(mtime, mtime_ns)
        return _attributes_reply(self._tree.change(call.node, **fields))

    def _make(self, call: _Call, name: bytes, mode: int, target: bytes | None = None) -> Inode:
        parent = self._tree.node(call.node)
        gid = call.gid
        if parent.mode & stat.S_ISGID:
            gid = parent.gid
            if stat.S_ISDIR(mode):
                mode |= stat.S_ISGID
        return self._tree.link(call.node, name, self._tree.make(mode, call.uid, gid, target))

    def _make_symlink(self, call: _Call) -> bytes:
        name, target, *_ = call.names()
        return _entry_reply(self._make(call, name, stat.S_IFLNK | 0o777, target))

    def _make_special(self, call: _Call) -> bytes:
        mode = struct.unpack_from("H", call.body)[0]
        if stat.S_IFMT(mode) not in (stat.S_IFREG, stat.S_IFIFO, stat.S_IFSOCK):
            raise os_error(errno.EPERM)
        return _entry_reply(self._make(call, call.names(16)[0], mode))

    def _make_directory(self, call: _Call) -> bytes:
        mode = struct.unpack_from("I", call.body)[0]
        return _entry_reply(self._make(call, call.names(8)[0], stat.S_IFDIR | mode & 0o7777))

    def _create(self, call: _Call) -> bytes:
        flags, mode = struct.unpack_from("II", call.body)
        name = call.names(16)[0]
        if not flags & os.O_EXCL and self._tree.find(call.node, name):
            # Someone else has just made the file. This error makes the guest look it up again, and open it.
            raise os_error(errno.ESTALE)
        node = self._make(call, name, stat.S_IFREG | mode & 0o7777)
        return _entry_reply(node) + self._open(node, call)

    def _open(self, node: Inode, call: _Call) -> bytes:
        self._tree.hold(self._holder, node.id, 1)
        # Only we know where the end is, so what is appended must not go through the guest's cache.
        (flags,) = struct.unpack_from("I", call.body)
        return struct.pack("8xI4x", _FOPEN_DIRECT_IO if flags & os.O_APPEND else 0)

    def _link(self, call: _Call) -> bytes:
        (number,) = struct.unpack_from("q", call.body)
        node = self._tree.node(number)
        if node.is_directory or not node.links:
            raise os_error(errno.EPERM)
        return _entry_reply(self._tree.link(call.node, call.names(8)[0], node))

    def _rename_without_flags(self, call: _Call) -> None:
        self._rename(call._replace(body=call.body[:8] + bytes(8) + call.body[8:]))

    def _rename(self, call: _Call) -> None:
        new_directory, flags = struct.unpack_from("qI", call.body)
        name, new_name, *_ = call.names(16)
        if flags & ~_RENAME_NOREPLACE:
            raise os_error(errno.EINVAL)
        self._tree.rename(call.node, name, new_directory, new_name, replace=not flags)

    def _read(self, call: _Call) -> bytes:
        offset, length = _offset_and_length(call)
        return self._tree.read(call.node, offset, length)

    def _write(self, call: _Call) -> bytes:
        offset = None if _appends(call) else _offset_and_length(call)[0]
        data = call.body[40:]
        self._tree.write(call.node, offset, data)
        return struct.pack("I4x", len(data))

    def _allocate(self, call: _Call) -> None:
        offset, length, mode = struct.unpack_from("8xqqI", call.body)
        if mode:
            raise os_error(errno.EOPNOTSUPP)
        self._tree.resize(call.node, max(self._tree.node(call.node).size, offset + length))

    def _list(self, call: _Call) -> bytes:
        after, max_bytes = _offset_and_length(call)
        dots = [(1, b".", call.node, stat.S_IFDIR), (2, b"..", self._tree.parent(call.node), stat.S_IFDIR)]
        children = self._tree.entries(call.node, after - _DOT_ENTRIES, max_bytes // _SMALLEST_ENTRY_BYTES)
        named = [(position + _DOT_ENTRIES, name, node.id, node.mode) for position, name, node in children]
        reply = bytearray()
        for position, name, number, mode in dots[after:] + named:
            padding = bytes(-len(name) % 8)
            packed = struct.pack("qqII", number, position, len(name), mode >> 12) + name + padding
            if len(reply) + len(packed) > max_bytes:
                break
            reply += packed
        return bytes(reply)

    def _space(self, call: _Call) -> bytes:
        total, free = (count // BLOCK_BYTES for count in self._tree.space())
        return struct.pack("5Q3I28x", total, free, free, total, free, BLOCK_BYTES, MAX_NAME_BYTES, BLOCK_BYTES)


def _offset_and_length(call: _Call) -> tuple[int, int]:
    offset, length = struct.unpack_from("8xqI", call.body)
    if offset < 0:
        raise os_error(errno.EINVAL)
    return offset, min(length, MAX_TRANSFER_BYTES)


def _appends(call: _Call) -> bool:
    """Say whether a write goes to the end of the file, whatever its offset."""
    write_flags, open_flags = struct.unpack_from("20xI8xI", call.body)
    return bool(open_flags & os.O_APPEND and not write_flags & _FUSE_WRITE_CACHE)


def _timestamp_ns(seconds: int, nanoseconds: int) -> int:
    """Return the time in nanoseconds, clamped to what SQLite can store."""
    return max(min(seconds * 10**9 + nanoseconds, 2**63 - 1), -(2**63))


def _attributes(node: Inode) -> bytes:
    """Pack a `fuse_attr`."""
    times = [divmod(time_ns, 10**9) for time_ns in (node.atime_ns, node.mtime_ns, node.ctime_ns)]
    seconds, nanoseconds = zip(*times, strict=True)
    sectors = (node.size + 511) // 512
    ownership = (node.mode, node.links, node.uid, node.gid)
    return struct.pack("6q7I4xI4x", node.id, node.size, sectors, *seconds, *nanoseconds, *ownership, _IO_BLOCK_BYTES)


def _attributes_reply(node: Inode) -> bytes:
    """Pack a `fuse_attr_out`, whose zeros say that it may not be cached."""
    return bytes(16) + _attributes(node)


def _entry_reply(node: Inode) -> bytes:
    """Pack a `fuse_entry_out`, whose zeros say that it may not be cached."""
    return struct.pack("q32x", node.id) + _attributes(node)
