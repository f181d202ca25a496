"""Unpacks a tar stream into a folder, which it cannot leave: that folder is the process's root meanwhile."""

import contextlib
import io
import os
import shutil
import stat
import tarfile
from collections.abc import Iterator
from typing import IO

_WHITEOUT, _OPAQUE = ".wh.", ".wh..wh..opq"
ATTRIBUTE_PREFIX = "SCHILY.xattr."
_COPY_BYTES = 1024 * 1024
_KINDS = {tarfile.FIFOTYPE: stat.S_IFIFO, tarfile.CHRTYPE: stat.S_IFCHR, tarfile.BLKTYPE: stat.S_IFBLK}


class StepError(Exception):
    """Its message is for whoever wrote the template."""


class _Forward(io.RawIOBase):
    """Lets tarfile skip through a pipe. Its own stream mode copies its whole buffer for every header."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._position = 0

    def read(self, size: int = -1) -> bytes:
        self._position += len(data := self._stream.read(size))
        return data

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> int:
        while self._position < offset and self.read(min(offset - self._position, _COPY_BYTES)):
            pass
        return self._position

    def seekable(self) -> bool:
        return True


def unpack(
    stream: IO[bytes],
    folder: str,
    max_bytes: int,
    *,
    source: str | None,
    whiteouts: bool = True,
    owner: tuple[int, int] | None = None,
) -> None:
    """Unpack an SDK's upload, which has a source, or a layer, which has none.

    A layer keeps its owners unless `owner` is given. It lies over what is there and may write through links. With
    `whiteouts`, its `.wh.` entries delete files.
    """
    os.makedirs(folder, exist_ok=True)
    made: set[str] = set()
    is_layer = source is None
    try:
        with _rooted(folder), tarfile.open(fileobj=_Forward(stream), mode="r:", encoding="utf-8") as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                if (max_bytes := max_bytes - member.size) < 0:
                    raise StepError(f"The archive expands past the limit, at {member.name!r}")
                path = _inside(member.name, is_layer)
                if source is not None and _is_behind_link(path, os.path.normpath(f"/{source}")):
                    continue
                above, name = os.path.split(path)
                os.makedirs(above, exist_ok=True)
                if is_layer and whiteouts and name == _OPAQUE:
                    _clear(above, made)
                elif is_layer and whiteouts and name.startswith(_WHITEOUT):
                    remove(os.path.join(above, _inside(name.removeprefix(_WHITEOUT), is_layer)[1:] or name))
                else:
                    member.uid, member.gid = owner or (member.uid, member.gid)
                    _write(archive, member, path, is_layer)
                    while path not in made:
                        made.add(path)
                        path = os.path.dirname(path)
    except (tarfile.TarError, EOFError) as error:
        raise StepError(f"The archive is damaged, or is not a tar file: {error}") from None
    while stream.read(_COPY_BYTES):
        pass


def remove(path: str) -> None:
    if is_directory(path):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def is_directory(path: str) -> bool:
    """Tell whether a path is a directory itself, and not a link to one."""
    return os.path.isdir(path) and not os.path.islink(path)


def _inside(name: str, is_layer: bool) -> str:
    if ".." in name.split("/") or (not is_layer and name.startswith("/")):
        raise StepError(f"The archive has a path that leads out of it: {name!r}")
    return os.path.normpath("/" + name.lstrip("/"))


def _is_behind_link(path: str, source: str) -> bool:
    """Clients send a link to a directory, and then what is in that too. The link will do, unless it is the source."""
    above = os.path.dirname(path)
    while above != "/" and not os.path.islink(above):
        above = os.path.dirname(above)
    if above == "/":
        return False
    if f"{source}/".startswith(f"{above}/"):
        os.unlink(above)
        return False
    if os.path.normpath(os.path.join(os.path.dirname(above[1:]), os.readlink(above))).split("/")[0] in ("", ".."):
        raise StepError(f"The archive has a path that leads out of it: {path[1:]!r}")
    return True


def _clear(folder: str, kept: set[str]) -> None:
    for path in [os.path.join(folder, name) for name in os.listdir(folder)]:
        if path not in kept:
            remove(path)
        elif is_directory(path):
            _clear(path, kept)


def _write(archive: tarfile.TarFile, member: tarfile.TarInfo, path: str, is_layer: bool) -> None:
    if path == "/":
        return None
    if not (member.isdir() and is_directory(path)):
        remove(path)
    if member.isdir():
        os.makedirs(path, exist_ok=True)
    elif member.issym():
        os.symlink(member.linkname, path)
    elif member.islnk():
        return os.link(_inside(member.linkname, is_layer), path, follow_symlinks=False)
    elif member.type in _KINDS:
        os.mknod(path, _KINDS[member.type], os.makedev(member.devmajor, member.devminor))
    else:
        with open(path, "xb") as file:
            shutil.copyfileobj(archive.extractfile(member) or io.BytesIO(), file, _COPY_BYTES)
    if is_layer:
        os.lchown(path, member.uid, member.gid)
    if not member.issym():
        os.chmod(path, stat.S_IMODE(member.mode))
    for key, value in member.pax_headers.items():
        if is_layer and key.startswith(ATTRIBUTE_PREFIX):
            with contextlib.suppress(OSError):  # Such as another system's security labels.
                os.setxattr(path, key.removeprefix(ATTRIBUTE_PREFIX), os.fsencode(value), follow_symlinks=False)
    return os.utime(path, (member.mtime, member.mtime), follow_symlinks=False)


@contextlib.contextmanager
def _rooted(folder: str) -> Iterator[None]:
    root = os.open("/", os.O_RDONLY)
    os.chroot(folder)
    os.chdir("/")
    try:
        yield
    finally:
        os.fchdir(root)
        os.chroot(".")
        os.close(root)
