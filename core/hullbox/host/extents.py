"""Finds where two reflinked files differ, from where their blocks lie on disk and without reading them."""

import errno
import fcntl
import struct
from collections.abc import Iterator
from typing import NamedTuple

# The request, its structures and its flags are those of <linux/fiemap.h>.
_FIEMAP = 0xC020660B
_REQUEST = struct.Struct("QQIII4x")
_EXTENT = struct.Struct("QQQ16xI12x")
_EXTENTS_PER_CALL = 512
_FLUSH_FIRST = 0x1
_LAST = 0x1
_ENCODED = 0x8
_UNWRITTEN = 0x800
_SHARED = 0x2000
_UNPLACED = 0x2 | 0x4 | 0x100 | 0x200 | 0x400  # Unknown, delayed, unaligned, inline or packed.
_MAX_OFFSET = 2**63


class _Extent(NamedTuple):
    start: int
    end: int
    place: object
    """This is equal for two files only where they hold the same blocks at the same offset. None is a hole."""
    is_shared: bool = False

    def at(self, position: int) -> tuple[object, int]:
        """Return the place of the bytes at a position in this extent or the hole before it, and where they end."""
        if position < self.start:
            return None, self.start
        return self.place, self.end


_HOLE_TO_THE_END = _Extent(_MAX_OFFSET, _MAX_OFFSET, None)


def differences(one: int, other: int) -> Iterator[tuple[int, int]]:
    """Yield the ranges of bytes, in order, that two open files of one filesystem do not share."""
    left_extents = _extents(one)
    right_extents = _extents(other)
    left = next(left_extents)
    right = next(right_extents)
    position = 0
    while position < _MAX_OFFSET:
        left_place, left_end = left.at(position)
        right_place, right_end = right.at(position)
        end = min(left_end, right_end)
        if left_place != right_place:
            yield position, end
        position = end
        if left.end <= position:
            left = next(left_extents, _HOLE_TO_THE_END)
        if right.end <= position:
            right = next(right_extents, _HOLE_TO_THE_END)


def shared_bytes(descriptor: int) -> int:
    """Return how many of an open file's bytes are shared with another file."""
    return sum(extent.end - extent.start for extent in _extents(descriptor) if extent.is_shared)


def shared_places(descriptor: int) -> Iterator[tuple[object, int]]:
    """Yield a key and the length for each shared extent. Files with the same blocks there have equal keys."""
    for extent in _extents(descriptor):
        if extent.is_shared:
            yield extent.place, extent.end - extent.start


def _extents(descriptor: int) -> Iterator[_Extent]:
    """Yield a file's extents. One whose place on disk is unknown gets a place that equals no other."""
    position = 0
    flags = 0
    reply = bytearray(_REQUEST.size + _EXTENTS_PER_CALL * _EXTENT.size)
    while not flags & _LAST:
        _REQUEST.pack_into(
            reply, 0, position, _MAX_OFFSET - 1 - position, 0 if position else _FLUSH_FIRST, 0, _EXTENTS_PER_CALL
        )
        try:
            fcntl.ioctl(descriptor, _FIEMAP, reply)
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.ENOTTY):
                raise
            yield _Extent(position, _MAX_OFFSET, object())
            break
        count = _REQUEST.unpack_from(reply)[3]
        if not count:
            break
        for start, physical, length, flags in _EXTENT.iter_unpack(reply[_REQUEST.size :][: count * _EXTENT.size]):
            position = start + length
            if flags & _UNPLACED or not physical:
                yield _Extent(start, position, object())
            elif not flags & _UNWRITTEN:
                # Every part of a compressed extent reports the address of its start.
                place = (physical,) if flags & _ENCODED else physical - start
                yield _Extent(start, position, place, is_shared=bool(flags & _SHARED))
    yield _HOLE_TO_THE_END
