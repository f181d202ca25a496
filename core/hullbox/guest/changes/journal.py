"""Reads ext4's journal. On the disk of a running guest, the latest version of a block may be there and nowhere else.

The structures are those of the kernel's include/linux/jbd2.h, and are big-endian.
"""

import struct
from collections.abc import Iterator, Sequence

from hullbox.guest.changes.disks import Disk, UnreadableError
from hullbox.guest.changes.wire import BLOCK_BYTES

_MAGIC = b"\xc0\x3b\x39\x98"
_HEADER = struct.Struct("!4sII")
_SUPERBLOCK = struct.Struct("!4s12xIIII8xI")
_DESCRIPTOR = 1
_COMMIT = 2
_REVOKE = 5

_FEATURE_REVOKE = 0x1
_FEATURE_64_BIT = 0x2
_FEATURE_CHECKSUM_V3 = 0x10
_TAG_ESCAPED = 0x1
_TAG_SAME_UUID = 0x2
_TAG_LAST = 0x8
_UUID_BYTES = 16
_READ_AHEAD_BLOCKS = 8


def committed_blocks(disk: Disk, locations: Sequence[int]) -> dict[int, tuple[int, bytes]]:
    """Find the blocks that the journal's complete transactions replace. `locations` has each of the journal's blocks.

    For each, this gives where its latest version is, and the first bytes to put back if the journal has escaped them.
    """
    magic, length, first, sequence, position, features = _SUPERBLOCK.unpack_from(disk.block(locations[0]))
    if magic != _MAGIC or not 0 < first < length <= len(locations):
        raise UnreadableError("its journal is damaged")
    if not position:
        return {}
    if features & ~(_FEATURE_REVOKE | _FEATURE_64_BIT | _FEATURE_CHECKSUM_V3):
        raise UnreadableError(f"its journal has the features {features:#x}")

    # The journal is a ring. This goes round it once, so it ends even if every block looks valid.
    ring = iter([*locations[position:length], *locations[first:position]])
    committed: dict[int, tuple[int, bytes]] = {}
    written: dict[int, tuple[int, bytes]] = {}
    revoked: list[int] = []
    for location in ring:
        block = disk.block(location, _READ_AHEAD_BLOCKS)
        magic, kind, block_sequence = _HEADER.unpack_from(block)
        if magic != _MAGIC or block_sequence != sequence:
            break
        if kind == _DESCRIPTOR:
            for (target, flags), data_location in zip(_tags(block, features), ring, strict=False):
                written[target] = (data_location, _MAGIC if flags & _TAG_ESCAPED else b"")
        elif kind == _REVOKE:
            revoked += _revoked_blocks(block, features)
        elif kind == _COMMIT:
            committed.update(written)
            for target in revoked:
                committed.pop(target, None)
            written = {}
            revoked = []
            sequence = (sequence + 1) % 2**32
        else:
            break
    return committed


def _tags(descriptor: bytes, features: int) -> Iterator[tuple[int, int]]:
    """Yield the target and the flags of each block that follows a descriptor block."""
    is_wide = bool(features & _FEATURE_64_BIT)
    tag_bytes = 12 if is_wide else 8
    end = BLOCK_BYTES
    if features & _FEATURE_CHECKSUM_V3:
        tag_bytes = 16
        end -= 4
    offset = _HEADER.size
    while offset + tag_bytes <= end:
        low, flags = struct.unpack_from("!I2xH", descriptor, offset)
        high = int.from_bytes(descriptor[offset + 8 : offset + 12]) if is_wide else 0
        yield high << 32 | low, flags
        if flags & _TAG_LAST:
            return
        offset += tag_bytes if flags & _TAG_SAME_UUID else tag_bytes + _UUID_BYTES


def _revoked_blocks(block: bytes, features: int) -> list[int]:
    width = 8 if features & _FEATURE_64_BIT else 4
    end = min(int.from_bytes(block[12:16]), BLOCK_BYTES)
    return [int.from_bytes(block[offset : offset + width]) for offset in range(16, end - width + 1, width)]
