"""Reads and compares the raw blocks of two disk files. All methods block."""

import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from hullbox.guest.changes import wire
from hullbox.guest.changes.wire import BLOCK_BYTES
from hullbox.host import extents

_BLOCKS_PER_READ = 256


class DiskFiles:
    """Gives access to the files of an old and a new disk, which no longer change. Past its end, a disk has zeros.

    Blocks that the files share through a reflink are known to be equal, and are never read.
    """

    def __init__(self, old: BinaryIO, new: BinaryIO) -> None:
        self._files = {wire.OLD: old, wire.NEW: new}
        self._unshared = [
            (start // BLOCK_BYTES, -(-end // BLOCK_BYTES))
            for start, end in extents.differences(old.fileno(), new.fileno())
        ]
        self.blocks_read = 0

    def read(self, disk: int, first: int, count: int) -> bytes:
        self.blocks_read += count
        data = os.pread(self._files[disk].fileno(), count * BLOCK_BYTES, first * BLOCK_BYTES)
        return data.ljust(count * BLOCK_BYTES, b"\0")

    def compare(self, ranges: Iterable[tuple[int, int, int]]) -> list[int]:
        """Answer the message `compare` of `hullbox.guest.changes.wire`."""
        positions = []
        range_start = 0
        for old_first, new_first, count in ranges:
            candidates = self._unshared_among(old_first, count) if old_first == new_first else [(0, count)]
            for start, end in candidates:
                differing = self._differing(old_first + start, new_first + start, end - start)
                positions += [range_start + start + offset for offset in differing]
            range_start += count
        return sorted(set(positions))

    def _unshared_among(self, first: int, count: int) -> list[tuple[int, int]]:
        """Return the runs of these blocks that the files do not share, counted from `first`."""
        runs = []
        for index in range(bisect_right(self._unshared, first, key=lambda run: run[1]), len(self._unshared)):
            start, end = self._unshared[index]
            if start >= first + count:
                break
            runs.append((max(start - first, 0), min(end - first, count)))
        return runs

    def _differing(self, old_first: int, new_first: int, count: int) -> Iterator[int]:
        for start in range(0, count, _BLOCKS_PER_READ):
            length = min(_BLOCKS_PER_READ, count - start)
            old = self.read(wire.OLD, old_first + start, length)
            new = self.read(wire.NEW, new_first + start, length)
            if old != new:
                for index in range(length):
                    block = slice(index * BLOCK_BYTES, (index + 1) * BLOCK_BYTES)
                    if old[block] != new[block]:
                        yield start + index
