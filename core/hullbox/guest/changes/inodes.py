"""Finds the inodes that differ between two states of a filesystem, and compares the files that they describe."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise

from hullbox.guest.changes.disks import BlockPairs, DiskPair, UnreadableError
from hullbox.guest.changes.ext4 import Extent, Filesystem, Inode, blocks_for
from hullbox.guest.changes.wire import BLOCK_BYTES

# The comparison of two files stops at their first difference, so the host gets them in small steps.
_CONTENT_STEP_BLOCKS = 1024


class FilesystemPair:
    """Holds the old and the new state of one filesystem.

    The kernel sets an inode's change time at every change to its file, and no system call can set it back. So a file
    whose inode is the same in both states, apart from its access time, has not changed.
    """

    def __init__(self, disks: DiskPair) -> None:
        self._disks = disks
        self.old = Filesystem(disks.old)
        self.new = Filesystem(disks.new)
        self.changed_blocks: set[int] = set()
        """These blocks of the inode tables differ. They are numbered as if all the tables were one."""

    def compare_tables(self) -> None:
        """Fill `changed_blocks`, without fetching any of the tables' blocks."""
        old, new = self.old, self.new
        if (old.inodes_per_group, old.inode_bytes) != (new.inodes_per_group, new.inode_bytes):
            raise UnreadableError("it has been made anew since the state that it is compared with")
        runs: list[BlockPairs] = []
        run_positions = [0]
        run_blocks = []
        for group, (new_table, new_used) in enumerate(new.inode_tables):
            old_table, old_used = old.inode_tables[group] if group < len(old.inode_tables) else (0, 0)
            first_block = group * new.inodes_per_group // new.inodes_per_block
            shared = blocks_for(min(old_used, new_used) * new.inode_bytes)
            self.changed_blocks.update(
                range(first_block + shared, first_block + blocks_for(new_used * new.inode_bytes))
            )
            if shared:
                runs.append((old_table, new_table, shared))
                run_positions.append(run_positions[-1] + shared)
                run_blocks.append(first_block)
        for position in self._disks.differences(runs):
            run = bisect_right(run_positions, position) - 1
            self.changed_blocks.add(run_blocks[run] + position - run_positions[run])

    def has_changed(self, number: int) -> bool:
        """Tell whether anything but reading has happened to an inode."""
        if (number - 1) // self.new.inodes_per_block not in self.changed_blocks:
            return False
        return _without_access_time(self.old.raw_inode(number)) != _without_access_time(self.new.raw_inode(number))

    def changed_inodes(self) -> Iterator[Inode]:
        """Yield the inodes that have changed, and that have a name in the new state."""
        per_block = self.new.inodes_per_block
        for block in sorted(self.changed_blocks):
            for number in range(block * per_block + 1, (block + 1) * per_block + 1):
                if self.has_changed(number) and number not in self.new.unnamed_inodes:
                    inode = self.new.inode(number)
                    if inode.links:
                        yield inode

    def differ(self, old: Inode, new: Inode) -> bool:
        """Tell whether two files differ in type, permissions, owner or content. A directory's entries do not count."""
        if (old.mode, old.uid, old.gid) != (new.mode, new.uid, new.gid):
            return True
        return not new.is_directory and self.contents_differ(old, new)

    def contents_differ(self, old: Inode, new: Inode) -> bool:
        """Compare the content of two files of one type. The host compares all blocks that both have, but the last."""
        if old.size != new.size:
            return True
        if not new.has_blocks:
            length = new.size or len(new.block_map)
            return old.block_map[:length] != new.block_map[:length]

        whole_blocks, last_bytes = divmod(new.size, BLOCK_BYTES)
        old_extents = self.old.extents(old)
        new_extents = self.new.extents(new)
        edges = {edge for extent in (*old_extents, *new_extents) for edge in (extent.start, extent.end)}
        runs = []
        for start, end in pairwise(sorted({0, whole_blocks, *(edge for edge in edges if edge < whole_blocks)})):
            old_location = _location_of(old_extents, start)
            new_location = _location_of(new_extents, start)
            if old_location and new_location:
                runs.append((old_location, new_location, end - start))
            elif old_location or new_location:
                disk = self.old.disk if old_location else self.new.disk
                if any(piece.strip(b"\0") for piece in disk.blocks(old_location or new_location, end - start)):
                    return True
        if next(self._disks.differences(runs, _CONTENT_STEP_BLOCKS), None) is not None:
            return True
        old_end = _start_of_block(self.old, old_extents, whole_blocks, last_bytes)
        return old_end != _start_of_block(self.new, new_extents, whole_blocks, last_bytes)


def _without_access_time(inode: bytes) -> bytes:
    """Leave out the two fields of the access time, and the two halves of the checksum, which covers them."""
    return inode[:0x8] + inode[0xC:0x7C] + inode[0x7E:0x82] + inode[0x84:0x8C] + inode[0x90:]


def _location_of(extents: list[Extent], block: int) -> int:
    """Return where on the disk a block of a file is, or 0 if it is a hole."""
    index = bisect_right(extents, block, key=lambda extent: extent.start) - 1
    if index < 0 or block >= extents[index].end:
        return 0
    return extents[index].location + block - extents[index].start


def _start_of_block(filesystem: Filesystem, extents: list[Extent], block: int, length: int) -> bytes:
    location = _location_of(extents, block)
    return filesystem.disk.block(location)[:length] if location else bytes(length)
