"""Unpacks a tar stream into a directory. No entry can lead out of it, because the process chroots there meanwhile.

There are two kinds of stream:

- A layer is part of an image, or files that a Dockerfile copies. It keeps its owners and extended attributes, and may
  write through the links that are already there.
- An upload comes from an E2B SDK's COPY step. It keeps no owners, and what it holds behind a link is left out.
"""

import contextlib
import fcntl
import io
import os
import shutil
import stat
import sys
import tarfile
from collections.abc import Iterator
from typing import IO

from hullbox.guest.builds.errors import StepError
from hullbox.guest.builds.paths import is_directory, remove

XATTR_PREFIX = "SCHILY.xattr."
"""A tar file's PAX headers name an extended attribute with this prefix."""
# In an OCI layer, `.wh.NAME` deletes NAME, and the opaque marker deletes all that earlier layers put in its directory.
_WHITEOUT_PREFIX = ".wh."
_OPAQUE_MARKER = ".wh..wh..opq"
_PIPE_BYTES = 1024 * 1024
_COPY_BYTES = 1024 * 1024
_SPECIAL_FILE_TYPES = {tarfile.FIFOTYPE: stat.S_IFIFO, tarfile.CHRTYPE: stat.S_IFCHR, tarfile.BLKTYPE: stat.S_IFBLK}


