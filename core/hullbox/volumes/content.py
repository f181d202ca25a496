"""Reads and changes a volume's files by path, for the content API."""

import errno
import os
import stat
from collections.abc import Generator, Iterator
from typing import NamedTuple

from hullbox.volumes.index import FIRST_USER, ROOT
from hullbox.volumes.tree import Inode, Tree, os_error

MAX_LISTED_ENTRIES = 100_000
CHUNK_BYTES = 1024 * 1024
_MAX_LINKS = 40
_REMOVALS_PER_TRANSACTION = 256


class Entry(NamedTuple):
    """Pairs a path in a volume with what is there."""

    path: str
    node: Inode


class Ownership(NamedTuple):
    """Gives the owner and the mode to set. A field that is None keeps what is there.

    A new file belongs to the first user and is open to all, since a sandbox's `user` may have any uid.
    """

    uid: int | None = None
    gid: int | None = None
    mode: int | None = None


class Content:
    """Works on a volume by path. Symbolic links are followed as if the volume were the whole filesystem.

    All methods block, so call them in a thread. `force` makes missing parents, and accepts a path that exists.
    """

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    def describe(self, path: str, *, follow: bool = False) -> Entry:
        return Entry(_normalised(path), self._resolve(_components(path), follow=follow))

    def change(self, path: str, ownership: Ownership) -> Entry:
        with self.tree.transaction():
            node = self._set_ownership(self._resolve(_components(path), follow=True), ownership)
        return self._synced_entry(path, node)

    def listing(self, path: str, depth: int) -> list[Entry]:
        """List a directory to that depth, depth first and sorted by name."""
        top = self.describe(path, follow=True)
        if not top.node.is_directory:
            raise os_error(errno.ENOTDIR)
        entries: list[Entry] = []
        for entry in self._descendants(top, depth):
            entries.append(entry)
            if len(entries) > MAX_LISTED_ENTRIES:
                raise OSError(errno.E2BIG, f"The listing is over {MAX_LISTED_ENTRIES} entries")
        return entries

    def make_directory(self, path: str, ownership: Ownership, *, force: bool) -> Entry:
        with self.tree.transaction():
            parent, name = self._parent_and_name(path, ownership, make_parents=force)
            if force:
                existing = self.tree.find(parent, name) if name else self.tree.node(ROOT)
                if existing and existing.is_directory:
                    return Entry(_normalised(path), existing)
            node = self._new_directory(parent, name, ownership)
        return self._synced_entry(path, node)

    def remove(self, path: str) -> None:
        """Remove the path and all that is below it. This takes many transactions, so others are not kept waiting."""
        names = _components(path)
        if not names:
            raise OSError(errno.EINVAL, "The root cannot be removed")
        parent = self._resolve(names[:-1], follow=True).id
        self.tree.child(parent, names[-1])  # This raises if there is nothing to remove.
        pending = [(parent, names[-1])]
        while pending:
            with self.tree.transaction():
                for _ in range(_REMOVALS_PER_TRANSACTION):
                    if pending:
                        self._remove_or_descend(pending)
        self.tree.sync()

    def read(self, path: str) -> tuple[int, Generator[bytes]]:
        """Return a file's size and its bytes, which stay the same if the file is replaced or removed meanwhile."""
        with self.tree.transaction():
            node = self._resolve(_components(path), follow=True)
            chunks = self.tree.stream(node.id, CHUNK_BYTES)
            next(chunks)  # This opens the file.
        return node.size, chunks

    def begin_file(self, holder: str, path: str, *, force: bool) -> int:
        """Make a file that has no name until `finish_file`, and return its number. Always call `release` afterwards."""
        with self.tree.transaction():
            if not force:
                parent, name = self._file_location(path, Ownership(), make_parents=False)
                if self.tree.find(parent, name):
                    raise os_error(errno.EEXIST)
            node = self.tree.make(stat.S_IFREG | 0o666, FIRST_USER, FIRST_USER)
            self.tree.hold(holder, node.id, 1)
        return node.id

    def append(self, number: int, data: bytes) -> None:
        with self.tree.transaction():
            self.tree.write(number, None, data)

    def finish_file(self, number: int, path: str, ownership: Ownership, *, force: bool) -> Entry:
        """Give a file from `begin_file` its name."""
        self.tree.sync(number)
        with self.tree.transaction():
            parent, name = self._file_location(path, ownership, make_parents=force)
            old = self.tree.find(parent, name) if force else None
            if old:
                # A new inode takes the name, so whoever is reading the old file can finish it.
                self.tree.unlink(parent, name, is_directory=False)
                self.tree.change(number, uid=old.uid, gid=old.gid, mode=old.mode)
            node = self._set_ownership(self.tree.link(parent, name, self.tree.node(number)), ownership)
        return self._synced_entry(path, node)

    def release(self, holder: str) -> None:
        """Close every file that the holder has open."""
        with self.tree.transaction():
            self.tree.replace_holds(holder, ())

    def _remove_or_descend(self, pending: list[tuple[int, bytes]]) -> None:
        """Remove the last pending entry, or if it has children, put those after it."""
        parent, name = pending[-1]
        node = self.tree.find(parent, name)
        if node:
            children = self.tree.entries(node.id, 0, _REMOVALS_PER_TRANSACTION)
            if children:
                pending.extend((node.id, child_name) for _, child_name, _ in children)
                return
            self.tree.unlink(parent, name, is_directory=node.is_directory)
        pending.pop()

    def _resolve(self, names: tuple[bytes, ...], *, follow: bool, start: int = ROOT) -> Inode:
        """Return the inode that the names lead to. `follow` says whether a link in the last place is followed."""
        node = self.tree.node(start)
        pending = list(reversed(names))
        links_followed = 0
        while pending:
            if not node.is_directory:
                raise os_error(errno.ENOTDIR)
            name = pending.pop()
            if name in (b"", b"."):
                continue
            if name == b"..":
                node = self.tree.node(self.tree.parent(node.id))
                continue
            child = self.tree.child(node.id, name)
            if child.target and (follow or pending):
                links_followed += 1
                if links_followed > _MAX_LINKS:
                    raise os_error(errno.ELOOP)
                pending += reversed(child.target.split(b"/"))
                if child.target.startswith(b"/"):
                    node = self.tree.node(ROOT)
            else:
                node = child
        return node

    def _parent_and_name(self, path: str, ownership: Ownership, *, make_parents: bool) -> tuple[int, bytes]:
        """Return the number of the path's parent directory, and its last name. The root's name is empty."""
        *parent_names, name = _components(path) or (b"",)
        parent = ROOT
        for parent_name in parent_names:
            if make_parents and not self.tree.find(parent, parent_name):
                self._new_directory(parent, parent_name, ownership._replace(mode=None))
            parent = self._resolve((parent_name, b"."), follow=True, start=parent).id
        return parent, name

    def _file_location(self, path: str, ownership: Ownership, *, make_parents: bool) -> tuple[int, bytes]:
        """Return the directory and the name that a file written to that path gets, after following any links."""
        parent, name = self._parent_and_name(path, ownership, make_parents=make_parents)
        for _ in range(_MAX_LINKS):
            if name in (b"", b".", b".."):
                raise os_error(errno.EISDIR)
            node = self.tree.find(parent, name)
            if not node or not node.target:
                return parent, name
            *parent_names, name = node.target.split(b"/")
            start = ROOT if node.target.startswith(b"/") else parent
            parent = self._resolve((*parent_names, b"."), follow=True, start=start).id
        raise os_error(errno.ELOOP)

    def _new_directory(self, parent: int, name: bytes, ownership: Ownership) -> Inode:
        if not name:
            raise os_error(errno.EEXIST)
        node = self.tree.make(stat.S_IFDIR | 0o777, FIRST_USER, FIRST_USER)
        return self._set_ownership(self.tree.link(parent, name, node), ownership)

    def _set_ownership(self, node: Inode, ownership: Ownership) -> Inode:
        fields = {name: value for name, value in ownership._asdict().items() if value is not None}
        if ownership.mode is not None:
            fields["mode"] = stat.S_IFMT(node.mode) | stat.S_IMODE(ownership.mode)
        return self.tree.change(node.id, **fields)

    def _descendants(self, top: Entry, depth: int) -> Iterator[Entry]:
        children = self.tree.entries(top.node.id, 0, MAX_LISTED_ENTRIES + 1)
        for _, name, node in sorted(children, key=lambda child: child[1]):
            entry = Entry(os.path.join(top.path, name.decode(errors="replace")), node)
            yield entry
            if node.is_directory and depth > 1:
                yield from self._descendants(entry, depth - 1)

    def _synced_entry(self, path: str, node: Inode) -> Entry:
        self.tree.sync()
        return Entry(_normalised(path), node)


def _normalised(path: str) -> str:
    return os.path.normpath("/" + path.lstrip("/"))


def _components(path: str) -> tuple[bytes, ...]:
    return tuple(name.encode(errors="replace") for name in _normalised(path).split("/") if name)
