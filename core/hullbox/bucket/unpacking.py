"""Downloads files from the bucket, without the blocks that this host has already."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import zstandard

from hullbox.bucket.digests import BlockDigests
from hullbox.bucket.index import BLOCK_BYTES, Block, Index, IndexedFile
from hullbox.bucket.objects import INDEX, PACK, SAVED, Bucket
from hullbox.domain.errors import UnusableSnapshotError
from hullbox.host import linux

_MAX_REQUEST_BYTES = 8 * 1024 * 1024
_REQUESTS_AT_ONCE = 4
_PAGE_BYTES = 4096
_ZERO_PAGE = bytes(_PAGE_BYTES)

_Batch = dict[int, Block]
"""This has blocks, by their numbers, that follow each other in one pack and so can be fetched in one request."""


def index_of(bucket: Bucket, snapshot_id: str) -> Index:
    """Download a snapshot's index, or raise `UnusableSnapshotError`."""
    try:
        return Index.decode(bucket.get(f"{SAVED}/{snapshot_id}{INDEX}"))
    except FileNotFoundError:
        raise UnusableSnapshotError("it is missing from the bucket") from None


def unpack(bucket: Bucket, file: IndexedFile, path: Path, seeds: Mapping[Path, BlockDigests]) -> None:
    """Create the file at `path` as a sparse file.

    `seeds` are local files with their digests. A block that one of them has in the same place is copied from there, as
    a reflink where that is possible. The others are downloaded and checked.
    """
    missing_blocks = dict(file.blocks)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, file.mode), "wb", buffering=0) as target:
        target.truncate(file.length)
        for seed_path, seed_digests in seeds.items():
            with suppress(FileNotFoundError), seed_path.open("rb", buffering=0) as seed:
                _copy_from_seed(seed.fileno(), seed_digests, target.fileno(), file.length, missing_blocks)
        download = partial(_download_batch, bucket, target.fileno(), path.name)
        pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE)
        try:
            list(pool.map(download, _batches(missing_blocks)))  # Taking the results raises the first failure.
        finally:
            pool.shutdown(cancel_futures=True)


def _copy_from_seed(
    seed_fd: int, seed_digests: BlockDigests, target_fd: int, file_length: int, missing_blocks: dict[int, Block]
) -> None:
    """Copy the missing blocks that the seed has, and remove them from `missing_blocks`."""
    available = sorted(number for number, block in missing_blocks.items() if seed_digests.get(number) == block.sha256)
    for numbers in _consecutive_ranges(available):
        if _copy_range(seed_fd, target_fd, numbers.start * BLOCK_BYTES, min(numbers.stop * BLOCK_BYTES, file_length)):
            for number in numbers:
                del missing_blocks[number]


def _copy_range(source_fd: int, target_fd: int, start: int, end: int) -> bool:
    """Copy bytes to the same place in the target, and return whether the source had all of them."""
    position = start
    while position < end:
        copied_bytes = linux.copy_file_range(source_fd, target_fd, position, end - position)
        if copied_bytes == 0:
            return False
        position += copied_bytes
    return True


def _batches(blocks: Mapping[int, Block]) -> Iterator[_Batch]:
    batch: _Batch = {}
    batch_start = 0
    next_place = None
    for number, block in sorted(blocks.items(), key=lambda item: (item[1].pack, item[1].start)):
        is_adjacent = (block.pack, block.start) == next_place
        if not is_adjacent or block.end - batch_start > _MAX_REQUEST_BYTES:
            if batch:
                yield batch
            batch = {}
            batch_start = block.start
        batch[number] = block
        next_place = (block.pack, block.end)
    if batch:
        yield batch


def _download_batch(bucket: Bucket, target_fd: int, file_name: str, batch: _Batch) -> None:
    blocks = list(batch.values())
    batch_start = blocks[0].start
    try:
        frames = bucket.get_range(blocks[0].pack + PACK, batch_start, blocks[-1].end)
    except FileNotFoundError:
        raise UnusableSnapshotError(f"a part of its {file_name} file is missing from the bucket") from None
    for number, block in batch.items():
        frame = frames[block.start - batch_start : block.end - batch_start]
        data = b""
        with suppress(zstandard.ZstdError):  # A damaged frame fails the check below.
            data = zstandard.ZstdDecompressor().stream_reader(frame).read(BLOCK_BYTES)
        if hashlib.sha256(data).hexdigest() != block.sha256:
            raise UnusableSnapshotError(f"its {file_name} file in the bucket does not match its checksum")
        _write_sparsely(target_fd, data, number * BLOCK_BYTES)


def _write_sparsely(target_fd: int, data: bytes, offset: int) -> None:
    """Write the data at the offset, and leave its pages of zeros as holes."""
    pages_with_data = [
        start // _PAGE_BYTES
        for start in range(0, len(data), _PAGE_BYTES)
        if not _ZERO_PAGE.startswith(data[start : start + _PAGE_BYTES])
    ]
    for pages in _consecutive_ranges(pages_with_data):
        position = pages.start * _PAGE_BYTES
        end = min(pages.stop * _PAGE_BYTES, len(data))
        while position < end:
            position += os.pwrite(target_fd, data[position:end], offset + position)


def _consecutive_ranges(sorted_numbers: Iterable[int]) -> list[range]:
    """Group numbers into ranges, so that 1, 2, 5 become range(1, 3) and range(5, 6)."""
    ranges: list[range] = []
    for number in sorted_numbers:
        if ranges and ranges[-1].stop == number:
            ranges[-1] = range(ranges[-1].start, number + 1)
        else:
            ranges.append(range(number, number + 1))
    return ranges
