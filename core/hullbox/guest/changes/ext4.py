"""Reads the inodes, directories and files of an ext4 filesystem, as they would be after its journal was replayed.

The structures are those of the kernel's Documentation/filesystems/ext4, and are little-endian.
"""

import stat
import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from hullbox.guest.changes import journal, wire
from hullbox.guest.changes.disks import Disk, UnreadableError
from hullbox.guest.changes.wire import BLOCK_BYTES

ROOT = 2
"""This is the number of the root directory's inode."""

_MAGIC = 0xEF53
_SUPERBLOCK_OFFSET = 1024
_HAS_JOURNAL = 0x4
_64_BIT = 0x80
# These are filetype, needs_recovery, extent, 64bit, mmp, flex_bg, ea_inode, metadata_csum_seed and large_dir.
_READABLE_FEATURES = 0x2 | 0x4 | 0x40 | _64_BIT | 0x100 | 0x200 | 0x400 | 0x2000 | 0x4000
_GROUP_CHECKSUMS = 0x10 | 0x400
_INODE = struct.Struct("<HHI8xI4xHH4xI4x60s8xI8xHH")
_USES_EXTENTS = 0x80000
_EXTENT_HEADER = struct.Struct("<HH2xH4x")
_EXTENT_MAGIC = 0xF30A
_MAX_EXTENT_DEPTH = 5
_MAX_WRITTEN_EXTENT_BLOCKS = 32768
_DIRECT_BLOCKS = 12
_POINTERS_PER_BLOCK = BLOCK_BYTES // 4
_ENTRY = struct.Struct("<IHBB")
_ENTRY_TYPE_DIRECTORY = 2
_INODE_READ_AHEAD_BLOCKS = 4
_CACHED_LISTINGS = 256


class Inode(NamedTuple):
    """Holds the fields of an inode that matter here."""

    number: int
    mode: int
    uid: int
    gid: int
    size: int
    links: int
    modified_at: int
    flags: int
    block_map: bytes
    """This is the root of the file's extent tree, its block pointers, a short link's target or a device's number."""

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def has_blocks(self) -> bool:
        """Say whether the inode's content is in blocks, and not in `block_map` itself."""
        if stat.S_ISLNK(self.mode):
            return self.size >= len(self.block_map)
        return stat.S_ISREG(self.mode) or self.is_directory


class Extent(NamedTuple):
    """Says that a file's blocks from `start` to before `end` are on the disk from `location` on."""

    start: int
    end: int
    location: int


Listing = dict[bytes, tuple[int, bool]]
"""This gives, for each name in a directory, the number of its inode and whether that is a directory."""


