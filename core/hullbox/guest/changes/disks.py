"""Fetches the blocks of the two disks from the host, and asks it which of them differ."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator

from hullbox.guest.changes import wire
from hullbox.guest.changes.wire import BLOCK_BYTES
from hullbox.guest.connection import Connection
from hullbox.guest.protocol import Code, RefusedError

_MAX_CACHED_BLOCKS = 8192

BlockPairs = tuple[int, int, int]
"""This pairs blocks up. It has the first block on the old disk, the first on the new disk, and their number."""


class UnreadableError(RefusedError):
    """The filesystem is damaged, or uses a feature that this program cannot read."""

    def __init__(self, cause: str) -> None:
        super().__init__(Code.FAILED, f"The sandbox's filesystem cannot be compared: {cause}")


class Disk:
    """Reads one disk. Once it is told of the journal's blocks, it shows them in place of those that they replace."""

    def __init__(self, host: Connection, side: int) -> None:
        self._host = host
        self._side = side
        self._cache: dict[int, bytes] = {}
        self._journaled: dict[int, tuple[int, bytes]] = {}
        self._journaled_in_order: list[int] = []

    def use_journal(self, journaled: dict[int, tuple[int, bytes]]) -> None:
        """Take the result of `journal.committed_blocks`."""
        self._journaled = journaled
        self._journaled_in_order = sorted(journaled)

    def block(self, number: int, read_ahead: int = 1) -> bytes:
        """Return one block. If it has to be fetched, that many blocks from it on are cached."""
        location, first_bytes = self._journaled.get(number, (number, b""))
        if location not in self._cache:
            if len(self._cache) > _MAX_CACHED_BLOCKS:
                self._cache.clear()
            count = read_ahead if location == number else 1
            data = self._fetch(location, count)
            for index in range(count):
                self._cache[location + index] = data[index * BLOCK_BYTES : (index + 1) * BLOCK_BYTES]
        return first_bytes + self._cache[location][len(first_bytes) :]

    def blocks(self, first: int, count: int) -> Iterator[bytes]:
        """Yield a run of blocks in large pieces."""
        if count == 1:
            yield self.block(first)
            return
        for start in range(first, first + count, wire.MAX_READ_BLOCKS):
            length = min(wire.MAX_READ_BLOCKS, first + count - start)
            data = bytearray(self._fetch(start, length))
            for number in self.journaled_among(start, length):
                offset = (number - start) * BLOCK_BYTES
                data[offset : offset + BLOCK_BYTES] = self.block(number)
            yield bytes(data)

    def journaled_among(self, first: int, count: int) -> list[int]:
        """List the blocks of a run whose latest version is in the journal."""
        numbers = self._journaled_in_order
        return numbers[bisect_left(numbers, first) : bisect_left(numbers, first + count)]

    def location_of(self, number: int) -> int:
        """Return where on the disk the latest version of a block is."""
        return self._journaled[number][0] if number in self._journaled else number

    def _fetch(self, first: int, count: int) -> bytes:
        self._host.send({"op": "read", "disk": self._side, "block": first, "count": count})
        return self._host.receive_data()


class DiskPair:
    """Holds the old disk and the new one, and compares their blocks without fetching them."""

    def __init__(self, host: Connection) -> None:
        self._host = host
        self.old = Disk(host, wire.OLD)
        self.new = Disk(host, wire.NEW)

    def differences(self, runs: Iterable[BlockPairs], step: int = wire.MAX_COMPARED_BLOCKS) -> Iterator[int]:
        """Number the pairs of blocks in these runs from 0, and yield the number of each pair that differs.

        The host is asked about `step` pairs at a time, and only when the caller wants more.
        """
        batch: list[BlockPairs] = []
        batch_start = 0
        position = 0
        for run in runs:
            for old_block, new_block, count in self._locate(run, step):
                if len(batch) == wire.MAX_COMPARED_RANGES or position + count - batch_start > step:
                    yield from self._compare(batch, batch_start)
                    batch = []
                    batch_start = position
                batch.append((old_block, new_block, count))
                position += count
        if batch:
            yield from self._compare(batch, batch_start)

    def _locate(self, run: BlockPairs, step: int) -> Iterator[BlockPairs]:
        """Split a run into runs of at most `step` pairs, which say where the latest version of each block is."""
        old_first, new_first, count = run
        journaled = {number - old_first for number in self.old.journaled_among(old_first, count)}
        journaled |= {number - new_first for number in self.new.journaled_among(new_first, count)}
        position = 0
        for stop in (*sorted(journaled), count):
            for start in range(position, stop, step):
                yield old_first + start, new_first + start, min(step, stop - start)
            if stop < count:
                yield self.old.location_of(old_first + stop), self.new.location_of(new_first + stop), 1
            position = stop + 1

    def _compare(self, batch: list[BlockPairs], batch_start: int) -> list[int]:
        self._host.send({"op": "compare", "ranges": batch})
        return [batch_start + position for (position,) in wire.POSITION.iter_unpack(self._host.receive_data())]
