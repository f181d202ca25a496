"""Gets files from the bucket. Everything blocks."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import zstandard

from hullbox.bucket.digests import Sums
from hullbox.bucket.index import BLOCK_BYTES, Block, File, Index
from hullbox.bucket.objects import INDEX, PACK, SAVED, Bucket
from hullbox.domain.errors import UnusableSnapshotError

_REQUEST_BYTES, _REQUESTS_AT_ONCE = 8 * 1024 * 1024, 4
_PAGE_BYTES = 4096
_ZERO_PAGE = bytes(_PAGE_BYTES)
Run = list[tuple[int, Block]]


def index_of(bucket: Bucket, saved_id: str) -> Index:
    try:
        return Index.decode(bucket.get(f"{SAVED}/{saved_id}{INDEX}"))
    except FileNotFoundError:
        raise UnusableSnapshotError("it is missing from the bucket") from None


def unpack(bucket: Bucket, file: File, path: Path, seeds: Mapping[Path, Sums]) -> None:
    """A block that one of the seeds has is taken from there, as a reflink where that can be."""
    missing = dict(file.blocks)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, file.mode), "wb", 0) as target:
        target.truncate(file.length)
        for seed, sums in seeds.items():
            with suppress(FileNotFoundError), seed.open("rb", 0) as source:
                _take_from(source.fileno(), sums, target.fileno(), file.length, missing)
        pool = ThreadPoolExecutor(_REQUESTS_AT_ONCE)
        try:
            list(pool.map(partial(_fetch, bucket, target.fileno(), path.name), _runs(missing)))
        finally:
            pool.shutdown(cancel_futures=True)


def _take_from(source: int, sums: Sums, target: int, length: int, missing: dict[int, Block]) -> None:
    marks = bytes(n in missing and sums.get(n) == missing[n].sha256 for n in range(max(missing, default=-1) + 1))
    for run in re.finditer(b"\x01+", marks):
        position, end = run.start() * BLOCK_BYTES, min(run.end() * BLOCK_BYTES, length)
        while position < end and (copied := os.copy_file_range(source, target, end - position, position, position)):
            position += copied
        if position >= end:
            for number in range(*run.span()):
                del missing[number]


def _runs(blocks: Mapping[int, Block]) -> Iterator[Run]:
    """Those that follow each other in a pack are fetched together."""
    run: Run = []
    for number, block in sorted(blocks.items(), key=lambda pair: (pair[1].pack, pair[1].start)):
        if run and (
            (run[-1][1].pack, run[-1][1].end) != (block.pack, block.start)
            or block.end - run[0][1].start > _REQUEST_BYTES
        ):
            yield run
            run = []
        run.append((number, block))
    if run:
        yield run


def _fetch(bucket: Bucket, target: int, name: str, run: Run) -> None:
    first = run[0][1]
    try:
        frames = bucket.get_range(first.pack + PACK, first.start, run[-1][1].end)
    except FileNotFoundError:
        raise UnusableSnapshotError(f"a part of its {name} file is missing from the bucket") from None
    for number, block in run:
        data = b""
        with suppress(zstandard.ZstdError):
            frame = frames[block.start - first.start : block.end - first.start]
            data = zstandard.ZstdDecompressor().stream_reader(frame).read(BLOCK_BYTES)
        if hashlib.sha256(data).hexdigest() != block.sha256:
            raise UnusableSnapshotError(f"its {name} file in the bucket does not match its checksum")
        marks = bytes(not _ZERO_PAGE.startswith(data[at : at + _PAGE_BYTES]) for at in range(0, len(data), _PAGE_BYTES))
        for pages in re.finditer(b"\x01+", marks):
            position, rest = pages.start() * _PAGE_BYTES, data[pages.start() * _PAGE_BYTES : pages.end() * _PAGE_BYTES]
            while rest:
                written = os.pwrite(target, rest, number * BLOCK_BYTES + position)
                position, rest = position + written, rest[written:]
