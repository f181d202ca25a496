"""Earlier versions of a VM's files, with their checksums, so that a save need read only what changed since.

It is a cache: without it, a save reads everything. A cell keeps links to the files that its VM started from.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from hullbox.host import checksums
from hullbox.host.checksums import Checksum

FOLDER = "baseline"
_INDEX = "checksums.json"
_CHECKSUMS = TypeAdapter(dict[str, Checksum])


@dataclass(frozen=True)
class ChecksumCache:
    folder: Path = Path()
    sums: Mapping[str, Checksum] = field(default_factory=dict)
    """By the name of a file in the folder."""

    @classmethod
    def kept_in(cls, parent: Path) -> "ChecksumCache":
        try:
            return cls(parent / FOLDER, _CHECKSUMS.validate_json((parent / FOLDER / _INDEX).read_bytes()))
        except (OSError, ValueError):
            return cls()

    def keep_in(self, parent: Path) -> None:
        """The index comes last, so a crash leaves none."""
        folder = parent / FOLDER
        folder.mkdir()
        for name in self.sums:
            (folder / name).hardlink_to(self.folder / name)
        (folder / _INDEX).write_bytes(_CHECKSUMS.dump_json(dict(self.sums)))


def checksum(path: Path, *baselines: ChecksumCache) -> Checksum:
    """From the first baseline that still has the file."""
    for baseline in baselines:
        if path.name in baseline.sums:
            with suppress(FileNotFoundError):
                return checksums.updated(path, baseline.folder / path.name, baseline.sums[path.name])
    return checksums.of(path)
