"""A volume's files by path. Links are followed as if the volume were the whole filesystem. Everything blocks."""

import errno
import os
import stat
from collections.abc import Generator, Iterator
from typing import NamedTuple

from hullbox.volumes.index import FIRST_USER, ROOT
from hullbox.volumes.tree import Inode, Tree, failure

MAX_LISTED_ENTRIES = 100_000
CHUNK_BYTES = 1024 * 1024
_MAX_LINKS = 40
_BATCH = 256


class Entry(NamedTuple):
    path: str
    node: Inode


class Ownership(NamedTuple):
    """None keeps what is there. What is new is the first user's, and open to all, since `user` may have any uid."""

    uid: int | None = None
    gid: int | None = None
    mode: int | None = None


class Content:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    def describe(self, path: str, *, follow: bool = False) -> Entry:
        return Entry(_clean(path), self._walk(_names(path), follow=follow))

    def change(self, path: str, ownership: Ownership) -> Entry:
        with self.tree.changing():
            node = self._own(self._walk(_names(path), follow=True), ownership)
        return self._durable(path, node)

    def listing(self, path: str, depth: int) -> list[Entry]:
        """Depth first and sorted by name."""
        found: list[Entry] = []
        if not (top := self.describe(path, follow=True)).node.is_folder:
            raise failure(errno.ENOTDIR)
        for entry in self._below(top, depth):
            found.append(entry)
            if len(found) > MAX_LISTED_ENTRIES:
                raise OSError(errno.E2BIG, f"The listing is over {MAX_LISTED_ENTRIES} entries")
        return found

    def make_folder(self, path: str, ownership: Ownership, *, force: bool) -> Entry:
        with self.tree.changing():
            folder, name = self._place(path, ownership, force)
            if force and (there := self.tree.find(folder, name) if name else self.tree.node(ROOT)) and there.is_folder:
                return Entry(_clean(path), there)
            node = self._new_folder(folder, name, ownership)
        return self._durable(path, node)

    def remove(self, path: str) -> None:
        """With all that is below it, a batch at a time, so that others are not kept waiting."""
        if not (names := _names(path)):
            raise OSError(errno.EINVAL, "The root cannot be removed")
        pending = [(self._walk(names[:-1], follow=True).id, names[-1])]
        self.tree.child(*pending[0])
        while pending:
            with self.tree.changing():
                for _ in range(_BATCH):
                    if pending and (node := self.tree.find(*pending[-1])):
                        if inside := self.tree.entries(node.id, 0, _BATCH):
                            pending += [(node.id, name) for _, name, _ in inside]
                            continue
                        self.tree.unlink(*pending[-1], is_folder=node.is_folder)
                    del pending[-1:]
        self.tree.sync()

    def read(self, path: str) -> tuple[int, Generator[bytes]]:
        """The size and the bytes, which stay the same if the file is replaced or removed meanwhile."""
        with self.tree.changing():
            node = self._walk(_names(path), follow=True)
            next(chunks := self.tree.stream(node.id, CHUNK_BYTES))
        return node.size, chunks

    def begin_file(self, holder: str, path: str, *, force: bool) -> int:
        """A file that has no name until `finish_file`. Drop the holder's holds afterwards, whatever happened."""
        with self.tree.changing():
            if not force and self.tree.find(*self._beyond_links(*self._place(path, Ownership(), force))):
                raise failure(errno.EEXIST)
            node = self.tree.make(stat.S_IFREG | 0o666, FIRST_USER, FIRST_USER)
            self.tree.hold(holder, node.id, 1)
        return node.id

    def append(self, number: int, data: bytes) -> None:
        with self.tree.changing():
            self.tree.write(number, None, data)

    def finish_file(self, number: int, path: str, ownership: Ownership, *, force: bool) -> Entry:
        self.tree.sync(number)
        with self.tree.changing():
            folder, name = self._beyond_links(*self._place(path, ownership, force))
            if force and (old := self.tree.find(folder, name)):
                # A new file takes the name, so those who are reading the old one finish it.
                self.tree.unlink(folder, name, is_folder=False)
                self.tree.change(number, uid=old.uid, gid=old.gid, mode=old.mode)
            node = self._own(self.tree.link(folder, name, self.tree.node(number)), ownership)
        return self._durable(path, node)

    def release(self, holder: str) -> None:
        with self.tree.changing():
            self.tree.replace_holds(holder, ())

    def _walk(self, names: tuple[bytes, ...], *, follow: bool, start: int = ROOT) -> Inode:
        node, pending, links = self.tree.node(start), [*reversed(names)], 0
        while pending:
            if not node.is_folder:
                raise failure(errno.ENOTDIR)
            if (name := pending.pop()) in (b"", b".", b".."):
                node = self.tree.node(self.tree.parent(node.id)) if name == b".." else node
            elif (child := self.tree.child(node.id, name)).target and (follow or pending):
                if (links := links + 1) > _MAX_LINKS:
                    raise failure(errno.ELOOP)
                pending += reversed(child.target.split(b"/"))
                node = self.tree.node(ROOT) if child.target.startswith(b"/") else node
            else:
                node = child
        return node

    def _place(self, path: str, ownership: Ownership, make_parents: bool) -> tuple[int, bytes]:
        """The folder and the name. The root's name is empty."""
        folder, (*above, name) = ROOT, _names(path) or (b"",)
        for step in above:
            if make_parents and not self.tree.find(folder, step):
                self._new_folder(folder, step, ownership._replace(mode=None))
            folder = self._walk((step, b"."), follow=True, start=folder).id
        return folder, name

    def _beyond_links(self, folder: int, name: bytes) -> tuple[int, bytes]:
        """Where a file that is written under that name belongs."""
        for _ in range(_MAX_LINKS):
            if name in (b"", b".", b".."):
                raise failure(errno.EISDIR)
            if not (node := self.tree.find(folder, name)) or not node.target:
                return folder, name
            *above, name = node.target.split(b"/")
            folder = self._walk((*above, b"."), follow=True, start=ROOT if above[:1] == [b""] else folder).id
        raise failure(errno.ELOOP)

    def _new_folder(self, folder: int, name: bytes, ownership: Ownership) -> Inode:
        if not name:
            raise failure(errno.EEXIST)
        made = self.tree.make(stat.S_IFDIR | 0o777, FIRST_USER, FIRST_USER)
        return self._own(self.tree.link(folder, name, made), ownership)

    def _own(self, node: Inode, ownership: Ownership) -> Inode:
        fields = {name: value for name, value in ownership._asdict().items() if value is not None}
        if ownership.mode is not None:
            fields["mode"] = stat.S_IFMT(node.mode) | stat.S_IMODE(ownership.mode)
        return self.tree.change(node.id, **fields)

    def _below(self, top: Entry, depth: int) -> Iterator[Entry]:
        for _, name, node in sorted(self.tree.entries(top.node.id, 0, MAX_LISTED_ENTRIES + 1), key=lambda row: row[1]):
            yield (entry := Entry(os.path.join(top.path, name.decode(errors="replace")), node))
            if node.is_folder and depth > 1:
                yield from self._below(entry, depth - 1)

    def _durable(self, path: str, node: Inode) -> Entry:
        self.tree.sync()
        return Entry(_clean(path), node)


def _clean(path: str) -> str:
    return os.path.normpath("/" + path.lstrip("/"))


def _names(path: str) -> tuple[bytes, ...]:
    return tuple(name.encode(errors="replace") for name in _clean(path).split("/") if name)