class Filesystem:
    """Reads one filesystem. A damaged one raises `UnreadableError`."""

    def __init__(self, disk: Disk) -> None:
        self.disk = disk
        self.listing = lru_cache(_CACHED_LISTINGS)(self._read_listing)
        """This returns the `Listing` of a directory's inode, which the caller must not alter."""
        self._read_layout()
        if self._journal_inode:
            extents = self.extents(self.inode(self._journal_inode))
            locations = [location + index for start, end, location in extents for index in range(end - start)]
            if not locations:
                raise UnreadableError("its journal is missing")
            disk.use_journal(journal.committed_blocks(disk, locations))
            self._read_layout()

    def _read_layout(self) -> None:
        superblock = self.disk.block(0)[_SUPERBLOCK_OFFSET:]

        def field(offset: int, length: int = 4) -> int:
            return int.from_bytes(superblock[offset : offset + length], "little")

        if field(0x38, 2) != _MAGIC:
            raise UnreadableError("it is not ext4")
        features = field(0x60)
        if features & ~_READABLE_FEATURES:
            raise UnreadableError(f"it has the features {features & ~_READABLE_FEATURES:#x}")
        self.uuid = superblock[0x68:0x78]
        self.inode_bytes = field(0x58, 2)
        self.inodes_per_group = field(0x28)
        descriptor_bytes = field(0xFE, 2) if features & _64_BIT else 32
        has_usual_sizes = field(0x18) == 2 and self.inode_bytes in (128, 256, 512) and descriptor_bytes in (32, 64)
        if not has_usual_sizes or not self.inodes_per_group:
            raise UnreadableError("its superblock is damaged")
        self.inodes_per_block = BLOCK_BYTES // self.inode_bytes
        self._journal_inode = field(0xE0) if field(0x5C) & _HAS_JOURNAL else 0
        # The reserved inodes, the project quota's file and the orphan file are in no directory.
        self.unnamed_inodes = {*range(1, 11), field(0x26C), field(0x280)} - {ROOT}

        groups = field(0x0) // self.inodes_per_group
        descriptors = b"".join(self.disk.blocks(1, blocks_for(groups * descriptor_bytes)))
        self.inode_tables: list[tuple[int, int]] = []
        """This has, for each group, the first block of its inode table and how many of its inodes were ever used."""
        for offset in range(0, groups * descriptor_bytes, descriptor_bytes):
            descriptor = descriptors[offset : offset + descriptor_bytes].ljust(64, b"\0")
            table_low, unused_low, table_high, unused_high = struct.unpack_from("<8xI16xH10xI6xH", descriptor)
            unused = unused_high << 16 | unused_low if field(0x64) & _GROUP_CHECKSUMS else 0
            self.inode_tables.append((table_high << 32 | table_low, max(self.inodes_per_group - unused, 0)))

    def raw_inode(self, number: int) -> bytes:
        """Return an inode as it is on the disk. One that was never used is all zeros."""
        group, index = divmod(number - 1, self.inodes_per_group)
        if not 0 <= group < len(self.inode_tables) or index >= self.inode_tables[group][1]:
            return bytes(self.inode_bytes)
        block, offset = divmod(index * self.inode_bytes, BLOCK_BYTES)
        data = self.disk.block(self.inode_tables[group][0] + block, _INODE_READ_AHEAD_BLOCKS)
        return data[offset : offset + self.inode_bytes]

    def inode(self, number: int) -> Inode:
        fields = _INODE.unpack_from(self.raw_inode(number))
        mode, uid, size, modified_at, gid, links, flags, block_map, size_high, uid_high, gid_high = fields
        uid |= uid_high << 16
        gid |= gid_high << 16
        return Inode(number, mode, uid, gid, size_high << 32 | size, links, modified_at, flags, block_map)

    def child(self, directory: Inode | None, name: bytes) -> Inode | None:
        """Look a name up. Nothing is found in what is missing or is not a directory."""
        if directory and directory.is_directory and (entry := self.listing(directory).get(name)):
            return self.inode(entry[0])
        return None

    def find(self, path: bytes) -> Inode | None:
        """Look an absolute path up, without following links."""
        inode: Inode | None = self.inode(ROOT)
        for name in filter(None, path.split(b"/")):
            inode = self.child(inode, name)
        return inode

    def parent_of(self, directory: Inode) -> int:
        """Return the number of a directory's parent. Its entry `..` is always the second one."""
        extents = self.extents(directory)
        return int.from_bytes(self.disk.block(extents[0].location)[12:16], "little") if extents else ROOT

    def extents(self, inode: Inode) -> list[Extent]:
        """List, in order, the parts of a file that are not holes."""
        if inode.flags & _USES_EXTENTS:
            found = self._extents_under(inode.block_map, _MAX_EXTENT_DEPTH)
        else:
            found = self._extents_of_pointers(inode.block_map)
        last = blocks_for(inode.size)
        extents = []
        position = 0
        for start, end, location in found:
            if start >= last:
                break
            if start < position or end <= start:
                raise UnreadableError(f"the extents of inode {inode.number} are damaged")
            position = min(end, last)
            extents.append(Extent(start, position, location))
        return extents

    def content(self, inode: Inode) -> Iterator[bytes]:
        """Yield a file's bytes, or a link's target, in pieces."""
        if not inode.has_blocks:
            yield inode.block_map[: inode.size]
            return
        position = 0
        last = blocks_for(inode.size)
        for start, end, location in (*self.extents(inode), Extent(last, last, 0)):
            hole_end = min(start * BLOCK_BYTES, inode.size)
            while position < hole_end:
                zeros = bytes(min(hole_end - position, wire.MAX_READ_BLOCKS * BLOCK_BYTES))
                position += len(zeros)
                yield zeros
            for piece in self.disk.blocks(location, end - start):
                yield piece[: inode.size - position]
                position += len(piece)

    def read(self, inode: Inode | None, max_bytes: int) -> bytes | None:
        """Return all of `content`, or None if there is no such file or it is larger than the limit."""
        if inode is None or inode.size > max_bytes:
            return None
        return b"".join(self.content(inode))

    def _read_listing(self, directory: Inode) -> Listing:
        # The blocks of a directory's hash index look like blocks without entries, so they need no care.
        listing = {}
        for start, end, location in self.extents(directory):
            for data in self.disk.blocks(location, end - start):
                offset = 0
                while offset + _ENTRY.size <= len(data):
                    number, length, name_length, kind = _ENTRY.unpack_from(data, offset)
                    name = data[offset + _ENTRY.size : offset + _ENTRY.size + name_length]
                    is_bad_name = not name or b"/" in name or b"\0" in name
                    if length < _ENTRY.size + name_length or (number and is_bad_name):
                        raise UnreadableError(f"the directory with inode {directory.number} is damaged")
                    if number and name not in (b".", b".."):
                        listing[name] = (number, kind == _ENTRY_TYPE_DIRECTORY)
                    offset += length
        return listing

    def _extents_under(self, node: bytes, max_depth: int) -> Iterator[Extent]:
        magic, count, depth = _EXTENT_HEADER.unpack_from(node)
        records = node[_EXTENT_HEADER.size :][: count * 12]
        if magic != _EXTENT_MAGIC or depth > max_depth or len(records) != count * 12:
            raise UnreadableError("an extent tree is damaged")
        if depth:
            for low, high in struct.iter_unpack("<4xIH2x", records):
                yield from self._extents_under(self.disk.block(high << 32 | low), depth - 1)
            return
        for start, length, high, low in struct.iter_unpack("<IHHI", records):
            if length <= _MAX_WRITTEN_EXTENT_BLOCKS:  # A larger number marks blocks that are only reserved.
                yield Extent(start, start + length, high << 32 | low)

    def _extents_of_pointers(self, block_map: bytes) -> Iterator[Extent]:
        """Read the block pointers that a file has instead of extents, as after `chattr -e`."""
        start = 0
        for index, (pointer,) in enumerate(struct.iter_unpack("<I", block_map)):
            depth = max(index + 1 - _DIRECT_BLOCKS, 0)
            yield from self._extents_behind(pointer, depth, start)
            start += _POINTERS_PER_BLOCK**depth

    def _extents_behind(self, pointer: int, depth: int, start: int) -> Iterator[Extent]:
        if pointer and not depth:
            yield Extent(start, start + 1, pointer)
        elif pointer:
            for index, (inner,) in enumerate(struct.iter_unpack("<I", self.disk.block(pointer))):
                yield from self._extents_behind(inner, depth - 1, start + index * _POINTERS_PER_BLOCK ** (depth - 1))


def blocks_for(size_bytes: int) -> int:
    """Return how many blocks it takes to hold that many bytes."""
    return -(-size_bytes // BLOCK_BYTES)
