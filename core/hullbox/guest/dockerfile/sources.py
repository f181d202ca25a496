"""Finds and packs the files that a Dockerfile's COPY names, in a build's context or in a stage.

The command line uses this on the project's directory, and a guest uses it on its own disk.
"""

import errno
import fnmatch
import os
import posixpath
import tarfile
from collections.abc import Callable, Iterator, Sequence
from typing import IO, NamedTuple

_MAX_LINKS = 40


class Match(NamedTuple):
    """Names one file of a `SourceTree`. Both paths are relative to the tree's root, which is the empty string."""

    name: str
    """The pattern reached the file by this path."""
    real: str
    """The file is at this path once links have been followed."""


class SourceTree:
    """Treats a directory as a root filesystem: neither `..` nor a link leads out of it.

    A path for which `is_hidden` is true is treated as missing.
    """

    def __init__(self, root: str, is_hidden: Callable[[str], bool] = lambda path: False) -> None:
        self._root = root
        self._is_hidden = is_hidden

    def path(self, real: str) -> str:
        """Return the path at which this process finds a file of the tree."""
        return os.path.join(self._root, real)

    def find(self, pattern: str, *, recursive: bool = False) -> list[Match]:
        """List what a path or a pattern names. A plain path that does not exist raises FileNotFoundError.

        With `recursive`, `**` matches any number of directories.
        """
        name = normalize(pattern)
        real = self._resolve(name)
        if real is not None:
            return [Match(name, real)]
        if not any(wildcard in name for wildcard in "*?["):
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", pattern)
        return sorted(set(self._glob(Match("", ""), name.split("/"), recursive)))

    def pack(
        self,
        matches: Sequence[Match],
        out: IO[bytes],
        prepare: Callable[[tarfile.TarInfo, str], tarfile.TarInfo | None],
    ) -> None:
        """Write a tar stream with each match under its own name, and with the directories above and below it.

        `prepare` gets each header with its file's path. It returns the header to write, or None to leave the file out.
        """
        packed_names = {""}
        with tarfile.open(fileobj=out, mode="w|", bufsize=64 * 1024) as archive:
            for entry in self._with_parents_and_descendants(matches):
                if entry.name in packed_names:
                    continue
                packed_names.add(entry.name)
                path = self.path(entry.real)
                header = archive.gettarinfo(path, entry.name)  # A socket gives None.
                member = prepare(header, path) if header else None
                if member is None:
                    continue
                if member.isreg():
                    with open(path, "rb") as content:
                        archive.addfile(member, content)
                else:
                    archive.addfile(member)

    def _with_parents_and_descendants(self, matches: Sequence[Match]) -> Iterator[Match]:
        for match in matches:
            yield from [*self._parents(match), *self._walk(match)]

    def _parents(self, match: Match) -> Iterator[Match]:
        parts = match.name.split("/")
        for count in range(1, len(parts)):
            name = "/".join(parts[:count])
            yield Match(name, self._resolve(name) or "")

    def _walk(self, match: Match) -> Iterator[Match]:
        yield match
        for child in self._children(match):
            yield from self._walk(child)

    def _children(self, match: Match) -> list[Match]:
        path = self.path(match.real)
        if not os.path.isdir(path) or os.path.islink(path):
            return []
        names = sorted(os.listdir(path))
        children = (Match(posixpath.join(match.name, name), posixpath.join(match.real, name)) for name in names)
        return [child for child in children if not self._is_hidden(child.real)]

    def _glob(self, start: Match, pattern_parts: list[str], recursive: bool) -> Iterator[Match]:
        if not pattern_parts:
            yield start
        elif recursive and pattern_parts[0] == "**":
            yield from self._glob(start, pattern_parts[1:], recursive)
            for child in self._children(start):
                yield from self._glob(child, pattern_parts, recursive)
        else:
            for child in self._children(start):
                if _name_matches(posixpath.basename(child.name), pattern_parts[0]):
                    real = self._resolve(child.real)
                    # A link that leads nowhere is matched as the link itself.
                    match = child if real is None else Match(child.name, real)
                    yield from self._glob(match, pattern_parts[1:], recursive)

    def _resolve(self, name: str) -> str | None:
        """Follow every link in a path. Return None if it leads to nothing, or to something hidden."""
        real = ""
        pending_parts = name.split("/")
        links_followed = 0
        while pending_parts:
            part = pending_parts.pop(0)
            if part in ("", "."):
                continue
            if part == "..":
                real = posixpath.dirname(real)
                continue
            candidate = posixpath.join(real, part)
            path = self.path(candidate)
            if not os.path.lexists(path) or self._is_hidden(candidate) or links_followed > _MAX_LINKS:
                return None
            if os.path.islink(path):
                target = os.readlink(path)
                pending_parts = target.split("/") + pending_parts
                if target.startswith("/"):
                    real = ""
                links_followed += 1
            else:
                real = candidate
        return real


def normalize(path: str) -> str:
    """Return a path relative to a tree's root, with no `.` or `..` in it. A `..` at the root stays at the root."""
    return posixpath.normpath("/" + path.lstrip("/"))[1:]


def is_excluded(path: str, patterns: Sequence[str]) -> bool:
    """Tell whether `COPY --exclude` leaves a relative path out. The last pattern that matches it decides."""
    for pattern in reversed(patterns):
        pattern_parts = posixpath.normpath(pattern.removeprefix("!")).strip("/").split("/")
        if _matches_prefix(pattern_parts, path.split("/")):
            return not pattern.startswith("!")
    return False


def _matches_prefix(pattern: list[str], path: list[str]) -> bool:
    """Tell whether a pattern matches a path, or one of the directories above it."""
    if not pattern:
        return True
    if not path:
        return False
    if pattern[0] == "**":
        return _matches_prefix(pattern[1:], path) or _matches_prefix(pattern, path[1:])
    return _name_matches(path[0], pattern[0]) and _matches_prefix(pattern[1:], path[1:])


def _name_matches(name: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(name, pattern.replace("[^", "[!"))  # Docker negates a class with ^.
