"""Finds and packs the files that a Dockerfile's COPY names, in a build's context or in a stage.

The command line uses this on the project's folder, and a guest uses it on its own disk.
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
    """A file that a source names. Both paths are relative to the tree's root, which is the empty string."""

    name: str
    real: str
    """Where it is once links have been followed."""


class SourceTree:
    """A folder that stands for a root filesystem: neither `..` nor a link leads out of it."""

    def __init__(self, root: str, is_hidden: Callable[[str], bool] = lambda path: False) -> None:
        self._root = root
        self._is_hidden = is_hidden

    def path(self, real: str) -> str:
        """Return the path at which this process finds a file of the tree."""
        return os.path.join(self._root, real)

    def find(self, pattern: str, *, recursive: bool = False) -> list[Match]:
        """List what a path or a pattern names. A plain path that does not exist raises FileNotFoundError."""
        name = posixpath.normpath("/" + pattern.lstrip("/"))[1:]
        if (real := self._resolve(name)) is not None:
            return [Match(name, real)]
        if not set(name) & set("*?["):
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", pattern)
        return sorted(set(self._glob(Match("", ""), name.split("/"), recursive)))

    def pack(
        self,
        matches: Sequence[Match],
        out: IO[bytes],
        prepare: Callable[[tarfile.TarInfo, str], tarfile.TarInfo | None],
    ) -> None:
        """Write a tar stream with each match under its own name, and with the directories above and below it."""
        packed = {""}
        with tarfile.open(fileobj=out, mode="w|", bufsize=64 * 1024) as archive:
            for entry in (entry for match in matches for entry in (*self._above(match), *self._below(match))):
                if entry.name in packed:
                    continue
                packed.add(entry.name)
                path = self.path(entry.real)
                found = archive.gettarinfo(path, entry.name)  # A socket gives None.
                if (member := found and prepare(found, path)) and member.isreg():
                    with open(path, "rb") as content:
                        archive.addfile(member, content)
                elif member:
                    archive.addfile(member)

    def _above(self, match: Match) -> Iterator[Match]:
        parts = match.name.split("/")
        for name in ("/".join(parts[:count]) for count in range(1, len(parts))):
            yield Match(name, self._resolve(name) or "")

    def _below(self, match: Match) -> Iterator[Match]:
        yield match
        for child in self._children(match):
            yield from self._below(child)

    def _children(self, match: Match) -> list[Match]:
        path = self.path(match.real)
        names = sorted(os.listdir(path)) if os.path.isdir(path) and not os.path.islink(path) else []
        children = (Match(posixpath.join(match.name, name), posixpath.join(match.real, name)) for name in names)
        return [child for child in children if not self._is_hidden(child.real)]

    def _glob(self, folder: Match, parts: list[str], recursive: bool) -> Iterator[Match]:
        if not parts:
            yield folder
        elif recursive and parts[0] == "**":
            yield from self._glob(folder, parts[1:], recursive)
            for child in self._children(folder):
                yield from self._glob(child, parts, recursive)
        else:
            for child in self._children(folder):
                if _name_matches(posixpath.basename(child.name), parts[0]):
                    real = self._resolve(child.real)
                    yield from self._glob(child if real is None else Match(child.name, real), parts[1:], recursive)

    def _resolve(self, name: str) -> str | None:
        """Follow every link in a path. Return None if it leads to nothing, or to something hidden."""
        real, pending, links = "", name.split("/"), 0
        while pending:
            part = pending.pop(0)
            if part in ("", ".", ".."):
                real = posixpath.dirname(real) if part == ".." else real
                continue
            step = posixpath.join(real, part)
            if not os.path.lexists(self.path(step)) or self._is_hidden(step) or links > _MAX_LINKS:
                return None
            if os.path.islink(self.path(step)):
                target = os.readlink(self.path(step))
                pending[:0] = target.split("/")
                real = "" if target.startswith("/") else real
                links += 1
            else:
                real = step
        return real


def is_excluded(path: str, patterns: Sequence[str]) -> bool:
    """Say whether `COPY --exclude` leaves a relative path out. The last pattern that matches it decides."""
    for pattern in reversed(patterns):
        if _leads(posixpath.normpath(pattern.removeprefix("!")).strip("/").split("/"), path.split("/")):
            return not pattern.startswith("!")
    return False


def _leads(pattern: list[str], path: list[str]) -> bool:
    """Say whether a pattern matches a path, or one of the directories above it."""
    if not pattern or not path:
        return not pattern
    if pattern[0] == "**":
        return _leads(pattern[1:], path) or _leads(pattern, path[1:])
    return _name_matches(path[0], pattern[0]) and _leads(pattern[1:], path[1:])


def _name_matches(name: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(name, pattern.replace("[^", "[!"))  # Docker negates a class with ^.
