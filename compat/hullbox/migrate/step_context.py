"""The files that a COPY takes from a project's folder."""

import glob
import gzip
import os
import posixpath
import re
import tarfile
from pathlib import Path
from typing import IO

from hullbox.client.archives import prepare_for_guest
from hullbox.domain.errors import InvalidError
from hullbox.migrate.projects import read_text

_WILDCARDS = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class StepContext:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        lines = read_text(ignore).split("\n") if (ignore := folder / ".dockerignore").exists() else []
        try:
            self._rules = [_rule(line.strip()) for line in lines if line.strip() and not line.startswith("#")]
        except re.error as error:
            raise InvalidError(f"{ignore} has a pattern that cannot be read: {error}") from None

    def sources(self, source: str) -> list[str]:
        """A pattern is taken apart where it matches directories, whose content Docker copies, or lies in several."""
        matches = [match for match in self._matches(source) if match == "." or not self._is_ignored(match)]
        is_plain = not glob.has_magic(posixpath.dirname(source)) and not any(
            (self._folder / one).is_dir() for one in matches
        )
        self.paths(source)
        return [relative(source)] if is_plain or not matches else matches

    def paths(self, source: str) -> list[str]:
        found = set(matches := self._matches(source))
        for match in matches:
            for folder, folders, names in os.walk(self._folder / match):
                inside = os.path.relpath(folder, self._folder)
                found.update(posixpath.normpath(posixpath.join(inside, name)) for name in (*folders, *names))
                if all(ignores for _, ignores in self._rules):
                    folders[:] = [
                        name for name in folders if not self._is_ignored(posixpath.normpath(f"{inside}/{name}"))
                    ]
        if not (kept := sorted(path for path in found if path == "." or not self._is_ignored(path))):
            raise InvalidError(f"COPY {source}: {self._folder} has no such file, or .dockerignore leaves it out")
        return kept

    def pack(self, source: str, file: IO[bytes]) -> None:
        """The same files give the same bytes, and so a cached layer."""
        with gzip.GzipFile("", "wb", 1, file, mtime=0) as packed, tarfile.open(fileobj=packed, mode="w|") as archive:
            for path in self.paths(source):
                # As in Docker, a link is followed only where it is named itself.
                real = (self._folder / path).resolve() if path == relative(source) else self._folder / path
                archive.add(real, path, recursive=False, filter=_normalised)

    def _matches(self, source: str) -> list[str]:
        if os.path.lexists(self._folder / (pattern := relative(source))):
            return [pattern]
        return sorted(glob.glob(pattern.replace("**", "*"), root_dir=self._folder, include_hidden=True))

    def _is_ignored(self, path: str) -> bool:
        return next((ignores for rule, ignores in reversed(self._rules) if rule.fullmatch(path)), False)


def relative(source: str) -> str:
    """As in Docker, no source leads out of the folder."""
    return posixpath.normpath("/" + source.lstrip("/"))[1:] or "."


def _normalised(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    member.mtime = int(member.mtime)
    return prepare_for_guest(member)


def _rule(line: str) -> tuple[re.Pattern[str], bool]:
    def translated(match: re.Match[str]) -> str:
        return _WILDCARDS.get(match[0]) or (match[0] if len(match[0]) > 2 else re.escape(match[0][-1]))

    pattern = re.sub(r"\*\*/?|\[[^]]+\]|\\?.", translated, relative(line.removeprefix("!").strip()))
    return re.compile(f"{pattern}(/.*)?", re.DOTALL), not line.startswith("!")
