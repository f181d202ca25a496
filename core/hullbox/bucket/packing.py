"""Uploads files to the bucket, without the blocks that it has already."""

import hashlib
import json
import os
import secrets
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import zstandard

from hullbox.bucket.digests import BlockDigests, DigestCache
from hullbox.bucket.index import BLOCK_BYTES, Block, Index, IndexedFile
from hullbox.bucket.objects import INDEX, PACK, SAVED, SHARED, Bucket
from hullbox.domain.errors import UnusableSnapshotError

# A pack is kept whole while anything needs it. So a new snapshot refers to an earlier one's pack only if it uses at
# least this share of it, and otherwise uploads those blocks again.
_MIN_USED_SHARE = 0.25


class Packer:
    """Uploads snapshots, and the shared files that they have in common. Any thread may use it."""

    def __init__(self, bucket: Bucket, digests: DigestCache) -> None:
        self._bucket = bucket
        self._digests = digests
        self._shared_indexes: dict[str, Index] = {}
        self._sharing_lock = threading.Lock()

    def pack(
        self,
        snapshot_id: str,
        paths: Collection[Path],
        *,
        parent: Index | None,
        built: Collection[Path],
        ancestors: Path | None = None,
    ) -> Index:
        """Upload the files as a snapshot, and return its index.

        Blocks are not sent again if `parent` has them, or one of the `built` files, which are those that Hullbox builds
        itself. `ancestors` is a directory with earlier versions of the files, which only saves reading.
        """
        digests_by_path = {path: self._digests.of(path, ancestors / path.name if ancestors else None) for path in paths}
        stored_indexes = [parent] if parent else []
        for path, digests in digests_by_path.items():
            if built_file := self._most_similar(built, path.name, digests):
                stored_indexes.append(self.share(built_file))
        index = self._upload_pack(f"{SAVED}/{snapshot_id}", digests_by_path, stored_indexes)
        self._bucket.put(index.name + INDEX, index.encode())
        return index

    def share(self, path: Path) -> Index:
        """Return the index of a file that Hullbox has built. The first worker to need it uploads it, for good."""
        digests = self._digests.of(path)
        content_hash = hashlib.sha256(json.dumps([path.name, sorted(digests.items())]).encode()).hexdigest()
        key = f"{SHARED}/{content_hash}"
        with self._sharing_lock:
            if key not in self._shared_indexes:
                self._shared_indexes[key] = self._download_index(key) or self._upload_shared_file(key, path, digests)
            return self._shared_indexes[key]

    def _download_index(self, key: str) -> Index | None:
        try:
            return Index.decode(self._bucket.get(key + INDEX))
        except (FileNotFoundError, UnusableSnapshotError):
            return None

    def _upload_shared_file(self, key: str, path: Path, digests: BlockDigests) -> Index:
        # Two workers may do this at once, so each gives its pack a name of its own.
        index = self._upload_pack(f"{key}-{secrets.token_hex(4)}", {path: digests}, stored_indexes=[])
        self._bucket.put(key + INDEX, index.encode())
        return index

    def _most_similar(self, candidates: Collection[Path], file_name: str, digests: BlockDigests) -> Path | None:
        """Return the candidate of that name which has the most of these blocks, if any has one."""
        best_candidate = None
        most_common_blocks = 0
        for candidate in candidates:
            if candidate.name == file_name:
                common_blocks = len(self._digests.of(candidate).items() & digests.items())
                if common_blocks > most_common_blocks:
                    best_candidate = candidate
                    most_common_blocks = common_blocks
        return best_candidate

    def _upload_pack(
        self, name: str, digests_by_path: Mapping[Path, BlockDigests], stored_indexes: list[Index]
    ) -> Index:
        """Upload the blocks that cannot be taken from the stored indexes, and return an index of all the blocks."""
        index = _index_stored_blocks(name, digests_by_path, stored_indexes)
        _drop_little_used_packs(index, stored_indexes)
        has_new_blocks = any(
            len(digests) > len(index.files[path.name].blocks) for path, digests in digests_by_path.items()
        )
        if not has_new_blocks:
            return index

        # The S3 client would report a failure to read a file as a failure of S3, so that error goes around it.
        read_errors: list[OSError] = []

        def frames() -> Iterator[bytes]:
            try:
                yield from _compress_new_blocks(index, digests_by_path)
            except OSError as error:
                read_errors.append(error)

        try:
            self._bucket.put(name + PACK, frames())
        finally:
            if read_errors:
                raise read_errors[0]
        return index


def _index_stored_blocks(name: str, digests_by_path: Mapping[Path, BlockDigests], stored_indexes: list[Index]) -> Index:
    """Begin an index with the blocks that a stored index has in the same place of a file with the same name."""
    index = Index(name=name)
    for path, digests in digests_by_path.items():
        status = path.stat()
        file = IndexedFile(length=status.st_size, mode=status.st_mode & 0o777)
        for stored_index in stored_indexes:
            if path.name in stored_index.files:
                for number, block in stored_index.files[path.name].blocks.items():
                    if digests.get(number) == block.sha256:
                        file.blocks[number] = block
        index.files[path.name] = file
    return index


def _drop_little_used_packs(index: Index, stored_indexes: list[Index]) -> None:
    """Enter in the index the packs that are worth referring to, and remove its blocks that are in any other."""
    pack_sizes: dict[str, int] = {}
    for stored_index in stored_indexes:
        pack_sizes |= stored_index.packs
    used_bytes: Counter[str] = Counter()
    for block in index.all_blocks():
        used_bytes[block.pack] += block.end - block.start
    for pack in used_bytes:
        if pack.startswith(SHARED) or used_bytes[pack] >= _MIN_USED_SHARE * pack_sizes[pack]:
            index.packs[pack] = pack_sizes[pack]
    for file in index.files.values():
        file.blocks = {number: block for number, block in file.blocks.items() if block.pack in index.packs}


def _compress_new_blocks(index: Index, digests_by_path: Mapping[Path, BlockDigests]) -> Iterator[bytes]:
    """Yield each block that the index lacks as a zstd frame, and enter it in the index as a part of its own pack."""
    compressor = zstandard.ZstdCompressor(level=1)
    pack_bytes = 0
    for path, digests in digests_by_path.items():
        blocks = index.files[path.name].blocks
        with path.open("rb", buffering=0) as file:
            for number in sorted(digests.keys() - blocks.keys()):
                frame = compressor.compress(os.pread(file.fileno(), BLOCK_BYTES, number * BLOCK_BYTES))
                blocks[number] = Block(digests[number], index.name, start=pack_bytes, end=pack_bytes + len(frame))
                pack_bytes += len(frame)
                index.packs[index.name] = pack_bytes
                yield frame
