"""Finds which parts of a file an archive has already, from where the blocks lie on disk and without reading them."""

import errno
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from hullbox.host import extents

_RECENT_CANDIDATES = 4
_MAX_PLACES = 1_000_000


class Piece(NamedTuple):
    """Describes a range of a file that is not a hole."""

    offset: int
    length: int
    is_in_base: bool = False


class SharedBlocks:
    """Remembers the files that were written, in order to choose a base for each later one. They must not change.

    What it remembers only suggests candidates. The pieces come from comparing two files that are both open.
    """

    def __init__(self) -> None:
        self._files: list[tuple[str, Path]] = []
        self._first_file_by_place: dict[object, int] = {}

    def plan(self, name: str, path: Path, descriptor: int, length: int) -> tuple[str | None, list[Piece]]:
        """Return the name of the earlier file that leaves the least to store, if any helps, and the file's pieces."""
        shared_bytes: Counter[int] = Counter()
        number = len(self._files)
        for place, extent_bytes in extents.shared_places(descriptor):
            if place in self._first_file_by_place:
                shared_bytes[self._first_file_by_place[place]] += extent_bytes
            elif len(self._first_file_by_place) < _MAX_PLACES:
                self._first_file_by_place[place] = number
        self._files.append((name, path))
        del shared_bytes[number]

        # A file's nearest ancestor is usually one of the latest files to have brought some of its blocks.
        candidates = {*sorted(shared_bytes)[-_RECENT_CANDIDATES:], *dict(shared_bytes.most_common(1))}
        data = own_pieces(descriptor, length)
        plans: list[tuple[str | None, list[Piece]]] = [(None, data)]
        for candidate in sorted(candidates):
            base_name, base_path = self._files[candidate]
            with base_path.open("rb", buffering=0) as base:
                base_length = os.fstat(base.fileno()).st_size
                differing = [
                    (start, min(end, base_length))
                    for start, end in extents.differences(descriptor, base.fileno())
                    if start < base_length
                ]
            plans.append((base_name, list(split(data, [*differing, (base_length, max(length, base_length))]))))
        return min(plans, key=lambda plan: stored_bytes(plan[1]))


def stored_bytes(pieces: Iterable[Piece]) -> int:
    return sum(piece.length for piece in pieces if not piece.is_in_base)


def own_pieces(descriptor: int, length: int) -> list[Piece]:
    """List the ranges of a file's first `length` bytes that are not holes."""
    pieces = []
    end = 0
    while end < length:
        try:
            start = os.lseek(descriptor, end, os.SEEK_DATA)
            end = min(os.lseek(descriptor, start, os.SEEK_HOLE), length)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            break
        if start < end:
            pieces.append(Piece(start, end - start))
    return pieces


def split(pieces: Iterable[Piece], differing: Iterable[tuple[int, int]]) -> Iterator[Piece]:
    """Cut the pieces at the edges of the ranges in which the base differs. Both must be in order."""
    ranges = iter(differing)
    current = next(ranges, None)
    for piece in pieces:
        position = piece.offset
        piece_end = piece.offset + piece.length
        while position < piece_end:
            while current and current[1] <= position:
                current = next(ranges, None)
            is_in_base = current is None or position < current[0]
            end = piece_end if current is None else min(piece_end, current[0] if is_in_base else current[1])
            yield Piece(position, end - position, is_in_base)
            position = end
