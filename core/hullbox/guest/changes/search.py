"""Finds the directories that lead to the changed inodes, so that no other directory has to be compared.

Adding, removing or renaming a file changes its directory's inode too, and a directory names its parent. But a file that
was changed in place leaves its directory as it was, and its inode does not say where its names are. ext4 usually
numbers a file soon after its directory, so the search looks there, and in turn goes through the tree from the top.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain

from hullbox.guest.changes.ext4 import ROOT, Inode
from hullbox.guest.changes.inodes import FilesystemPair

# Looking at this many inodes costs about as much as reading one directory.
_INODES_PER_TURN = 64


def directories_with_changes(pair: FilesystemPair, roots: Sequence[Inode]) -> set[int]:
    """Return the inodes of the directories that have a change in or under them, at least of those under the roots."""
    return _Search(pair, roots).run()


class _Search:
    """Reads directories of the new state until it has found every name of every changed file."""

    def __init__(self, pair: FilesystemPair, roots: Sequence[Inode]) -> None:
        self._pair = pair
        self._filesystem = pair.new
        self._missing_names: dict[int, int] = {}
        """This says, for the inode of each changed file, how many of its names are still to be found."""
        self._searched: set[int] = set()
        self._marked = {ROOT}
        self._queue = deque(root.number for root in roots)
        self._queued = set(self._queue)

    def run(self) -> set[int]:
        directories = []
        for inode in self._pair.changed_inodes():
            if inode.is_directory:
                directories.append(inode)
            else:
                self._missing_names[inode.number] = inode.links
        for directory in directories:
            self._mark(directory)
            self._search(directory)

        for number in list(self._missing_names):
            if number not in self._missing_names:
                continue
            # A file that was only touched, or that gained or lost a name, needs no search.
            old, new = self._pair.old.inode(number), self._filesystem.inode(number)
            if old.links and not self._pair.differ(old, new):
                del self._missing_names[number]
            nearby = self._directories_before(number)
            while number in self._missing_names and self._queue:
                if candidate := next(nearby, None):
                    self._search(candidate)
                if number in self._missing_names:
                    self._search_next_from_top()
        return self._marked

    def _directories_before(self, number: int) -> Iterator[Inode | None]:
        """Yield the directories with lower numbers, nearest first, and their ancestors. None only ends a turn."""
        for earlier in range(number - 1, 0, -1):
            inode = self._filesystem.inode(earlier)
            if inode.links and inode.is_directory:
                for directory in chain([inode], self._ancestors(inode)):
                    if directory.number not in self._searched:
                        yield directory
            if earlier % _INODES_PER_TURN == 0:
                yield None

    def _search_next_from_top(self) -> None:
        directory = self._filesystem.inode(self._queue.popleft())
        if directory.is_directory:
            self._search(directory)
            for number, is_directory in self._filesystem.listing(directory).values():
                if is_directory and number not in self._queued:
                    self._queued.add(number)
                    self._queue.append(number)

    def _search(self, directory: Inode) -> None:
        if directory.number in self._searched:
            return
        self._searched.add(directory.number)
        for number, _ in self._filesystem.listing(directory).values():
            if number in self._missing_names:
                self._mark(directory)
                self._missing_names[number] -= 1
                if not self._missing_names[number]:
                    del self._missing_names[number]

    def _mark(self, directory: Inode) -> None:
        for inode in chain([directory], self._ancestors(directory)):
            if inode.number in self._marked:
                return
            self._marked.add(inode.number)

    def _ancestors(self, directory: Inode) -> Iterator[Inode]:
        """Yield a directory's parent, and so on up to the root. On a damaged filesystem, stop at a loop."""
        seen = {directory.number}
        while True:
            directory = self._filesystem.inode(self._filesystem.parent_of(directory))
            if directory.number in seen or not directory.is_directory:
                return
            seen.add(directory.number)
            yield directory
