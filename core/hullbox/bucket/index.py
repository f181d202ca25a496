"""What says where a saved VM's blocks are. It is stored as JSON in a zstd frame, which has a checksum."""

import json
from typing import Annotated, NamedTuple

import zstandard
from pydantic import BaseModel, Field

from hullbox.bucket.objects import SAVED
from hullbox.domain.errors import UnusableSnapshotError

FORMAT_VERSION = 1
BLOCK_BYTES = 1024 * 1024


class Block(NamedTuple):
    sha256: str
    """Before it was compressed."""
    pack: Annotated[str, Field(pattern=r"^(saved|shared)/[0-9a-f-]+$")]
    start: int
    end: int


class File(BaseModel):
    length: int
    mode: Annotated[int, Field(ge=0, le=0o777)]
    blocks: dict[int, Block] = {}
    """By number."""


class Index(BaseModel):
    format_version: int = FORMAT_VERSION
    name: str
    """Its own key, and that of its own pack, without the suffix."""
    files: dict[Annotated[str, Field(pattern=r"^[a-z]+(\.json)?$")], File] = {}
    packs: dict[str, int] = {}
    """The size of each that it needs."""

    @property
    def needed_ids(self) -> tuple[str, ...]:
        """Of the saved VMs whose packs it needs."""
        return tuple(pack.partition("/")[2] for pack in self.packs if pack.startswith(SAVED))

    @property
    def unshared_bytes(self) -> int:
        """What it takes on a disk that has the shared files, at most."""
        return BLOCK_BYTES * sum(b.pack.startswith(SAVED) for file in self.files.values() for b in file.blocks.values())

    def encode(self) -> bytes:
        return zstandard.ZstdCompressor(write_checksum=True).compress(self.model_dump_json().encode())

    @classmethod
    def decode(cls, encoded: bytes) -> "Index":
        try:
            fields = json.loads(zstandard.decompress(encoded))
            if (version := fields["format_version"]) > FORMAT_VERSION:
                raise UnusableSnapshotError(f"its index in the bucket has the format {version}, from a newer Hullbox")
            return cls.model_validate(fields)
        except (zstandard.ZstdError, ValueError, LookupError, TypeError):
            raise UnusableSnapshotError("its index in the bucket is damaged") from None
