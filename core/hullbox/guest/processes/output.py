"""A process's recent output, in numbered chunks, and the readers that follow it. Free of I/O and locks.

The process is paced by its slowest reader, so that none misses anything. But a reader that has stalled
while another waits is left behind, and learns of it when it next reads.
"""

from collections import deque

CAPACITY_BYTES = 256 * 1024
STALL_SECONDS = 5.0
# Counted for each chunk, so that a flood of single bytes is bounded too.
_CHUNK_OVERHEAD_BYTES = 64


class FellBehindError(Exception):
    """The next chunk of a reader has been dropped."""


class Reader:
    def __init__(self, position: int, now: float) -> None:
        self.position = position
        self.last_read = now


class OutputLog:
    def __init__(self, capacity_bytes: int = CAPACITY_BYTES, awaits_reader_until: float = 0) -> None:
        self._capacity_bytes = capacity_bytes
        self._awaits_reader_until = awaits_reader_until
        self._chunks: deque[bytes] = deque()
        self._readers: set[Reader] = set()
        self.size = 0
        self.end = 0
        """The number that the next chunk gets."""

    @property
    def _start(self) -> int:
        return self.end - len(self._chunks)

    def append(self, chunk: bytes) -> None:
        self._chunks.append(chunk)
        self.size += len(chunk) + _CHUNK_OVERHEAD_BYTES
        self.end += 1

    def make_room(self, now: float) -> bool:
        """Drop old chunks. False means that a reader needs them, and the process must wait."""
        while self.size > self._capacity_bytes:
            if now < self._awaits_reader_until:
                return False
            holding = [reader for reader in self._readers if reader.position == self._start]
            if holding:
                starved = any(reader.position >= self.end for reader in self._readers)
                if not starved or any(now - reader.last_read < STALL_SECONDS for reader in holding):
                    return False
            self.size -= len(self._chunks.popleft()) + _CHUNK_OVERHEAD_BYTES
        return True

    def attach(self, position: int | None, now: float) -> Reader:
        """Follow from the chunk with that number, or from now on."""
        reader = Reader(self.end if position is None else min(position, self.end), now)
        self._readers.add(reader)
        self._awaits_reader_until = 0
        return reader

    def detach(self, reader: Reader) -> None:
        self._readers.discard(reader)

    def drop(self) -> None:
        if not self._readers:
            self._chunks.clear()
            self.size = 0

    def catch_up(self, reader: Reader) -> None:
        """Pass over what has been dropped."""
        reader.position = max(reader.position, self._start)

    def read(self, reader: Reader, now: float) -> bytes | None:
        """The reader's next chunk, or None if it has had them all."""
        if reader.position < self._start:
            raise FellBehindError
        reader.last_read = now
        if reader.position == self.end:
            return None
        reader.position += 1
        return self._chunks[reader.position - 1 - self._start]


def split_utf8(data: bytes) -> tuple[bytes, bytes]:
    """Part the bytes into what can be sent now, and the start of a character that is not complete yet."""
    for back, byte in enumerate(reversed(data[-3:]), 1):
        if byte & 0xC0 != 0x80:
            length = 2 if 0xC2 <= byte < 0xE0 else 3 if 0xE0 <= byte < 0xF0 else 4 if 0xF0 <= byte < 0xF5 else 1
            return (data[:-back], data[-back:]) if length > back else (data, b"")
    return data, b""
