"""The SHA-256 of each block of files that no longer change. Everything blocks."""

import errno
import hashlib
import os
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hullbox.bucket.index import BLOCK_BYTES
from hullbox.host import extents

Sums = dict[int, str]
"""By the block's number. One of zeros has none."""
_REMEMBERED_FILES = 256
_ZEROS = bytes(BLOCK_BYTES)


class Digests:
    """A file is known by its inode, so a hard link to one that has been read is not read again."""

    def __init__(self) -> None:
        self._known: OrderedDict[tuple[int, ...], Sums] = OrderedDict()
        self._turn = threading.Lock()

    def of(self, path: Path, ancestor: Path | None = None) -> Sums:
        """Blocks that it shares with the ancestor are not read."""
        with path.open("rb", 0) as file:
            with self._turn:
                sums = self._known.get(_identity(status := os.fstat(file.fileno())))
            if sums is None and ancestor:
                with suppress(FileNotFoundError):
                    sums = self._updated(file.fileno(), ancestor)
            if sums is None:
                sums = _read(file.fileno(), _with_data(file.fileno()))
            self._remember(status, sums)
            return sums

    def note(self, path: Path, sums: Sums) -> None:
        self._remember(path.stat(), sums)

    def _updated(self, file: int, ancestor: Path) -> Sums | None:
        with ancestor.open("rb", 0) as older:
            status, older_status = os.fstat(file), os.fstat(older.fileno())
            if (status.st_dev, status.st_size) != (older_status.st_dev, older_status.st_size):
                return None
            changed = {
                number
                for start, end in extents.differences(file, older.fileno())
                for number in range(start // BLOCK_BYTES, -(-min(end, status.st_size) // BLOCK_BYTES))
            }
        kept = {number: digest for number, digest in self.of(ancestor).items() if number not in changed}
        return kept | _read(file, iter(sorted(changed)))

    def _remember(self, status: os.stat_result, sums: Sums) -> None:
        with self._turn:
            self._known[_identity(status)] = sums
            self._known.move_to_end(_identity(status))
            if len(self._known) > _REMEMBERED_FILES:
                self._known.popitem(last=False)


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size


def _read(file: int, numbers: Iterator[int]) -> Sums:
    blocks = ((number, os.pread(file, BLOCK_BYTES, number * BLOCK_BYTES)) for number in numbers)
    return {number: hashlib.sha256(block).hexdigest() for number, block in blocks if not _ZEROS.startswith(block)}


def _with_data(file: int) -> Iterator[int]:
    number = 0
    while True:
        try:
            number = os.lseek(file, number * BLOCK_BYTES, os.SEEK_DATA) // BLOCK_BYTES
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            raise
        yield number
        number += 1
