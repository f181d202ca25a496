"""Records what a migration has done, in a file from which a later run continues."""

import json
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hullbox.domain.errors import HostError

_FORMAT_VERSION = 1


class ProgressFile:
    """Maps keys to JSON values, and keeps them in a file that is only appended to. Several threads may share it.

    The first line names the source and the target. Each later line is `[key, value]`, and the last one for a key
    counts. A final line that a crash cut short is dropped.
    """

    def __init__(self, path: Path, source: str, target: str) -> None:
        self._path = path
        self._header = {"format_version": _FORMAT_VERSION, "from": source, "to": target}
        self._lock = threading.Lock()
        content = path.read_bytes() if path.exists() else b""
        *lines, unfinished_line = content.split(b"\n")
        self._valid_bytes = len(content) - len(unfinished_line)
        try:
            is_this_migration = not content or json.loads(lines[0]) == self._header
            self._values: dict[str, Any] = dict(json.loads(line) for line in lines[1:])
        except (ValueError, TypeError, IndexError):
            is_this_migration = False
        if not is_this_migration:
            raise HostError(
                f"{path} is not the record of a migration from {source} to {target}. Name another file with --state."
            )

    def get(self, key: str) -> Any:
        """Return the key's value, or None if it has none."""
        return self._values.get(key)

    def set(self, key: str, value: object) -> None:
        with self._lock, self._path.open("ab") as file:
            records = [[key, value]] if self._valid_bytes else [self._header, [key, value]]
            text = "".join(f"{json.dumps(record)}\n" for record in records)
            file.truncate(self._valid_bytes)
            self._valid_bytes += file.write(text.encode())
            self._values[key] = value


@dataclass
class CopyResult:
    """Says how the copy of one volume or sandbox went. Its fields are those of `hullbox migrate data --json`.

    The copy fills it in as it goes, so it is still true if the copy fails. A dry run counts what it would copy.
    """

    kind: str
    source: str
    target: str | None = None
    files: int = 0
    copied_files: int = 0
    copied_bytes: int = 0
    left_behind: list[str] = field(default_factory=list)
    """One sentence for each thing that was not copied."""
    error: str | None = None


@dataclass(frozen=True)
class MigrationRun:
    """Holds what every copy needs from the command that runs it. `report` shows the user what is happening."""

    progress: ProgressFile
    dry_run: bool
    report: Callable[[str], None]
