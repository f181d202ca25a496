"""Holds a file's new content apart from the file, until all of it has arrived and can take the file's place.

The agent imports this module. For an agent before version 9, the host sends this text to the Python on the tools
drive, which runs `main`. So use only the standard library here, and report every failure as an OSError.
"""

import contextlib
import ctypes
import errno
import json
import os
import select
import stat
import sys

TEMPORARY_PREFIX = ".hullbox-upload-"
ABANDONED_AFTER_SECONDS = 600
"""`main` gives up when the host has been silent for this long."""
KEEP_WAITING = b"."
COMMIT = b"c"

_METADATA_PREFIX = "user.e2b."
_ACL = "system.posix_acl_access"
_MAX_LINKS = 40
_PIECE_BYTES = 256 * 1024
_FULL = (errno.ENOSPC, errno.EDQUOT)
# Content waits in the first of these that works, if the file's own directory cannot hold it.
_SPARE_DIRECTORIES = ("/var/tmp", "/", "/dev/shm")
_AT_FDCWD = -100
_AT_SYMLINK_FOLLOW = 0x400
_AT_EMPTY_PATH = 0x1000
_RENAME_NOREPLACE = 1
_FALLOC_FL_KEEP_SIZE = 1

_libc = ctypes.CDLL(None, use_errno=True)


