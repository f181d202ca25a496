"""Computes the SHA-256 of each block of files that no longer change, and reads as little as it can to do so."""

import errno
import hashlib
import math
import os
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from hullbox.bucket.index import BLOCK_BYTES
from hullbox.host import extents

BlockDigests = dict[int, str]
"""This maps the number of each block of a file to its SHA-256. A block of zeros has no entry."""

_MAX_CACHED_FILES = 256
_ZERO_BLOCK = bytes(BLOCK_BYTES)


class DigestCache:
    """Caches the block digests of the files that were used last. Any thread may use it.

    A file is known by its inode, so a hard link to one that has been read is not read again.
    """

    def __init__(self) -> None:
        self._cache: OrderedDict[tuple[int, ...], BlockDigests] = OrderedDict()
        self._lock = threading.Lock()

    def of(self, path: Path, ancestor: Path | None = None) -> BlockDigests:
        """Return the file's digests. Blocks that it shares with `ancestor`, an earlier version of it, are not read."""
        with path.open("rb", buffering=0) as file:
            descriptor = file.fileno()
            status = os.fstat(descriptor)
            with self._lock:
                digests = self._cache.get(_cache_key(status))
            if digests is None and ancestor:
                with suppress(FileNotFoundError):
                    digests = self._derive_from_ancestor(descriptor, ancestor)
            if digests is None:
                digests = _hash_blocks(descriptor, _blocks_with_data(descriptor))
            self._remember(status, digests)
            return digests

    def record(self, path: Path, digests: BlockDigests) -> None:
        """Cache digests that the caller knows already, so that the file need not be read."""
        self._remember(path.stat(), digests)

    def _derive_from_ancestor(self, descriptor: int, ancestor: Path) -> BlockDigests | None:
        """Hash only the blocks that differ from the ancestor's. Return None if the files cannot be compared."""
        with ancestor.open("rb", buffering=0) as ancestor_file:
            status = os.fstat(descriptor)
            ancestor_status = os.fstat(ancestor_file.fileno())
            has_grown = status.st_size > ancestor_status.st_size and ancestor_status.st_size % BLOCK_BYTES == 0
            is_comparable = has_grown or status.st_size == ancestor_status.st_size
            if status.st_dev != ancestor_status.st_dev or not is_comparable:
                return None
            changed_blocks: set[int] = set()
            for start, end in extents.differences(descriptor, ancestor_file.fileno()):
                end_block = math.ceil(min(end, status.st_size) / BLOCK_BYTES)
                changed_blocks.update(range(start // BLOCK_BYTES, end_block))
        unchanged = {number: digest for number, digest in self.of(ancestor).items() if number not in changed_blocks}
        return unchanged | _hash_blocks(descriptor, sorted(changed_blocks))

    def _remember(self, status: os.stat_result, digests: BlockDigests) -> None:
        key = _cache_key(status)
        with self._lock:
            self._cache[key] = digests
            self._cache.move_to_end(key)
            if len(self._cache) > _MAX_CACHED_FILES:
                self._cache.popitem(last=False)


def _cache_key(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size


def _hash_blocks(descriptor: int, numbers: Iterable[int]) -> BlockDigests:
    digests = {}
    for number in numbers:
        block = os.pread(descriptor, BLOCK_BYTES, number * BLOCK_BYTES)
        if not _ZERO_BLOCK.startswith(block):  # A file's last block may be short.
            digests[number] = hashlib.sha256(block).hexdigest()
    return digests


def _blocks_with_data(descriptor: int) -> Iterator[int]:
    """Yield the number of each block that is not wholly a hole."""
    number = 0
    while True:
        try:
            number = os.lseek(descriptor, number * BLOCK_BYTES, os.SEEK_DATA) // BLOCK_BYTES
        except OSError as error:
            if error.errno == errno.ENXIO:  # There is no more data.
                return
            raise
        yield number
        number += 1
