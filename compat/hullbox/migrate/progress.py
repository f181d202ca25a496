"""What a migration has done, kept in a file so that another run can go on from it."""

import json
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hullbox.domain.errors import HostError

_FORMAT_VERSION = 1


class ProgressFile:
    """Lines of JSON: a head, and then keys with their values. A line that a crash cut short is dropped."""

    def __init__(self, path: Path, source: str, target: str) -> None:
        self._path = path
        self._head = {"format_version": _FORMAT_VERSION, "from": source, "to": target}
        self._turn = threading.Lock()
        content = path.read_bytes() if path.exists() else b""
        *lines, rest = content.split(b"\n")
        self._length = len(content) - len(rest)
        try:
            is_ours = not content or json.loads(lines[0]) == self._head
            self._known: dict[str, Any] = dict(map(json.loads, lines[1:]))
        except (ValueError, TypeError, IndexError):
            is_ours = False
        if not is_ours:
            raise HostError(f"{path} is not the record of a migration from {source} to {target}. Name another --state.")

    def get(self, key: str) -> Any:
        return self._known.get(key)

    def set(self, key: str, value: object) -> None:
        with self._turn, self._path.open("ab") as file:
            lines = [[key, value]] if self._length else [self._head, [key, value]]
            file.truncate(self._length)
            self._length += file.write("".join(f"{json.dumps(line)}\n" for line in lines).encode())
            self._known[key] = value


@dataclass
class CopyResult:
    """Of one volume or sandbox."""

    kind: str
    source: str
    target: str | None = None
    files: int = 0
    copied_files: int = 0
    copied_bytes: int = 0
    """In a dry run, what would be."""
    left_behind: list[str] = field(default_factory=list)
    error: str | None = None


@dataclass(frozen=True)
class MigrationRun:
    journal: ProgressFile
    dry_run: bool
    report: Callable[[str], None]
