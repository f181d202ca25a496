"""Does a Dockerfile's COPY, ADD and WORKDIR, as Docker does them."""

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

from hullbox.guest.builds.errors import StepError
from hullbox.guest.builds.paths import is_directory, remove
from hullbox.guest.builds.unpacking import unpack
from hullbox.guest.dockerfile import stage_files, users
from hullbox.guest.dockerfile.sources import Match, SourceTree, is_excluded, normalize
from hullbox.guest.dockerfile.stage_files import INCOMING, MODULES, ROOT_OWNER, make_directories
from hullbox.guest.protocol import BUSYBOX

_SLOT = 0
_RECEIVED = stage_files.slot_directory(_SLOT)
# A file that starts with these bytes is opened with that module.
_DECOMPRESSORS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\xfd7zXZ\0": "lzma"}
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class Options(NamedTuple):
    """Says where and how to write, with the fields of the server's `CopyOptions`."""

    target: str
    """A target that ends in a slash is a directory."""
    owner: str
    mode: str
    """This is empty, octal as in `644`, or symbolic as in `u+x`."""
    unpack_archives: bool
    keep_parents: bool
    excludes: list[str]


def make_workdir(path: str, user: str) -> None:
    """Create a working directory. The directories that are new belong to the current user."""
    if not os.path.isdir(path):
        unix_user = users.resolve_user(user)
        make_directories(os.path.realpath(path), (unix_user.uid, unix_user.gid))


def copy(patterns: list[str], options: dict[str, Any], max_bytes: int) -> None:
    """Copy the named files out of the tar stream on standard input."""
    stage_files.receive(_SLOT, max_bytes)
    _Copier(Options(**options), max_bytes).copy_received(patterns)


def download(url: str, checksum: str, options: dict[str, Any], max_bytes: int) -> None:
    """Add a file from the web."""
    from hullbox.guest.dockerfile.download import fetch  # Its imports are slow, and no other step needs them.

    os.makedirs(_RECEIVED)
    copier = _Copier(Options(**options), max_bytes)
    name = fetch(url, checksum, _RECEIVED, max_bytes)
    copier.copy_received([name])