def unpack_stdin(directory: str, max_bytes: int, *, source: str | None, whiteouts: bool = True) -> None:
    """Call `unpack` on standard input, which must be a pipe."""
    fcntl.fcntl(sys.stdin, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    unpack(sys.stdin.buffer, directory, max_bytes, source=source, whiteouts=whiteouts)


def unpack(
    stream: IO[bytes],
    directory: str,
    max_bytes: int,
    *,
    source: str | None,
    whiteouts: bool = True,
    owner: tuple[int, int] | None = None,
) -> None:
    """Unpack an upload, for which `source` is the path that its COPY names, or a layer, for which that is None.

    With `whiteouts`, a layer's `.wh.` entries delete files. `owner` is a uid and a gid that replace a layer's own.
    """
    os.makedirs(directory, exist_ok=True)
    is_layer = source is None
    applies_whiteouts = is_layer and whiteouts
    bytes_left = max_bytes
    written_paths: set[str] = set()
    try:
        with _chroot(directory), tarfile.open(fileobj=_ForwardSeeker(stream), mode="r:", encoding="utf-8") as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # tarfile would keep every header in memory.
                bytes_left -= member.size
                if bytes_left < 0:
                    raise StepError(f"The archive expands past the limit, at {member.name!r}")
                path = _checked_path(member.name, is_layer)
                if source is not None and _skips_behind_link(path, source):
                    continue

                parent, name = os.path.split(path)
                os.makedirs(parent, exist_ok=True)
                if applies_whiteouts and name == _OPAQUE_MARKER:
                    _remove_all_except(parent, written_paths)
                elif applies_whiteouts and name.startswith(_WHITEOUT_PREFIX):
                    _apply_whiteout(parent, name)
                else:
                    if owner:
                        member.uid, member.gid = owner
                    _write_member(archive, member, path, is_layer)
                    _add_with_parents(written_paths, path)
    except (tarfile.TarError, EOFError) as error:
        raise StepError(f"The archive is damaged, or is not a tar file: {error}") from None
    # Padding may follow the last entry, and the sender waits until that has been read.
    while stream.read(_COPY_BYTES):
        pass


class _ForwardSeeker(io.RawIOBase):
    """Lets tarfile seek forward in a pipe. tarfile's own stream mode copies its whole buffer for every header."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._position = 0

    def read(self, size: int = -1) -> bytes:
        data = self._stream.read(size)
        self._position += len(data)
        return data

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        while self._position < offset:
            if not self.read(min(offset - self._position, _COPY_BYTES)):
                break
        return self._position

    def seekable(self) -> bool:
        return True


def _checked_path(name: str, is_layer: bool) -> str:
    """Return an entry's name as an absolute path in the chroot. Only a layer may have absolute names."""
    if ".." in name.split("/") or (not is_layer and name.startswith("/")):
        raise StepError(f"The archive has a path that leads out of it: {name!r}")
    return os.path.normpath("/" + name.lstrip("/"))


def _skips_behind_link(path: str, source: str) -> bool:
    """Tell whether an upload's entry is left out because a directory above it is a link.

    Clients send a link to a directory, and then what is in that directory too. The link is enough, unless the source
    is the link or lies below it. In that case the link is removed here, so that a real directory takes its place.
    """
    link = os.path.dirname(path)
    while link != "/" and not os.path.islink(link):
        link = os.path.dirname(link)
    if link == "/":
        return False
    source_path = os.path.normpath(f"/{source}")
    if f"{source_path}/".startswith(f"{link}/"):
        os.unlink(link)
        return False
    link_target = os.path.normpath(os.path.join(os.path.dirname(link[1:]), os.readlink(link)))
    if link_target.split("/")[0] in ("", ".."):
        raise StepError(f"The archive has a path that leads out of it: {path[1:]!r}")
    return True


def _apply_whiteout(directory: str, whiteout_name: str) -> None:
    deleted_name = _checked_path(whiteout_name.removeprefix(_WHITEOUT_PREFIX), is_layer=True)[1:]
    # A whiteout with no name must not delete its whole directory.
    remove(os.path.join(directory, deleted_name or whiteout_name))


def _remove_all_except(directory: str, kept_paths: set[str]) -> None:
    for name in os.listdir(directory):
        path = os.path.join(directory, name)
        if path not in kept_paths:
            remove(path)
        elif is_directory(path):
            _remove_all_except(path, kept_paths)


def _add_with_parents(paths: set[str], path: str) -> None:
    while path not in paths:
        paths.add(path)
        path = os.path.dirname(path)


def _write_member(archive: tarfile.TarFile, member: tarfile.TarInfo, path: str, is_layer: bool) -> None:
    if path == "/":
        return
    if not (member.isdir() and is_directory(path)):
        remove(path)
    if member.islnk():
        # A hard link shares the attributes of the file that it links to.
        os.link(_checked_path(member.linkname, is_layer), path, follow_symlinks=False)
        return

    if member.isdir():
        os.makedirs(path, exist_ok=True)
    elif member.issym():
        os.symlink(member.linkname, path)
    elif member.type in _SPECIAL_FILE_TYPES:
        os.mknod(path, _SPECIAL_FILE_TYPES[member.type], os.makedev(member.devmajor, member.devminor))
    else:
        with open(path, "xb") as file:
            shutil.copyfileobj(archive.extractfile(member) or io.BytesIO(), file, _COPY_BYTES)
    _set_attributes(member, path, is_layer)


def _set_attributes(member: tarfile.TarInfo, path: str, is_layer: bool) -> None:
    if is_layer:
        os.lchown(path, member.uid, member.gid)
    if not member.issym():
        os.chmod(path, stat.S_IMODE(member.mode))
    for key, value in member.pax_headers.items():
        if is_layer and key.startswith(XATTR_PREFIX):
            with contextlib.suppress(OSError):  # Some cannot be set here, such as another system's security labels.
                os.setxattr(path, key.removeprefix(XATTR_PREFIX), os.fsencode(value), follow_symlinks=False)
    os.utime(path, (member.mtime, member.mtime), follow_symlinks=False)


@contextlib.contextmanager
def _chroot(directory: str) -> Iterator[None]:
    """Make the directory this process's root for the block. Nothing can be imported meanwhile."""
    real_root = os.open("/", os.O_RDONLY)
    os.chroot(directory)
    os.chdir("/")
    try:
        yield
    finally:
        os.fchdir(real_root)
        os.chroot(".")
        os.close(real_root)
