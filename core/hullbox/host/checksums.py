"""Computes checksums of large files, in a form that can be updated by reading only what changed.

A checksum is the sum, modulo 2**128, of one number for each page of 4 KiB that is not all zeros. The number is
the start of the SHA-256 of the page's offset (8 bytes) and content, both big-endian. So a page that changes
is taken out of the sum and put in again. It finds damage, and is no defence against forgery.
"""

import errno
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hullbox.host import extents
from hullbox.host.files import MIB

_PAGE_BYTES = 4096
_SUM_BYTES = 16
_ZERO_PAGE = bytes(_PAGE_BYTES)


@dataclass(frozen=True)
class Checksum:
    """Identifies a file's content by its length and, in hexadecimal, the sum of its pages."""

    length: int
    page_sum: str


def of(path: Path) -> Checksum:
    """Return the checksum of a file, by reading all of it but its holes."""
    with _opened(path) as file:
        length = os.fstat(file).st_size
        return _checksum(length, _sum_of_pages(file, 0, length))


def updated(path: Path, ancestor: Path, ancestor_checksum: Checksum) -> Checksum:
    """Return the checksum of a file that began as a reflink of `ancestor`. For any other file it is only slower."""
    with _opened(path) as file, _opened(ancestor) as older:
        status = os.fstat(file)
        older_status = os.fstat(older)
        is_same_filesystem = status.st_dev == older_status.st_dev
        # A disk that has grown by whole pages is compared too. Its ancestor counts as a hole beyond its end.
        has_grown = status.st_size > older_status.st_size and older_status.st_size % _PAGE_BYTES == 0
        is_comparable = has_grown or status.st_size == older_status.st_size
        if not (is_same_filesystem and is_comparable and older_status.st_size == ancestor_checksum.length):
            return of(path)
        if status.st_ino == older_status.st_ino:
            return ancestor_checksum
        for descriptor in (file, older):
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_RANDOM)  # Reading ahead would fetch unchanged pages.
        total = int(ancestor_checksum.page_sum, 16)
        done = 0
        for start, end in extents.differences(file, older):
            # The range is widened to whole pages, without counting any page twice.
            start = max(start - start % _PAGE_BYTES, done)
            done = min(end + -end % _PAGE_BYTES, status.st_size)
            total += _sum_of_pages(file, start, done) - _sum_of_pages(older, start, done)
        return _checksum(status.st_size, total)


def _checksum(length: int, total: int) -> Checksum:
    return Checksum(length, (total % 256**_SUM_BYTES).to_bytes(_SUM_BYTES).hex())


def _sum_of_pages(file: int, start: int, end: int) -> int:
    total = 0
    while start < end:
        try:
            start = os.lseek(file, start, os.SEEK_DATA) // _PAGE_BYTES * _PAGE_BYTES
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            break
        if start >= end:
            break
        block = os.pread(file, min(MIB, end - start), start)
        if not block:
            break
        for offset in range(0, len(block), _PAGE_BYTES):
            page = block[offset : offset + _PAGE_BYTES]
            if not _ZERO_PAGE.startswith(page):
                total += int.from_bytes(hashlib.sha256((start + offset).to_bytes(8) + page).digest()[:_SUM_BYTES])
        start += len(block)
    return total


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
