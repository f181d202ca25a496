"""A Dockerfile's COPY, ADD and WORKDIR, as Docker does them."""

import contextlib
import errno
import importlib
import os
import posixpath
import shutil
import stat
import subprocess
import tarfile
import zlib
from typing import IO, Any, NamedTuple

from hullbox.guest.builds.unpacking import StepError, is_directory, remove, unpack
from hullbox.guest.dockerfile import stage_files, users
from hullbox.guest.dockerfile.sources import Match, SourceTree, is_excluded
from hullbox.guest.dockerfile.stage_files import INCOMING, MODULES, make_directories
from hullbox.guest.protocol import TOOLS

_RECEIVED = f"{INCOMING}/0"
_DECOMPRESSORS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ\0": "lzma"}


class Options(NamedTuple):
    """Where and how to write. A target that ends in a slash is a directory."""

    target: str
    owner: str
    mode: str
    unpack_archives: bool
    keep_parents: bool
    excludes: list[str]


def workdir(path: str, user: str) -> None:
    """Create a working directory. What is new belongs to the current user."""
    if not os.path.isdir(path):
        account = users.credentials(user)
        make_directories(os.path.realpath(path), (account.uid, account.gid))


def copy(patterns: list[str], options: dict[str, Any], max_bytes: int) -> None:
    """Copy the named files out of the tar stream on standard input."""
    stage_files.receive(0, max_bytes)
    _Copier(Options(**options), max_bytes).copy_received(patterns)


def download(url: str, checksum: str, options: dict[str, Any], max_bytes: int) -> None:
    """Add a file from the web."""
    from hullbox.guest.dockerfile.download import fetch

    os.makedirs(_RECEIVED)
    _Copier(Options(**options), max_bytes).copy_received([fetch(url, checksum, _RECEIVED, max_bytes)])


class _Copier:
    def __init__(self, options: Options, max_bytes: int) -> None:
        self._options = options
        self._max_bytes = max_bytes
        self._owner = users.owner(options.owner) if options.owner else None
        self._tree = SourceTree(_RECEIVED)

    def copy_received(self, patterns: list[str]) -> None:
        options = self._options
        _remove_empty_lib()
        if options.mode and not options.mode.isdecimal():
            subprocess.run([f"{TOOLS}/usr/bin/busybox", "chmod", "-R", "--", options.mode, _RECEIVED], check=True)
        for pattern in patterns:
            matches = stage_files.find(self._tree, pattern, options.keep_parents)
            for match in matches:
                if options.keep_parents:
                    self._copy_with_parents(match, pattern)
                else:
                    self._copy(match, options.target.endswith("/") or len(matches) > 1)
        remove(INCOMING)

    def _copy(self, match: Match, into_directory: bool) -> None:
        source, name = self._tree.path(match.real), posixpath.basename(match.name)
        target, owner = os.path.realpath(self._options.target), self._owner or (0, 0)
        if is_directory(source):
            make_directories(target, owner)
            self._merge_children(source, target, "")
        elif is_excluded(name, self._options.excludes):
            return
        elif self._options.unpack_archives and (archive := _opened_archive(source)):
            make_directories(target, owner)
            with archive:
                unpack(archive, target, self._max_bytes, source=None, whiteouts=False, owner=self._owner)
        else:
            target = os.path.join(target, name) if into_directory or os.path.isdir(target) else target
            make_directories(os.path.dirname(target), owner)
            self._merge(source, target, name)

    def _copy_with_parents(self, match: Match, pattern: str) -> None:
        """The directories before a `/./` in the pattern are not kept."""
        dropped = posixpath.normpath("/" + pattern.rpartition("/./")[0].lstrip("/"))[1:]
        kept = match.name.split("/")[len(dropped.split("/")) if dropped else 0 :]
        if is_excluded("/".join(kept), self._options.excludes):
            return
        source, target = self._tree.path(dropped), os.path.realpath(self._options.target)
        make_directories(target, self._owner or (0, 0))
        for name in kept[:-1]:
            source, target = os.path.join(source, name), os.path.join(target, name)
            status = os.stat(source)
            if make_directories(target, self._owner or (status.st_uid, status.st_gid)):
                os.chmod(target, status.st_mode)
        self._merge(self._tree.path(match.real), os.path.join(target, *kept[-1:]), "/".join(kept))

    def _merge_children(self, source: str, target: str, relative: str) -> None:
        for name in os.listdir(source):
            if not is_excluded(below := posixpath.join(relative, name), self._options.excludes):
                self._merge(os.path.join(source, name), os.path.join(target, name), below)

    def _merge(self, source: str, target: str, relative: str) -> None:
        status = os.lstat(source)
        if stat.S_ISDIR(status.st_mode):
            if not os.path.isdir(target):
                remove(target)
                os.mkdir(target)
            self._merge_children(source, target, relative)
            target = os.path.realpath(target)
            os.chown(target, status.st_uid, status.st_gid)
            shutil.copystat(source, target)
        elif is_directory(target):
            raise StepError(f"A file cannot replace the directory {target!r}")
        else:
            remove(target)
            _link_or_copy(source, target, status)
        if self._owner:
            os.lchown(target, *self._owner)
        if not stat.S_ISLNK(status.st_mode) and (self._owner or self._options.mode.isdecimal()):
            # A change of owner has cleared the set-uid bit.
            os.chmod(target, int(self._options.mode, 8) if self._options.mode.isdecimal() else status.st_mode)


def _link_or_copy(source: str, target: str, status: os.stat_result) -> None:
    """A hard link moves no data, and keeps the links between the copied files."""
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        shutil.copy2(source, target, follow_symlinks=False)
        os.lchown(target, status.st_uid, status.st_gid)


def _opened_archive(path: str) -> IO[bytes] | None:
    """Open a tar file, compressed or not. As in Docker, its content decides and its name does not."""
    if os.path.islink(path) or not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        start = file.read(8)
    if start.startswith(b"\x28\xb5\x2f\xfd") and path.endswith((".tar.zst", ".tzst")):
        raise StepError("ADD unpacks gzip, bzip2 and xz, and not zstd. Use COPY, and then RUN tar.")
    module = importlib.import_module(next((m for magic, m in _DECOMPRESSORS.items() if start.startswith(magic)), "io"))
    stream: IO[bytes] = module.open(path, "rb")
    with contextlib.suppress(tarfile.HeaderError, OSError, EOFError, zlib.error, getattr(module, "LZMAError", OSError)):
        tarfile.TarInfo.frombuf(stream.read(tarfile.BLOCKSIZE), "utf-8", "surrogateescape")
        stream.seek(0)
        return stream
    stream.close()
    return None


def _remove_empty_lib() -> None:
    """In `scratch`, /lib exists only for the kernel's modules, and a root filesystem may need it to be a link."""
    if is_directory("/lib") and os.listdir("/lib") == ["modules"]:
        stage_files.unmount(MODULES)
        with contextlib.suppress(OSError):
            os.removedirs(MODULES)
