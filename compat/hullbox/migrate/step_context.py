"""Chooses and packs the local files for each copy step of a `step_plan`."""

import glob
import gzip
import os
import posixpath
import re
import tarfile
from pathlib import Path
from typing import IO, NamedTuple

from hullbox.client.archives import prepare_for_guest
from hullbox.domain.errors import InvalidError
from hullbox.migrate.projects import read_text

_PATTERN_TOKEN = re.compile(r"\*\*/?|\[[^]]+\]|\\?.")
"""A token is a double star, a set of characters, or one character that may be escaped."""
_WILDCARDS = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class _IgnoreRule(NamedTuple):
    """Holds one line of `.dockerignore`. An exception starts with "!", and keeps what it matches."""

    pattern: re.Pattern[str]
    is_exception: bool


class StepContext:
    """Gives access to a project's directory, without what its `.dockerignore` leaves out.

    A source is a path or a pattern as a COPY instruction has it. All paths are relative to the directory.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        ignore_file = directory / ".dockerignore"
        lines = read_text(ignore_file).split("\n") if ignore_file.exists() else []
        try:
            self._rules = [_parse_rule(line.strip()) for line in lines if line.strip() and not line.startswith("#")]
        except re.error as error:
            raise InvalidError(f"{ignore_file} has a pattern that cannot be read: {error}") from None

    def sources(self, source: str) -> list[str]:
        """Return the sources of the steps that together copy this source.

        One step can copy files from a single directory. A pattern needs a step for each match if it spans several
        directories, or if it matches a directory, of which Docker copies the content.
        """
        self.paths(source)  # This raises if there is nothing to copy.
        matches = [match for match in self._matches(source) if self._is_kept(match)]
        spans_directories = glob.has_magic(posixpath.dirname(source))
        matches_directory = any((self._directory / match).is_dir() for match in matches)
        if matches and (spans_directories or matches_directory):
            return matches
        return [_confine(source)]

    def paths(self, source: str) -> list[str]:
        """Return every path that a source stands for, including the content of directories."""
        matches = self._matches(source)
        found = set(matches)
        has_exceptions = any(rule.is_exception for rule in self._rules)
        for match in matches:
            for parent, subdirectories, file_names in os.walk(self._directory / match):
                prefix = os.path.relpath(parent, self._directory)
                found.update(posixpath.normpath(f"{prefix}/{name}") for name in subdirectories + file_names)
                if not has_exceptions:  # Then nothing inside an ignored directory is kept, so the walk can skip it.
                    subdirectories[:] = [
                        name for name in subdirectories if self._is_kept(posixpath.normpath(f"{prefix}/{name}"))
                    ]
        kept = sorted(path for path in found if self._is_kept(path))
        if not kept:
            raise InvalidError(f"COPY {source}: {self._directory} has no such file, or .dockerignore leaves it out")
        return kept

    def pack(self, source: str, file: IO[bytes]) -> None:
        """Write a gzipped tar file. The same files give the same bytes, so that the server can reuse a cached layer."""
        with gzip.GzipFile("", "wb", 1, file, mtime=0) as packed, tarfile.open(fileobj=packed, mode="w|") as archive:
            for path in self.paths(source):
                local_path = self._directory / path
                if path == _confine(source):  # As in Docker, a link is followed only if the source names it.
                    local_path = local_path.resolve()
                archive.add(local_path, path, recursive=False, filter=_normalise_member)

    def _matches(self, source: str) -> list[str]:
        pattern = _confine(source)
        if os.path.lexists(self._directory / pattern):
            return [pattern]
        return sorted(glob.glob(pattern.replace("**", "*"), root_dir=self._directory, include_hidden=True))

    def _is_kept(self, path: str) -> bool:
        """Apply `.dockerignore`, in which the last rule that matches decides."""
        if path == ".":
            return True
        for rule in reversed(self._rules):
            if rule.pattern.fullmatch(path):
                return rule.is_exception
        return True


def _confine(source: str) -> str:
    """Return a source as a relative path. As in Docker, ".." cannot lead out of the project's directory."""
    return posixpath.normpath("/" + source.lstrip("/"))[1:] or "."


def _normalise_member(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    member.mtime = int(member.mtime)
    return prepare_for_guest(member)


def _parse_rule(line: str) -> _IgnoreRule:
    expression = _PATTERN_TOKEN.sub(_translate_token, _confine(line.removeprefix("!").strip()))
    return _IgnoreRule(re.compile(f"{expression}(/.*)?", re.DOTALL), is_exception=line.startswith("!"))


def _translate_token(match: re.Match[str]) -> str:
    """Turn one token of an ignore pattern into a regular expression."""
    token = match[0]
    if token in _WILDCARDS:
        return _WILDCARDS[token]
    is_character_set = len(token) > 2
    return token if is_character_set else re.escape(token[-1])