class StagedFile:
    """Is an empty file, open as `descriptor`, that `commit` puts at a path. Closing it before that leaves no trace.

    It has no name until then, so that not even a crash leaves it behind, unless its filesystem lacks such files.
    With `exclusive`, anything at the path is an error, even a dangling link.
    """

    def __init__(self, path: str, *, exclusive: bool) -> None:
        if exclusive and os.path.lexists(path):
            raise _error(errno.EEXIST)
        old = _status_of_regular_file(path)
        self._path = path
        self._exclusive = exclusive
        self._target = _follow_links(path)
        self._name: str | None = None
        self._can_rename = True
        try:
            # A link in /proc can lead to a file that its text does not name, such as a deleted one.
            if old and not os.path.samestat(old, os.stat(self._target)):
                raise _error(errno.EXDEV)
            self.descriptor = self._create(old.st_mode & 0o777 if old else 0o644)
        except OSError as error:
            if old is None or error.errno in _FULL:
                raise
            os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))  # This refuses a read-only file before its upload.
            self._can_rename = False
            self.descriptor = _create_in_spare_directory()

    def commit(self, mode: int | None, modified_ns: int | None) -> None:
        """Give the path this file's content and owner. Without a `mode`, a file that is replaced passes on its own."""
        if self._can_rename:
            try:
                self._rename_into_place(mode, modified_ns)
                return
            except OSError as error:
                if error.errno != errno.EBUSY:  # That is the error for a file that is a mount point.
                    raise
        self._copy_into_place(mode, modified_ns)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.close(self.descriptor)
        if self._name:
            with contextlib.suppress(OSError):
                os.unlink(self._name)

    def _create(self, mode: int) -> int:
        with contextlib.suppress(OSError):
            return os.open(os.path.dirname(self._target), os.O_RDWR | os.O_TMPFILE, mode)
        name = self._new_name()
        descriptor = os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
        self._name = name
        return descriptor

    def _new_name(self) -> str:
        return os.path.join(os.path.dirname(self._target), TEMPORARY_PREFIX + os.urandom(8).hex())

    def _rename_into_place(self, mode: int | None, modified_ns: int | None) -> None:
        old = None if self._exclusive else _status_of_regular_file(self._target)
        if old:
            _copy_attributes(self._target, old, self.descriptor)
        # The old content must not go before the new is on the disk. A volume may report only now that it is full.
        if old or self._name:
            os.fsync(self.descriptor)
        _set_mode_and_time(self.descriptor, mode, modified_ns)
        if self._name is None:
            name = self._new_name()
            _link(self.descriptor, name)
            self._name = name
        if self._exclusive:
            _rename_exclusively(self._name, self._target)
        else:
            os.rename(self._name, self._target)
        self._name = None

    def _copy_into_place(self, mode: int | None, modified_ns: int | None) -> None:
        """Overwrite the file itself. Its space is reserved first, so that a full disk leaves it as it is."""
        staged = os.fstat(self.descriptor)
        file = os.open(self._path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            length = ctypes.c_long(staged.st_size)
            if _libc.fallocate(file, _FALLOC_FL_KEEP_SIZE, ctypes.c_long(0), length) and ctypes.get_errno() in _FULL:
                raise _error(ctypes.get_errno())
            with contextlib.suppress(PermissionError):  # The files in /proc/sys keep their owner.
                os.fchown(file, staged.st_uid, staged.st_gid)
            offset = 0
            while piece := os.pread(self.descriptor, _PIECE_BYTES, offset):
                offset += os.write(file, piece)
            if os.fstat(file).st_size > offset:
                os.ftruncate(file, offset)
            for name in _attribute_names(file):
                if name.startswith(_METADATA_PREFIX):
                    os.removexattr(file, name)
            with contextlib.suppress(PermissionError):
                _set_mode_and_time(file, mode, modified_ns)
        finally:
            os.close(file)


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def _status_of_regular_file(path: str) -> os.stat_result | None:
    """Return None if nothing is at the path, and refuse anything but a regular file."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(status.st_mode):
        raise _error(errno.EISDIR)
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "It is not a regular file")
    return status


def _follow_links(path: str) -> str:
    """Follow the links at a path's last name. The kernel is left to resolve the directories."""
    for _ in range(_MAX_LINKS + 1):
        if not os.path.islink(path):
            return path
        path = os.path.join(os.path.dirname(path), os.readlink(path))
    raise _error(errno.ELOOP)


def _create_in_spare_directory() -> int:
    for directory in _SPARE_DIRECTORIES[:-1]:
        with contextlib.suppress(OSError):
            return os.open(directory, os.O_RDWR | os.O_TMPFILE, 0o600)
    return os.open(_SPARE_DIRECTORIES[-1], os.O_RDWR | os.O_TMPFILE, 0o600)


def _attribute_names(file: str | int) -> list[str]:
    with contextlib.suppress(OSError):
        return os.listxattr(file)
    return []


def _copy_attributes(old_path: str, old: os.stat_result, file: int) -> None:
    """Keep what writing in place keeps: all but E2B's metadata, and the privileges that the old content had."""
    if _ACL in _attribute_names(file):
        os.removexattr(file, _ACL)  # It has come from the directory.
    for name in _attribute_names(old_path):
        if not name.startswith(_METADATA_PREFIX) and name != "security.capability":
            os.setxattr(file, name, os.getxattr(old_path, name))
    privileges = stat.S_ISUID | (stat.S_ISGID if old.st_mode & stat.S_IXGRP else 0)
    os.fchmod(file, stat.S_IMODE(old.st_mode) & ~privileges)


def _set_mode_and_time(file: int, mode: int | None, modified_ns: int | None) -> None:
    if mode is not None:
        os.fchmod(file, mode)
    if modified_ns is not None:
        os.utime(file, ns=(modified_ns, modified_ns))


def _link(file: int, name: str) -> None:
    """Name a file that has no name. The first way needs root, and the second a /proc that shows this process."""
    if _libc.linkat(file, b"", _AT_FDCWD, os.fsencode(name), _AT_EMPTY_PATH) == 0:
        return
    if ctypes.get_errno() != errno.ENOENT or _libc.linkat(
        _AT_FDCWD, b"/proc/self/fd/%d" % file, _AT_FDCWD, os.fsencode(name), _AT_SYMLINK_FOLLOW
    ):
        raise _error(ctypes.get_errno())


def _rename_exclusively(source: str, target: str) -> None:
    if _libc.renameat2(_AT_FDCWD, os.fsencode(source), _AT_FDCWD, os.fsencode(target), _RENAME_NOREPLACE) == 0:
        return
    if ctypes.get_errno() != errno.EINVAL:
        raise _error(ctypes.get_errno())
    os.link(source, target)  # The filesystem lacks that flag.
    os.unlink(source)


def _await_commit() -> bool:
    """Read the host's messages, of one byte each, and tell whether they end with COMMIT."""
    while select.select([0], [], [], ABANDONED_AFTER_SECONDS)[0]:
        message = os.read(0, 1)
        if message != KEEP_WAITING:
            return message == COMMIT
    return False


def main() -> None:
    """Stage a file, print a path through which the agent can write it, and commit it when the host says so.

    The argument and each line of output are JSON objects.
    """
    request = json.loads(sys.argv[1])
    try:
        with contextlib.closing(StagedFile(request["path"], exclusive=request["exclusive"])) as staged:
            print(json.dumps({"staged_at": f"/proc/{os.getpid()}/fd/{staged.descriptor}"}), flush=True)
            if not _await_commit():
                raise _error(errno.ETIMEDOUT)
            staged.commit(request["mode"], request["modified_ns"])
        print(json.dumps({"is_committed": True}))
    except OSError as error:
        print(json.dumps({"errno": error.errno, "cause": error.strerror}))


if __name__ == "__main__":
    main()