class _Copier:
    """Puts the files that the stage has received in their place, for one COPY or ADD."""

    def __init__(self, options: Options, max_bytes: int) -> None:
        self._options = options
        self._max_bytes = max_bytes
        self._owner = users.resolve_owner(options.owner) if options.owner else None
        self._has_octal_mode = options.mode.isdecimal()
        self._tree = SourceTree(_RECEIVED)

    def copy_received(self, patterns: list[str]) -> None:
        options = self._options
        _remove_empty_lib()
        if options.mode and not self._has_octal_mode:
            subprocess.run([BUSYBOX, "chmod", "-R", "--", options.mode, _RECEIVED], check=True)
        for pattern in patterns:
            matches = stage_files.find(self._tree, pattern, recursive=options.keep_parents)
            for match in matches:
                if options.keep_parents:
                    self._copy_with_parents(match, pattern)
                else:
                    self._copy(match, into_directory=options.target.endswith("/") or len(matches) > 1)
        remove(INCOMING)

    def _copy(self, match: Match, into_directory: bool) -> None:
        """Copy a directory's content, an archive's content, or one file."""
        source = self._tree.path(match.real)
        name = posixpath.basename(match.name)
        target = os.path.realpath(self._options.target)
        directory_owner = self._owner or ROOT_OWNER
        if is_directory(source):
            make_directories(target, directory_owner)
            self._merge_children(source, target, "")
            return
        if is_excluded(name, self._options.excludes):
            return

        archive = _open_if_archive(source) if self._options.unpack_archives else None
        if archive is not None:
            make_directories(target, directory_owner)
            with archive:
                unpack(archive, target, self._max_bytes, source=None, whiteouts=False, owner=self._owner)
            return

        if into_directory or os.path.isdir(target):
            target = os.path.join(target, name)
        make_directories(os.path.dirname(target), directory_owner)
        self._merge(source, target, name)

    def _copy_with_parents(self, match: Match, pattern: str) -> None:
        """Copy as `--parents` does, with the directories above the match. Those before a `/./` are left out."""
        dropped_prefix = normalize(pattern.rpartition("/./")[0])
        dropped_count = len(dropped_prefix.split("/")) if dropped_prefix else 0
        kept_names = match.name.split("/")[dropped_count:]
        relative_path = "/".join(kept_names)
        if is_excluded(relative_path, self._options.excludes):
            return

        source = self._tree.path(dropped_prefix)
        target = os.path.realpath(self._options.target)
        make_directories(target, self._owner or ROOT_OWNER)
        for name in kept_names[:-1]:
            source = os.path.join(source, name)
            target = os.path.join(target, name)
            status = os.stat(source)
            created = make_directories(target, self._owner or (status.st_uid, status.st_gid))
            if created:
                os.chmod(target, status.st_mode)
        if kept_names:
            target = os.path.join(target, kept_names[-1])
        self._merge(self._tree.path(match.real), target, relative_path)

    def _merge_children(self, source: str, target: str, relative_path: str) -> None:
        for name in os.listdir(source):
            child_path = posixpath.join(relative_path, name)
            if not is_excluded(child_path, self._options.excludes):
                self._merge(os.path.join(source, name), os.path.join(target, name), child_path)

    def _merge(self, source: str, target: str, relative_path: str) -> None:
        """Copy one path over what is at the target. `--exclude` is matched against `relative_path`."""
        status = os.lstat(source)
        if stat.S_ISDIR(status.st_mode):
            if not os.path.isdir(target):
                remove(target)
                os.mkdir(target)
            self._merge_children(source, target, relative_path)
            target = os.path.realpath(target)
            os.chown(target, status.st_uid, status.st_gid)
            shutil.copystat(source, target)
        elif is_directory(target):
            raise StepError(f"A file cannot replace the directory {target!r}")
        else:
            remove(target)
            _link_or_copy(source, target, status)
        self._apply_owner_and_mode(target, status.st_mode)

    def _apply_owner_and_mode(self, path: str, source_mode: int) -> None:
        if self._owner:
            os.lchown(path, *self._owner)
        if stat.S_ISLNK(source_mode):
            return
        if self._has_octal_mode:
            os.chmod(path, int(self._options.mode, 8))
        elif self._owner:
            os.chmod(path, source_mode)  # The change of owner has cleared the set-uid bit.


def _link_or_copy(source: str, target: str, status: os.stat_result) -> None:
    """Make a hard link where that is possible. It moves no data, and keeps the links between the copied files."""
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        shutil.copy2(source, target, follow_symlinks=False)
        os.lchown(target, status.st_uid, status.st_gid)


def _open_if_archive(path: str) -> IO[bytes] | None:
    """Open a tar file, compressed or not, or return None for any other file. As in Docker, the content decides."""
    if os.path.islink(path) or not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        first_bytes = file.read(8)
    if first_bytes.startswith(_ZSTD_MAGIC) and path.endswith((".tar.zst", ".tzst")):
        raise StepError("ADD unpacks gzip, bzip2 and xz, and not zstd. Use COPY, and then RUN tar.")

    module_name = next((name for magic, name in _DECOMPRESSORS.items() if first_bytes.startswith(magic)), "io")
    module = importlib.import_module(module_name)
    stream: IO[bytes] = module.open(path, "rb")
    with contextlib.suppress(tarfile.HeaderError, OSError, EOFError, zlib.error, getattr(module, "LZMAError", OSError)):
        tarfile.TarInfo.frombuf(stream.read(tarfile.BLOCKSIZE), "utf-8", "surrogateescape")
        stream.seek(0)
        return stream
    stream.close()
    return None


def _remove_empty_lib() -> None:
    """Remove a /lib that exists only for the kernel's modules, as in `scratch`. The copied /lib may be a link."""
    if is_directory("/lib") and os.listdir("/lib") == ["modules"]:
        stage_files.unmount(MODULES)
        with contextlib.suppress(OSError):
            os.removedirs(MODULES)
