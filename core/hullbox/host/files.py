"""Writes files durably, clones them with reflinks, and checks free space."""

import errno
import fcntl
import hashlib
import os
import shutil
import stat
import tempfile
from pathlib import Path

from hullbox.domain.errors import HostError

MIB = 1024 * 1024
GIB = 1024 * MIB
_FICLONE = 0x40049409
_NO_REFLINK = (errno.EOPNOTSUPP, errno.EXDEV, errno.EINVAL, errno.ENOTTY)
_COPY_BYTES = MIB
_ZEROS = bytes(_COPY_BYTES)


def write_atomically(path: Path, content: str, *, mode: int = 0o644, owner: tuple[int, int] | None = None) -> None:
    """Write a file so that after a crash it holds either the old content or the new."""
    partial = path.with_name(path.name + ".partial")
    partial.unlink(missing_ok=True)
    with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write(content)
        file.flush()
        if owner:
            os.fchown(file.fileno(), *owner)
        os.fchmod(file.fileno(), mode)
        os.fsync(file.fileno())
    partial.rename(path)
    sync(path.parent)


def write_if_changed(path: Path, content: str) -> None:
    """Write a file only if its content differs, which lets a server start on a full disk."""
    if not path.exists() or path.read_bytes() != content.encode():
        write_atomically(path, content)


def sync(path: Path) -> None:
    """Return when the file or directory is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(partial: Path, final: Path) -> None:
    """Give a finished file, or a directory of files, its name once its content is on disk."""
    if partial.is_dir():
        for path in partial.iterdir():
            sync(path)
    sync(partial)
    partial.rename(final)
    sync(final.parent)


def clone(source: Path, target: Path, *, mode: int = 0o600, uid: int | None = 0) -> None:
    """Make `target` a reflink of `source`, or a sparse copy where the filesystem has no reflinks.

    Either may be in a directory that a VMM can write, so neither may be a link or a device.
    """
    with open(os.open(source, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as reader:
        if not stat.S_ISREG(os.fstat(reader.fileno()).st_mode):
            raise OSError(errno.EINVAL, "Not a regular file", str(source))
        with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as writer:
            if not _reflink(reader.fileno(), writer.fileno()):
                _copy_sparse(reader.fileno(), writer.fileno())
            if uid is not None:
                os.fchown(writer.fileno(), uid, uid)
            os.fchmod(writer.fileno(), mode)


def has_reflinks(directory: Path) -> bool:
    with tempfile.TemporaryFile(dir=directory) as source, tempfile.TemporaryFile(dir=directory) as target:
        return _reflink(source.fileno(), target.fileno())


def _reflink(source: int, target: int) -> bool:
    try:
        fcntl.ioctl(target, _FICLONE, source)
    except OSError as error:
        if error.errno not in _NO_REFLINK:
            raise
        return False
    return True


def _copy_sparse(source: int, target: int) -> None:
    size = os.fstat(source).st_size
    os.ftruncate(target, size)
    offset = 0
    while offset < size:
        try:
            offset = os.lseek(source, offset, os.SEEK_DATA)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        end = os.lseek(source, offset, os.SEEK_HOLE)
        while offset < end:
            block = os.pread(source, min(_COPY_BYTES, end - offset), offset)
            if not block:
                raise OSError(errno.EIO, "The file shrank while it was copied")
            offset += len(block) if block == _ZEROS else os.pwrite(target, block, offset)


def remove_tree(path: Path) -> None:
    if os.path.lexists(path):
        shutil.rmtree(path)


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def nearest_existing(path: Path) -> Path:
    """Return the path if it exists, or else its nearest ancestor that does."""
    return next(directory for directory in (path, *path.parents) if os.path.exists(directory))


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(nearest_existing(path)).free


def require_space(path: Path, needed_bytes: int, purpose: str, setting: str) -> None:
    """Raise `HostError` unless that much is free. The message names the setting that moves the path."""
    free = free_bytes(path)
    if free < needed_bytes:
        raise HostError(
            f"Not enough disk space in {path}: {purpose} needs {needed_bytes // MIB} MiB and "
            f"{free // MIB} MiB is free. Free some space, or set {setting} to a larger disk."
        )
