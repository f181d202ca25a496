"""Earlier versions of a VM's files, with their checksums, so that a save need read only what changed since.

It is a cache: without it, a save reads everything. Its links keep the old blocks from being given out again,
and only that makes it safe to take a block at the same address for the same data.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from hullbox.host import checksums, files
from hullbox.host.checksums import Checksum

_FOLDER = "baseline"
_INDEX = "checksums.json"
_CHECKSUMS = TypeAdapter(dict[str, Checksum])


@dataclass(frozen=True)
class Baseline:
    folder: Path = Path()
    sums: Mapping[str, Checksum] = field(default_factory=dict)
    """By the name of a file in the folder."""

    @classmethod
    def kept_in(cls, parent: Path) -> "Baseline":
        try:
            return cls(parent / _FOLDER, _CHECKSUMS.validate_json((parent / _FOLDER / _INDEX).read_bytes()))
        except (OSError, ValueError):
            return cls()

    def keep_in(self, parent: Path) -> None:
        """Replace the one that is there. The index goes first and comes last, so a crash leaves none."""
        folder = parent / _FOLDER
        (folder / _INDEX).unlink(missing_ok=True)
        files.remove_tree(folder)
        folder.mkdir()
        for name in self.sums:
            (folder / name).hardlink_to(self.folder / name)
        (folder / _INDEX).write_bytes(_CHECKSUMS.dump_json(dict(self.sums)))

    def checksum(self, path: Path) -> Checksum:
        if path.name in self.sums and (self.folder / path.name).exists():
            return checksums.updated(path, self.folder / path.name, self.sums[path.name])
        return checksums.of(path)
