"""Answers a guest kernel's FUSE requests (protocol 7.31) from a tree. It keeps nothing between them.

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
from hullbox.volumes.tree import MAX_NAME_BYTES, Inode, Tree, failure

_ASYNC_READ, _BIG_WRITES, _DROP_CHANGED_PAGES, _PARALLEL_LOOKUPS = 1 << 0, 1 << 5, 1 << 12, 1 << 18
_SET_MODE, _SET_UID, _SET_GID, _SET_SIZE, _SET_ATIME, _SET_MTIME = (1 << bit for bit in range(6))
_ATIME_NOW, _MTIME_NOW = 1 << 7, 1 << 8
_DIRECT_IO = _FROM_PAGE_CACHE = _NO_REPLACE = 1
_SMALLEST_ENTRY_BYTES = 32
_DOTS = 2
_READING = (Op.INIT, Op.LOOKUP, Op.GETATTR, Op.READLINK, Op.READ, Op.STATFS, Op.OPENDIR, Op.READDIR, Op.RELEASEDIR)
_OUTSIDE_CHANGES = {*_READING, Op.FSYNC, Op.FSYNCDIR}
_UNREPEATABLE = {Op.SYMLINK, Op.MKNOD, Op.MKDIR, Op.UNLINK, Op.RMDIR, Op.RENAME, Op.RENAME2, Op.LINK, Op.CREATE}


class _Call(NamedTuple):
    node: int
    uid: int
    gid: int
    body: bytes

    def names(self, offset: int = 0) -> list[bytes]:
        return [*self.body[offset:].split(b"\0"), b""]


class Filesystem:
    def __init__(self, tree: Tree, holder: str, mount_id: str) -> None:
        self._tree = tree
        self._holder = holder
        self._mount_id = mount_id.encode()
        self._handlers: dict[int, Callable[[_Call], bytes | None]] = {
            Op.INIT: self._init,
            Op.LOOKUP: lambda call: _entry(tree.child(call.node, call.names()[0])),
            Op.GETATTR: lambda call: bytes(16) + _attributes(tree.node(call.node)),
            Op.SETATTR: self._set_attributes,
            Op.READLINK: lambda call: tree.node(call.node).target,
            Op.SYMLINK: lambda call: _entry(self._make(call, call.names()[0], stat.S_IFLNK | 0o777, call.names()[1])),
            Op.MKNOD: self._make_special,
            Op.MKDIR: self._make_folder,
            Op.CREATE: self._create,
            Op.LINK: self._link,
            Op.UNLINK: lambda call: tree.unlink(call.node, call.names()[0], is_folder=False),
            Op.RMDIR: lambda call: tree.unlink(call.node, call.names()[0], is_folder=True),
            Op.RENAME: lambda call: self._rename(call._replace(body=call.body[:8] + bytes(8) + call.body[8:])),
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
        _, op, unique, node, uid, gid, _, is_resent = REQUEST.unpack_from(request)
        code, reply = 0, b""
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
        if (handler := self._handlers.get(op)) is None:
            raise failure(errno.ENOSYS)
        if op in _OUTSIDE_CHANGES:
            return handler(call) or b""
        with self._tree.changing():
            if op not in _UNREPEATABLE and not (op == Op.WRITE and _appends(call)):
                return handler(call) or b""
            # The guest sends again what had no reply when its connection broke, though it may have been done.
            digest = hashlib.sha256(b"%s %d %d %d %s" % (self._mount_id, op, unique, call.node, call.body)).digest()
            if is_resent and (reply := self._tree.recall(digest)) is not None:
                if op == Op.CREATE:
                    self._tree.hold(self._holder, struct.unpack_from("q", reply)[0], 1)
                return reply
            self._tree.remember(digest, reply := handler(call) or b"")
            return reply

    def _init(self, call: _Call) -> bytes:
        wanted = _ASYNC_READ | _BIG_WRITES | _DROP_CHANGED_PAGES | _PARALLEL_LOOKUPS
        readahead, offered = struct.unpack_from("8xII", call.body)
        return struct.pack("4I2H2I36x", 7, 31, readahead, offered & wanted, 0, 0, MAX_TRANSFER_BYTES, 1)

    def _set_attributes(self, call: _Call) -> bytes:
        given, size, atime, mtime, atime_ns, mtime_ns, mode, uid, gid = struct.unpack_from(
            "I12xq8xqq8xII4xI4xII", call.body
        )
        if given & _SET_SIZE:
            self._tree.resize(call.node, size)
        now = time.time_ns()
        fields = {
            _SET_MODE: ("mode", stat.S_IFMT(self._tree.node(call.node).mode) | mode & 0o7777),
            _SET_UID: ("uid", uid),
            _SET_GID: ("gid", gid),
            _SET_ATIME: ("atime_ns", now if given & _ATIME_NOW else _moment(atime, atime_ns)),
            _SET_MTIME: ("mtime_ns", now if given & _MTIME_NOW else _moment(mtime, mtime_ns)),
        }
        changed = self._tree.change(call.node, **dict(field for bit, field in fields.items() if given & bit))
        return bytes(16) + _attributes(changed)

    def _make(self, call: _Call, name: bytes, mode: int, target: bytes | None = None) -> Inode:
        gid, above = call.gid, self._tree.node(call.node)
        if above.mode & stat.S_ISGID:
            gid, mode = above.gid, mode | stat.S_ISGID * stat.S_ISDIR(mode)
        return self._tree.link(call.node, name, self._tree.make(mode, call.uid, gid, target))

    def _make_special(self, call: _Call) -> bytes:
        mode = struct.unpack_from("H", call.body)[0]
        if stat.S_IFMT(mode) not in (stat.S_IFREG, stat.S_IFIFO, stat.S_IFSOCK):
            raise failure(errno.EPERM)
        return _entry(self._make(call, call.names(16)[0], mode))

    def _make_folder(self, call: _Call) -> bytes:
        mode = struct.unpack_from("I", call.body)[0]
        return _entry(self._make(call, call.names(8)[0], stat.S_IFDIR | mode & 0o7777))

    def _create(self, call: _Call) -> bytes:
        (flags, mode), name = struct.unpack_from("II", call.body), call.names(16)[0]
        if not flags & os.O_EXCL and self._tree.find(call.node, name):
            raise failure(errno.ESTALE)  # Another has just made it. This has the guest look again, and open that.
        node = self._make(call, name, stat.S_IFREG | mode & 0o7777)
        return _entry(node) + self._open(node, call)

    def _open(self, node: Inode, call: _Call) -> bytes:
        self._tree.hold(self._holder, node.id, 1)
        # Only we know where the end is, so what is appended must not go through the guest's cache.
        return struct.pack("8xI4x", _DIRECT_IO if struct.unpack_from("I", call.body)[0] & os.O_APPEND else 0)

    def _link(self, call: _Call) -> bytes:
        if (node := self._tree.node(struct.unpack_from("q", call.body)[0])).is_folder or not node.links:
            raise failure(errno.EPERM)
        return _entry(self._tree.link(call.node, call.names(8)[0], node))

    def _rename(self, call: _Call) -> None:
        (new_folder, flags), (name, new_name, *_) = struct.unpack_from("qI", call.body), call.names(16)
        if flags & ~_NO_REPLACE:
            raise failure(errno.EINVAL)
        self._tree.rename(call.node, name, new_folder, new_name, replace=not flags)

    def _read(self, call: _Call) -> bytes:
        offset, length = _span(call)
        return self._tree.read(call.node, offset, length)

    def _write(self, call: _Call) -> bytes:
        self._tree.write(call.node, None if _appends(call) else _span(call)[0], data := call.body[40:])
        return struct.pack("I4x", len(data))

    def _allocate(self, call: _Call) -> None:
        offset, length, mode = struct.unpack_from("8xqqI", call.body)
        if mode:
            raise failure(errno.EOPNOTSUPP)
        self._tree.resize(call.node, max(self._tree.node(call.node).size, offset + length))

    def _list(self, call: _Call) -> bytes:
        after, room = _span(call)
        dots = [(1, b".", call.node, stat.S_IFDIR), (2, b"..", self._tree.parent(call.node), stat.S_IFDIR)]
        found = self._tree.entries(call.node, after - _DOTS, room // _SMALLEST_ENTRY_BYTES)
        reply = bytearray()
        for position, name, number, mode in dots[after:] + [(p + _DOTS, n, one.id, one.mode) for p, n, one in found]:
            packed = struct.pack("qqII", number, position, len(name), mode >> 12) + name + bytes(-len(name) % 8)
            if len(reply) + len(packed) > room:
                break
            reply += packed
        return bytes(reply)

    def _space(self, call: _Call) -> bytes:
        total, free = (count // BLOCK_BYTES for count in self._tree.space())
        return struct.pack("5Q3I28x", total, free, free, total, free, BLOCK_BYTES, MAX_NAME_BYTES, BLOCK_BYTES)


def _span(call: _Call) -> tuple[int, int]:
    offset, length = struct.unpack_from("8xqI", call.body)
    if offset < 0:
        raise failure(errno.EINVAL)
    return offset, min(length, MAX_TRANSFER_BYTES)


def _appends(call: _Call) -> bool:
    kind, flags = struct.unpack_from("20xI8xI", call.body)
    return bool(flags & os.O_APPEND and not kind & _FROM_PAGE_CACHE)


def _moment(seconds: int, nanoseconds: int) -> int:
    return max(min(seconds * 10**9 + nanoseconds, 2**63 - 1), -(2**63))


def _attributes(node: Inode) -> bytes:
    seconds, nanoseconds = zip(*(divmod(t, 10**9) for t in (node.atime_ns, node.mtime_ns, node.ctime_ns)), strict=True)
    owner = (node.mode, node.links, node.uid, node.gid)
    return struct.pack("6q7I4xI4x", node.id, node.size, -(-node.size // 512), *seconds, *nanoseconds, *owner, 2**16)


def _entry(node: Inode) -> bytes:
    return struct.pack("q32x", node.id) + _attributes(node)
