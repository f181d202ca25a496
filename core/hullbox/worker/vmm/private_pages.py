"""Finds what a process has changed in its private mapping of a file.

A written page of such a mapping stops being the file's, and /proc/PID/pagemap shows that. So a VM's
changes can be saved without reading the rest of its memory.
"""

import mmap
import os
import re
from collections.abc import Iterator
from pathlib import Path

from hullbox.domain.errors import VmError
from hullbox.host.files import MIB

_ENTRY_BYTES = 8
# These flags are in the last byte of a pagemap entry.
_PRESENT = 0x80
_SWAPPED = 0x40
_FILE_PAGE = 0x20


def _is_private(flags: int) -> bool:
    return bool(flags & (_PRESENT | _SWAPPED)) and not flags & _FILE_PAGE


# This table for `bytes.translate` turns the flags of a private page into 1, and all others into 0.
_PRIVATE_PAGE_TABLE = bytes(1 if _is_private(flags) else 0 for flags in range(256))


def copy_changed_pages(pid: int, file_name: str, length: int, target: Path, earlier: int | None = None) -> None:
    """Write the changed pages over a copy of the mapped file. The process must not be writing to them.

    The target may instead be a copy of an earlier result, which is open as `earlier`. Only the pages that differ from
    it are written then, so the two files go on sharing the others.
    """
    start_address = _mapping_start(pid, file_name)
    with open(f"/proc/{pid}/pagemap", "rb") as pagemap:
        pagemap.seek(start_address // mmap.PAGESIZE * _ENTRY_BYTES)
        entries = pagemap.read(length // mmap.PAGESIZE * _ENTRY_BYTES)
    if len(entries) * mmap.PAGESIZE != length * _ENTRY_BYTES:
        raise VmError("The VMM ended while its memory was saved")
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory, target.open("r+b") as output:
        for offset, end in _changed_ranges(entries):
            while offset < end:
                block = os.pread(memory.fileno(), min(MIB, end - offset), start_address + offset)
                if not block:
                    raise VmError("The VMM ended while its memory was saved")
                for start, stop in _ranges_to_write(block, offset, earlier):
                    output.seek(offset + start)
                    output.write(block[start:stop])
                offset += len(block)


def _ranges_to_write(block: bytes, offset: int, earlier: int | None) -> Iterator[tuple[int, int]]:
    """Yield the start and end, within the block, of each run of pages that the earlier file does not have."""
    if earlier is None:
        yield 0, len(block)
        return
    old_block = os.pread(earlier, len(block), offset)
    if old_block != block:
        pages = [slice(start, start + mmap.PAGESIZE) for start in range(0, len(block), mmap.PAGESIZE)]
        yield from _runs(bytes(block[page] != old_block[page] for page in pages))


def _changed_ranges(entries: bytes) -> Iterator[tuple[int, int]]:
    """Yield the start and end offsets of each run of private pages. There are too many pages for a loop in Python."""
    flags_of_pages = entries[_ENTRY_BYTES - 1 :: _ENTRY_BYTES]
    return _runs(flags_of_pages.translate(_PRIVATE_PAGE_TABLE))


def _runs(marks: bytes) -> Iterator[tuple[int, int]]:
    """Yield the start and end offsets of each run of pages whose mark is 1."""
    for run in re.finditer(b"\x01+", marks):
        yield run.start() * mmap.PAGESIZE, run.end() * mmap.PAGESIZE


def _mapping_start(pid: int, file_name: str) -> int:
    """Return the address at which the process has mapped the start of the file."""
    for line in Path(f"/proc/{pid}/maps").read_bytes().splitlines():
        addresses, _, offset = line.split()[:3]
        if line.endswith(f"/{file_name}".encode()) and int(offset, 16) == 0:
            return int(addresses.partition(b"-")[0], 16)
    raise VmError("The VMM has not mapped its memory file")
