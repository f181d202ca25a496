"""Keeps earlier versions of a VM's files with their checksums, so that a save need read only what has changed since.

A VM's directory has hard links to the files that the VM started from. Without them, a save reads everything.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from hullbox.host import checksums
from hullbox.host.checksums import Checksum

DIRECTORY = "baseline"
"""This is the name of the cache's directory, inside the directory of a VM or of a recovered disk."""
_INDEX = "checksums.json"
_CHECKSUMS_BY_NAME = TypeAdapter(dict[str, Checksum])


@dataclass(frozen=True)
class ChecksumCache:
    """Names a directory of files that no longer change, and gives the checksum of each by its file name."""

    directory: Path = Path()
    checksums: Mapping[str, Checksum] = field(default_factory=dict)

    @classmethod
    def load_from(cls, parent: Path) -> "ChecksumCache":
        """Read the cache that `link_into` left in a directory. If it is missing or damaged, return an empty one."""
        directory = parent / DIRECTORY
        try:
            return cls(directory, _CHECKSUMS_BY_NAME.validate_json((directory / _INDEX).read_bytes()))
        except (OSError, ValueError):
            return cls()

    def link_into(self, parent: Path) -> None:
        """Keep hard links to the files in a directory. The index comes last, so a crash leaves no half of a cache."""
        directory = parent / DIRECTORY
        directory.mkdir()
        for name in self.checksums:
            (directory / name).hardlink_to(self.directory / name)
        (directory / _INDEX).write_bytes(_CHECKSUMS_BY_NAME.dump_json(dict(self.checksums)))


def compute_checksum(path: Path, *caches: ChecksumCache) -> Checksum:
    """Return a file's checksum, with the help of the first cache that still has a file of that name."""
    for cache in caches:
        if path.name in cache.checksums:
            with suppress(FileNotFoundError):
                return checksums.updated(path, cache.directory / path.name, cache.checksums[path.name])
    return checksums.of(path)
