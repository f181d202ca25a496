"""Tar files to and from a sandbox. What comes from one is hostile, and stays inside its destination."""

import os
import shutil
import stat
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from hullbox.domain.errors import HostError

_PIECE_BYTES = 256 * 1024


def pieces(file: IO[bytes], report: Callable[[str], None] = lambda line: None) -> Iterator[bytes]:
    total = file.seek(0, os.SEEK_END)
    file.seek(0)
    while piece := file.read(_PIECE_BYTES):
        yield piece
        report(f"{file.tell() >> 20} of {total >> 20} MiB")


def as_root(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Our own accounts mean nothing in a guest."""
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return None if member.isdev() else member


def extract(file: IO[bytes], target: Path) -> None:
    """The archive's top entry becomes `target`. Nothing is written through a link, and no file gets set-uid."""
    folders = []
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                path = _place(target, member.name)
                if path != target and (path.is_symlink() or path.is_file()):
                    path.unlink()
                if member.isdir():
                    path.mkdir(exist_ok=True)
                    folders.append((path, member))
                elif member.issym() and path != target:
                    path.symlink_to(member.linkname)
                elif (member.isfile() or member.islnk()) and (content := archive.extractfile(member)):
                    with path.open("wb") as copy:
                        shutil.copyfileobj(content, copy)
                    _stamp(path, member)
    except (tarfile.TarError, KeyError, ValueError, OverflowError, RecursionError) as error:
        raise HostError(f"The sandbox sent a damaged archive: {error}") from None
    for path, member in reversed(folders):
        _stamp(path, member)


def _place(target: Path, name: str) -> Path:
    if (given := PurePosixPath(name)).is_absolute() or ".." in given.parts:
        raise HostError(f"The sandbox sent an entry that leads outside the destination: {name!r}")
    path = target
    for step in given.parts[1:]:
        if path != target and path.is_symlink():
            raise HostError(f"The sandbox sent an entry that lies behind a link: {name!r}")
        path /= step
    return path


def _stamp(path: Path, member: tarfile.TarInfo) -> None:
    if path.is_file() or path.is_dir():  # Not a device, such as /dev/null.
        path.chmod(member.mode & 0o755 | (stat.S_IRWXU if member.isdir() else stat.S_IRUSR))
        os.utime(path, (member.mtime, member.mtime))
