"""Where two reflinked files differ, learned from where their blocks lie and without reading them."""

import errno
import fcntl
import struct
from collections.abc import Iterator
from typing import NamedTuple

_FIEMAP = 0xC020660B
_REQUEST = struct.Struct("QQIII4x")
_EXTENT = struct.Struct("QQQ16xI12x")
_BATCH = 512
_FLUSH_FIRST = 0x1
_LAST, _ENCODED, _UNWRITTEN = 0x1, 0x8, 0x800
_SHARED = 0x2000
_UNPLACED = 0x2 | 0x4 | 0x100 | 0x200 | 0x400  # Unknown, delayed, unaligned, inline or packed.
_BEYOND = 2**63


class _Extent(NamedTuple):
    start: int
    end: int
    place: object
    """Equal for two files only where they hold the same blocks at the same offset. None is a hole."""
    is_shared: bool = False


_HOLE_TO_THE_END = _Extent(_BEYOND, _BEYOND, None)


def differences(one: int, other: int) -> Iterator[tuple[int, int]]:
    """The ranges of bytes, in order, that two open files of one filesystem do not share."""
    ones, others = _extents(one), _extents(other)
    left, right, position = next(ones), next(others), 0
    while position < _BEYOND:
        left_place, left_end = (None, left.start) if position < left.start else (left.place, left.end)
        right_place, right_end = (None, right.start) if position < right.start else (right.place, right.end)
        end = min(left_end, right_end)
        if left_place != right_place:
            yield position, end
        position = end
        if left.end <= position:
            left = next(ones, _HOLE_TO_THE_END)
        if right.end <= position:
            right = next(others, _HOLE_TO_THE_END)


def shared_bytes(descriptor: int) -> int:
    return sum(extent.end - extent.start for extent in _extents(descriptor) if extent.is_shared)


def _extents(descriptor: int) -> Iterator[_Extent]:
    position, flags, reply = 0, 0, bytearray(_REQUEST.size + _BATCH * _EXTENT.size)
    while not flags & _LAST:
        _REQUEST.pack_into(reply, 0, position, _BEYOND - 1 - position, 0 if position else _FLUSH_FIRST, 0, _BATCH)
        try:
            fcntl.ioctl(descriptor, _FIEMAP, reply)
        except OSError as error:
            if error.errno not in (errno.EOPNOTSUPP, errno.ENOTTY):
                raise
            yield _Extent(position, _BEYOND, object())
            break
        if not (count := _REQUEST.unpack_from(reply)[3]):
            break
        for start, physical, length, flags in _EXTENT.iter_unpack(reply[_REQUEST.size :][: count * _EXTENT.size]):
            position = start + length
            if flags & _UNPLACED or not physical:
                yield _Extent(start, position, object())
            elif not flags & _UNWRITTEN:
                # Every part of a compressed extent reports the address of its start.
                yield _Extent(
                    start, position, (physical,) if flags & _ENCODED else physical - start, bool(flags & _SHARED)
                )
    yield _HOLE_TO_THE_END
