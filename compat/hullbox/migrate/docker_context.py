"""Chooses and packs the local files that a Dockerfile needs, by Docker's rules."""

import gzip
import os
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from e2b_dockerfile_utils import PatternMatcher

from hullbox.client.archives import prepare_for_guest
from hullbox.domain.dockerfile import operations as ops
from hullbox.domain.dockerfile.evaluation import StageEvaluator, StageState
from hullbox.domain.dockerfile.expansion import UNKNOWN
from hullbox.domain.dockerfile.parsing import Dockerfile, located
from hullbox.domain.errors import InvalidError
from hullbox.guest.dockerfile.sources import Match, SourceTree
from hullbox.migrate.projects import read_text


class DockerContext:
    """Gives access to a project's directory, without what its `.dockerignore` leaves out."""

    def __init__(self, directory: Path, dockerfile: Path) -> None:
        self._directory = directory
        candidates = (dockerfile.with_name(f"{dockerfile.name}.dockerignore"), directory / ".dockerignore")
        ignore_file = next(filter(Path.exists, candidates), None)
        lines = read_text(ignore_file).split("\n") if ignore_file else []
        try:
            self._matcher = PatternMatcher(lines)
        except ValueError as error:
            raise InvalidError(f"{ignore_file} has a pattern that cannot be read: {error}") from None
        self._tree = SourceTree(str(directory), self._is_hidden)

    def files_by_line(self, dockerfile: Dockerfile) -> dict[int, list[Match]]:
        """Evaluate a Dockerfile without its images, and list what each instruction takes from the directory."""
        states: dict[int, StageState] = {}
        files: dict[int, list[Match]] = {}
        for index in dockerfile.needed_stages():
            base = dockerfile.stages[index].base
            evaluator = StageEvaluator(dockerfile, index, states[base] if isinstance(base, int) else None)
            for instruction in evaluator.instructions:
                for source in ops.sources_of(evaluator.evaluate(instruction)):
                    if isinstance(source, ops.ContextFiles):
                        recursive = any(flag.startswith("--parents") for flag in instruction.flags)
                        matches = files.setdefault(instruction.start_line, [])
                        with located(instruction):
                            for pattern in source.patterns:
                                matches += self._find(instruction.name, pattern, recursive)
            states[index] = evaluator.state
        return files

    def pack(self, matches: Sequence[Match], file: IO[bytes]) -> None:
        """Write a gzipped tar file. The same files give the same bytes, so that the server can reuse a cached layer."""
        try:
            with gzip.GzipFile("", "wb", 1, file, mtime=0) as packed:
                self._tree.pack(matches, packed, _normalise_member)  # type: ignore[arg-type]
        except OSError as error:
            raise InvalidError(f"Cannot pack {error.filename or self._directory}: {error.strerror or error}") from None

    def _find(self, instruction: str, pattern: str, recursive: bool) -> list[Match]:
        try:
            # Where the name depends on the image's variables, only the server can tell which files are meant.
            return self._tree.find("." if pattern == UNKNOWN else pattern, recursive=recursive)
        except FileNotFoundError:
            raise InvalidError(
                f"{instruction} {pattern}: {self._directory} has no such file, or .dockerignore leaves it out"
            ) from None
        except OSError as error:
            raise InvalidError(f"Cannot read {error.filename}: {error.strerror}") from None

    def _is_hidden(self, path: str) -> bool:
        """Apply `.dockerignore`. An ignored directory stays if an exception keeps something inside it."""
        if not self._matcher.matches(path):
            return False
        local_path = self._directory / path
        if not self._matcher.may_match_under(path) or local_path.is_symlink() or not local_path.is_dir():
            return True
        return all(self._is_hidden(f"{path}/{name}") for name in os.listdir(local_path))


def _normalise_member(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo | None:
    member.mtime = int(member.mtime)
    return prepare_for_guest(member)
