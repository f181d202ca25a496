"""Turns a request's paths and patterns into the parts of the tree that are compared."""

import fnmatch
import os
import posixpath
import re
import stat
from collections.abc import Sequence

from hullbox.guest import accounts
from hullbox.guest.changes.ext4 import Filesystem
from hullbox.guest.changes.inodes import FilesystemPair
from hullbox.guest.changes.wire import MAX_PATH_BYTES
from hullbox.guest.protocol import Code, RefusedError

_MAX_PASSWD_BYTES = 16 * 1024 * 1024
_MAX_LINKS_FOLLOWED = 40


class Selection:
    """Holds the paths to compare, and the patterns to leave out. A relative one starts in the user's home directory."""

    def __init__(self, pair: FilesystemPair, user: str, paths: Sequence[str], patterns: Sequence[str]) -> None:
        self._pair = pair
        self._user = user
        self.named_paths = {self._existing_path(path) for path in paths} or {b"/"}
        self.roots = [
            path
            for path in sorted(self.named_paths, key=lambda path: path.split(b"/"))
            if not any(is_under(path, other) for other in self.named_paths)
        ]
        """These are the named paths that are not under another, in the order of the walk."""

        patterns = [pattern.rstrip("/") or "/" for pattern in patterns]
        self._excluded_names = _any_of([pattern for pattern in patterns if "/" not in pattern])
        self._excluded_paths = _any_of([self._absolute(pattern) for pattern in patterns if "/" in pattern])

    def excludes(self, path: bytes) -> bool:
        """Tell whether a path is left out, with all that is under it."""
        text = os.fsdecode(path)
        return bool(self._excluded_names.match(text.rpartition("/")[2]) or self._excluded_paths.match(text))

    def _absolute(self, path: str) -> str:
        if path.startswith("/"):
            return posixpath.normpath("/" + path.lstrip("/"))
        filesystem = self._pair.new
        passwd = filesystem.read(filesystem.find(b"/etc/passwd"), _MAX_PASSWD_BYTES)
        return accounts.account_in(passwd or b"", self._user).resolve(path)

    def _existing_path(self, path: str) -> bytes:
        absolute = self._absolute(path)
        directory, name = posixpath.split(os.fsencode(absolute))
        for filesystem in (self._pair.new, self._pair.old):
            real_path = posixpath.join(_without_links(filesystem, directory), name)
            if filesystem.find(real_path):
                return real_path
        raise RefusedError(
            Code.NOT_FOUND,
            f"The path '{absolute}' is on the sandbox's disk in neither of the two states. "
            "Volumes and filesystems in memory are not compared.",
        )


def is_under(path: bytes, directory: bytes) -> bool:
    return path != directory and path.startswith(directory.rstrip(b"/") + b"/")


def _without_links(filesystem: Filesystem, path: bytes) -> bytes:
    """Follow the symbolic links in an absolute path."""
    resolved = b"/"
    remaining = path.split(b"/")[::-1]
    links_followed = 0
    while remaining:
        candidate = posixpath.normpath(posixpath.join(resolved, remaining.pop()))
        inode = filesystem.find(candidate)
        if inode and stat.S_ISLNK(inode.mode) and links_followed < _MAX_LINKS_FOLLOWED:
            links_followed += 1
            target = filesystem.read(inode, MAX_PATH_BYTES) or b""
            remaining += target.split(b"/")[::-1]
            if target.startswith(b"/"):
                resolved = b"/"
        else:
            resolved = candidate
    return resolved


def _any_of(patterns: Sequence[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)) or "(?!)")
