"""Compares the two trees, and descends only into the directories that can hold a change."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from hullbox.guest.changes import search
from hullbox.guest.changes.ext4 import Inode
from hullbox.guest.changes.inodes import FilesystemPair
from hullbox.guest.changes.selection import Selection
from hullbox.guest.changes.wire import MAX_PATH_BYTES

# With more changed blocks of inodes than this, reading all of the chosen paths is likely to be the quicker way.
_MAX_BLOCKS_TO_SEARCH_FOR_PATHS = 64


class Change(NamedTuple):
    """Gives a path's inode in each state, which is None where the path does not exist."""

    path: bytes
    old: Inode | None
    new: Inode | None


class Walk:
    """Yields the changes in the order of their paths, each directory before its entries."""

    def __init__(self, pair: FilesystemPair, selection: Selection) -> None:
        self._pair = pair
        self._selection = selection
        self._roots = [Change(path, pair.old.find(path), pair.new.find(path)) for path in selection.roots]
        self.has_skipped_long_paths = False
        self._directories: set[int] | None = None
        """Only these directories, by their inodes, have changes in or under them. With None, any may have."""
        if selection.roots == [b"/"] or len(pair.changed_blocks) <= _MAX_BLOCKS_TO_SEARCH_FOR_PATHS:
            self._directories = search.directories_with_changes(pair, [root.new for root in self._roots if root.new])

    def __iter__(self) -> Iterator[Change]:
        stack = [iter(self._roots)]
        while stack:
            candidate = next(stack[-1], None)
            if candidate is None:
                stack.pop()
            elif len(candidate.path) > MAX_PATH_BYTES:
                self.has_skipped_long_paths = True
            elif not self._selection.excludes(candidate.path):
                if self._is_change(candidate):
                    yield candidate
                stack.append(self._candidates_in(candidate))

    def _is_change(self, candidate: Change) -> bool:
        _, old, new = candidate
        if old is None or new is None:
            return old != new
        return (old.number != new.number or self._pair.has_changed(new.number)) and self._pair.differ(old, new)

    def _candidates_in(self, directory: Change) -> Iterator[Change]:
        """Yield the entries that may have changed, or may have a change under them."""
        pair = self._pair
        path, old, new = directory
        new_entries = pair.new.listing(new) if new and new.is_directory else {}
        if old and new and old.number == new.number and not pair.has_changed(new.number):
            old_entries = new_entries
        else:
            old_entries = pair.old.listing(old) if old and old.is_directory else {}

        names = [name for name in old_entries if name not in new_entries]
        for name, entry in new_entries.items():
            number, is_directory = entry
            may_hold_changes = is_directory and (self._directories is None or number in self._directories)
            if may_hold_changes or entry != old_entries.get(name) or pair.has_changed(number):
                names.append(name)
        for name in sorted(names):
            old_inode = pair.old.inode(old_entries[name][0]) if name in old_entries else None
            new_inode = pair.new.inode(new_entries[name][0]) if name in new_entries else None
            yield Change(posixpath.join(path, name), old_inode, new_inode)
