"""Prepares tar files for a sandbox, and unpacks those that come from one.

A sandbox may be hostile, so nothing that it sends can be written outside the destination.
"""

import io
import os
import shutil
import stat
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from hullbox.domain.errors import HostError

_CHUNK_BYTES = 256 * 1024


def temporary_file() -> io.BufferedRandom:
    """Open a nameless file that can hold a large archive. It is not in /tmp, which may be small or in memory."""
    return tempfile.TemporaryFile(dir="/var/tmp")


def read_chunks(file: IO[bytes], report: Callable[[str], None] = lambda line: None) -> Iterator[bytes]:
    """Yield the whole of a file for an upload, and report the progress after each chunk."""
    total_bytes = file.seek(0, os.SEEK_END)
    file.seek(0)
    while chunk := file.read(_CHUNK_BYTES):
        yield chunk
        report(f"{file.tell() >> 20} of {total_bytes >> 20} MiB")


def prepare_for_guest(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Filter a member for `TarFile.add`: drop devices, and make root the owner, since a guest has other accounts."""
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return None if member.isdev() else member


def extract(file: IO[bytes], target: Path) -> None:
    """Unpack an archive so that its top entry becomes `target`.

    Nothing is written through a symbolic link, and no file gets the set-uid bit.
    """
    directories = []
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                path = _destination_of(member.name, target)
                if path != target and (path.is_symlink() or path.is_file()):
                    path.unlink()
                if member.isdir():
                    path.mkdir(exist_ok=True)
                    directories.append((path, member))
                elif member.issym() and path != target:
                    path.symlink_to(member.linkname)
                elif member.isfile() or member.islnk():
                    _extract_file(archive, member, path)
    except (tarfile.TarError, KeyError, ValueError, OverflowError, RecursionError) as error:
        raise HostError(f"The sandbox sent a damaged archive: {error}") from None
    # Directories come last, since writing into one changes its time.
    for path, member in reversed(directories):
        _set_mode_and_time(path, member)


def _extract_file(archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    if content := archive.extractfile(member):
        with path.open("wb") as copy:
            shutil.copyfileobj(content, copy)
        _set_mode_and_time(path, member)


def _destination_of(member_name: str, target: Path) -> Path:
    member_path = PurePosixPath(member_name)
    if member_path.is_absolute() or ".." in member_path.parts:
        raise HostError(f"The sandbox sent an entry that leads outside the destination: {member_name!r}")
    path = target
    for component in member_path.parts[1:]:
        if path != target and path.is_symlink():
            raise HostError(f"The sandbox sent an entry that lies behind a link: {member_name!r}")
        path /= component
    return path


def _set_mode_and_time(path: Path, member: tarfile.TarInfo) -> None:
    if not (path.is_file() or path.is_dir()):  # The target is a device, such as /dev/null.
        return
    owner_access = stat.S_IRWXU if member.isdir() else stat.S_IRUSR
    path.chmod((member.mode & 0o755) | owner_access)
    os.utime(path, (member.mtime, member.mtime))
