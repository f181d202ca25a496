"""Defines a snapshot's index, which says where its blocks are. It is JSON in a zstd frame, which has a checksum."""

import json
from collections.abc import Iterator
from typing import Annotated, NamedTuple

import zstandard
from pydantic import BaseModel, Field

from hullbox.bucket.objects import SAVED
from hullbox.domain.errors import UnusableSnapshotError

FORMAT_VERSION = 1
BLOCK_BYTES = 1024 * 1024


class Block(NamedTuple):
    """Locates one compressed block, as a range of bytes in a pack."""

    sha256: str
    """This is the digest of the block before it was compressed."""
    pack: Annotated[str, Field(pattern=r"^(saved|shared)/[0-9a-f-]+$")]
    start: int
    end: int


class IndexedFile(BaseModel):
    """Describes one file of a snapshot. Its blocks are keyed by their numbers, and those that are absent are zeros."""

    length: int
    mode: Annotated[int, Field(ge=0, le=0o777)]
    blocks: dict[int, Block] = {}


class Index(BaseModel):
    """Lists the files of a snapshot, or one shared file, and the packs that hold their blocks."""

    format_version: int = FORMAT_VERSION
    name: str
    """This is the key of its own pack without the suffix. For a snapshot it is the key of the index too."""
    files: dict[Annotated[str, Field(pattern=r"^[a-z]+(\.json)?$")], IndexedFile] = {}
    packs: dict[str, int] = {}
    """This has the size of each pack that the files need."""

    @property
    def snapshot_id(self) -> str:
        return _without_prefix(self.name)

    @property
    def needed_ids(self) -> tuple[str, ...]:
        """Return the ids of the snapshots whose packs this one needs."""
        return tuple(_without_prefix(pack) for pack in self.packs if pack.startswith(SAVED))

    @property
    def unshared_bytes(self) -> int:
        """Return the most space that the files take on a disk which has the shared files already."""
        return sum(BLOCK_BYTES for block in self.all_blocks() if block.pack.startswith(SAVED))

    def all_blocks(self) -> Iterator[Block]:
        for file in self.files.values():
            yield from file.blocks.values()

    def encode(self) -> bytes:
        return zstandard.ZstdCompressor(write_checksum=True).compress(self.model_dump_json().encode())

    @classmethod
    def decode(cls, encoded: bytes) -> "Index":
        """Parse what `encode` made, or raise `UnusableSnapshotError`."""
        try:
            fields = json.loads(zstandard.decompress(encoded))
            version = fields["format_version"]
            if version > FORMAT_VERSION:
                raise UnusableSnapshotError(f"its index in the bucket has the format {version}, from a newer Hullbox")
            return cls.model_validate(fields)
        except (zstandard.ZstdError, ValueError, LookupError, TypeError):
            raise UnusableSnapshotError("its index in the bucket is damaged") from None


def _without_prefix(name: str) -> str:
    return name.partition("/")[2]
