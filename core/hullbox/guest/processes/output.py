"""Buffers a process's recent output in numbered chunks, for the readers that follow it. It has no I/O and no locks.

The process is paced by its slowest reader, so that none misses anything. But a reader that has stalled
while another waits is left behind, and learns of it when it next reads.
"""

import struct
from collections import deque

CAPACITY_BYTES = 256 * 1024
STALL_SECONDS = 5.0
# This is counted for each chunk, so that a flood of single bytes is bounded too.
_CHUNK_OVERHEAD_BYTES = 64
# A chunk starts with its channel, the number of bytes that it repeats, and the number that are incomplete at its end.
_CHUNK_HEADER = struct.Struct("BBB")


class FellBehindError(Exception):
    """The chunk that a reader needs next has been dropped."""


class Reader:
    """Records which chunk one reader gets next, and when it last read."""

    def __init__(self, position: int, now: float) -> None:
        self.position = position
        self.last_read_at = now


class OutputLog:
    """Holds the latest chunks of one process's output, and decides when old ones may be dropped.

    No chunk is dropped before the time `awaits_reader_until`, unless a reader has attached by then.
    """

    def __init__(self, capacity_bytes: int = CAPACITY_BYTES, awaits_reader_until: float = 0) -> None:
        self._capacity_bytes = capacity_bytes
        self._awaits_reader_until = awaits_reader_until
        self._chunks: deque[bytes] = deque()
        self._readers: set[Reader] = set()
        self.size_bytes = 0
        self.end = 0
        """This is the number that the next chunk gets."""

    @property
    def _start(self) -> int:
        return self.end - len(self._chunks)

    def append(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self.size_bytes += len(chunk) + _CHUNK_OVERHEAD_BYTES
        self.end += 1

    def make_room(self, now: float) -> bool:
        """Drop old chunks until the rest fit. Return False if a reader needs them, so that the process must wait."""
        while self.size_bytes > self._capacity_bytes:
            if not self._may_drop_oldest(now):
                return False
            self.size_bytes -= len(self._chunks.popleft()) + _CHUNK_OVERHEAD_BYTES
        return True

    def attach(self, position: int | None, now: float) -> Reader:
        """Add a reader that starts at the chunk with that number, or with None at the next chunk."""
        reader = Reader(self.end if position is None else min(position, self.end), now)
        self._readers.add(reader)
        self._awaits_reader_until = 0
        return reader

    def detach(self, reader: Reader) -> None:
        self._readers.discard(reader)

    def clear_unless_attached(self) -> None:
        """Drop every chunk, unless a reader is attached."""
        if not self._readers:
            self._chunks.clear()
            self.size_bytes = 0

    def skip_dropped(self, reader: Reader) -> None:
        """Move a reader past the chunks that have been dropped."""
        reader.position = max(reader.position, self._start)

    def read(self, reader: Reader, now: float) -> bytes | None:
        """Return the reader's next chunk, or None if it has had them all."""
        if reader.position < self._start:
            raise FellBehindError
        reader.last_read_at = now
        if reader.position == self.end:
            return None
        chunk = self._chunks[reader.position - self._start]
        reader.position += 1
        return chunk

    def _may_drop_oldest(self, now: float) -> bool:
        if now < self._awaits_reader_until:
            return False
        slowest_readers = [reader for reader in self._readers if reader.position == self._start]
        if not slowest_readers:
            return True
        is_another_waiting = any(reader.position >= self.end for reader in self._readers)
        return is_another_waiting and all(now - reader.last_read_at >= STALL_SECONDS for reader in slowest_readers)


def make_chunk(channel: int, incomplete: bytes, data: bytes) -> tuple[bytes, bytes]:
    """Return a chunk for new data, and the `incomplete` character to pass along with the channel's next data.

    A chunk repeats the start of a character that the one before it left incomplete, so a reader of text can begin at
    any chunk. Empty data stands for the channel's end, at which such a start is given up as text too.
    """
    joined = incomplete + data
    still_incomplete = split_utf8(joined[-3:])[1] if data else b""
    return _CHUNK_HEADER.pack(channel, len(incomplete), len(still_incomplete)) + joined, still_incomplete


def read_chunk(chunk: bytes, *, exact: bool) -> tuple[int, bytes]:
    """Return a chunk's channel and its data: `exact`ly as it was written, or else cut between UTF-8 characters."""
    channel, repeated_bytes, incomplete_bytes = _CHUNK_HEADER.unpack_from(chunk)
    if exact:
        return channel, chunk[_CHUNK_HEADER.size + repeated_bytes :]
    return channel, chunk[_CHUNK_HEADER.size : len(chunk) - incomplete_bytes]


def split_utf8(data: bytes) -> tuple[bytes, bytes]:
    """Split the bytes into what can be sent now, and the start of a character that is not complete yet."""
    for bytes_from_end, byte in enumerate(reversed(data[-3:]), 1):
        is_continuation_byte = byte & 0xC0 == 0x80
        if is_continuation_byte:
            continue
        if _character_length(byte) > bytes_from_end:
            return data[:-bytes_from_end], data[-bytes_from_end:]
        break
    return data, b""


def _character_length(first_byte: int) -> int:
    """Return the length of the UTF-8 character that starts with this byte. An invalid byte stands alone."""
    if 0xC2 <= first_byte < 0xE0:
        return 2
    if 0xE0 <= first_byte < 0xF0:
        return 3
    if 0xF0 <= first_byte < 0xF5:
        return 4
    return 1
