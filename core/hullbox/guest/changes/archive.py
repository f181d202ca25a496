"""Writes changes as a tar file in the form of a container image's layer, where a removed path is a whiteout."""

import os
import posixpath
import stat
import tarfile
from collections.abc import Iterator, Sequence

from hullbox.guest.changes import wire
from hullbox.guest.changes.ext4 import Filesystem, Inode
from hullbox.guest.changes.walk import Change
from hullbox.guest.protocol import Code, RefusedError

_WHITEOUT_PREFIX = b".wh."
_MEMBER_TYPES = {stat.S_IFREG: tarfile.REGTYPE, stat.S_IFDIR: tarfile.DIRTYPE, stat.S_IFLNK: tarfile.SYMTYPE}
# A member's headers and padding take no more than this, even with the longest path and link target.
_MAX_OVERHEAD_BYTES = 3 * wire.MAX_PATH_BYTES


def write(filesystem: Filesystem, changes: Sequence[Change]) -> Iterator[bytes]:
    """Yield the archive. One that would be too large is refused before its first byte."""
    content_bytes = sum(new.size for _, _, new in changes if new and stat.S_ISREG(new.mode))
    if content_bytes + len(changes) * _MAX_OVERHEAD_BYTES > wire.MAX_OUTPUT_BYTES:
        raise RefusedError(
            Code.INVALID,
            f"The changed files have {content_bytes} bytes, and an archive may have {wire.MAX_OUTPUT_BYTES} with its "
            "headers. Choose some paths, or exclude some.",
        )

    gone_directories = set()
    for path, old, new in changes:
        directory, name = posixpath.split(path)
        if old and old.is_directory and not (new and new.is_directory):
            gone_directories.add(path)
        if new and stat.S_IFMT(new.mode) in _MEMBER_TYPES:
            yield from _member(filesystem, path, new)
        elif old and directory not in gone_directories:
            yield _header(tarfile.TarInfo(_name_of(posixpath.join(directory, _WHITEOUT_PREFIX + name))))
    yield bytes(2 * tarfile.BLOCKSIZE)


def _member(filesystem: Filesystem, path: bytes, inode: Inode) -> Iterator[bytes]:
    member = tarfile.TarInfo(_name_of(path))
    member.type = _MEMBER_TYPES[stat.S_IFMT(inode.mode)]
    member.mode = stat.S_IMODE(inode.mode)
    member.uid = inode.uid
    member.gid = inode.gid
    member.mtime = inode.modified_at
    if member.issym():
        member.linkname = os.fsdecode(filesystem.read(inode, wire.MAX_PATH_BYTES) or b"")
    elif member.isreg():
        member.size = inode.size
    yield _header(member)
    if member.size:
        yield from filesystem.content(inode)
        yield bytes(-member.size % tarfile.BLOCKSIZE)


def _name_of(path: bytes) -> str:
    return os.fsdecode(path).lstrip("/") or "."


def _header(member: tarfile.TarInfo) -> bytes:
    return member.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")
