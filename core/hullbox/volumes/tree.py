"""A volume's files, by number. Failures are `OSError`s with the code that a local filesystem would give."""

import errno
import os
import stat
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from hullbox.volumes import index
from hullbox.volumes.index import DATA, INDEX, ROOT

MAX_NAME_BYTES = 255
MAX_TARGET_BYTES = 4095
_KEPT_REPLIES = 4096
_MAX_UNSYNCED = 10_000
_NODE = "nodes.id, mode, uid, gid, links, size, atime_ns, mtime_ns, ctime_ns, target"


class Inode(NamedTuple):
    id: int
    mode: int
    uid: int
    gid: int
    links: int
    """With none it is an orphan, and lasts while anyone holds it open."""
    size: int
    atime_ns: int
    mtime_ns: int
    ctime_ns: int
    target: bytes | None

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


class SpaceLimits(NamedTuple):
    quota_bytes: int
    spare_host_bytes: int
    """No volume grows while the host's disk has less free."""


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class Tree:
    """Make every change inside `changing`. One thread may use it at a time."""

    def __init__(self, folder: str, room: SpaceLimits) -> None:
        self._folder = folder
        self._room = room
        self._index = index.connect(folder)
        self._run = self._index.execute
        self._unsynced: set[int] = set()
        self._has_orphans = False

    def close(self) -> None:
        self._index.close()

    @contextmanager
    def changing(self) -> Iterator[None]:
        with self._index:
            self._run("BEGIN IMMEDIATE")
            yield
        # Only now, or a change that is rolled back would have lost its bytes.
        if self._has_orphans:
            self._drop_orphans()
        if len(self._unsynced) > _MAX_UNSYNCED:
            self.sync()

    def node(self, number: int) -> Inode:
        if (row := self._run(f"SELECT {_NODE} FROM nodes WHERE id = ?", [number]).fetchone()) is None:
            raise failure(errno.ESTALE)
        return Inode(*row)

    def find(self, folder: int, name: bytes) -> Inode | None:
        if len(name) > MAX_NAME_BYTES:
            raise failure(errno.ENAMETOOLONG)
        query = f"SELECT {_NODE} FROM entries JOIN nodes ON nodes.id = node WHERE folder = ? AND name = ?"
        row = self._run(query, [folder, name]).fetchone()
        return Inode(*row) if row else None

    def child(self, folder: int, name: bytes) -> Inode:
        if (found := self.find(folder, name)) is None:
            raise failure(errno.ENOENT)
        return found

    def parent(self, folder: int) -> int:
        row = self._run("SELECT folder FROM entries WHERE node = ?", [folder]).fetchone()
        return int(row[0]) if row else ROOT

    def entries(self, folder: int, after: int, limit: int) -> list[tuple[int, bytes, Inode]]:
        """Each with its position, which stays the same while others come and go."""
        query = f"SELECT entries.id, name, {_NODE} FROM entries JOIN nodes ON nodes.id = node WHERE folder = ?"
        rows = self._run(f"{query} AND entries.id > ? ORDER BY entries.id LIMIT ?", [folder, after, limit])
        return [(position, name, Inode(*node)) for position, name, *node in rows]

    def space(self) -> tuple[int, int]:
        """The quota and what is free of it, in bytes."""
        host = os.statvfs(self._folder)
        left = self._room.quota_bytes - self._run("SELECT bytes FROM usage").fetchone()[0]
        return self._room.quota_bytes, max(min(left, host.f_bavail * host.f_frsize - self._room.spare_host_bytes), 0)

    def make(self, mode: int, uid: int, gid: int, target: bytes | None = None) -> Inode:
        """An orphan. Link it or hold it in the same change."""
        if target is not None and not 0 < len(target) <= MAX_TARGET_BYTES:
            raise failure(errno.ENAMETOOLONG)
        self._require_room(2 * index.BLOCK_BYTES)
        row = (mode, uid, gid, 0, len(target or b""), *[time.time_ns()] * 3, target)
        return self.node(self._run("INSERT INTO nodes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row).lastrowid or 0)

    def link(self, folder: int, name: bytes, node: Inode) -> Inode:
        self._require_room(1)
        self._enter(folder, name, node)
        return self.change(node.id, links=node.links + 1)

    def unlink(self, folder: int, name: bytes, *, is_folder: bool) -> None:
        node = self.child(folder, name)
        if node.is_folder != is_folder:
            raise failure(errno.EISDIR if node.is_folder else errno.ENOTDIR)
        if is_folder and self.entries(node.id, 0, 1):
            raise failure(errno.ENOTEMPTY)
        self._leave(folder, name)
        self.change(node.id, links=node.links - 1)
        self._has_orphans = True

    def rename(self, folder: int, name: bytes, new_folder: int, new_name: bytes, *, replace: bool) -> None:
        node, above = self.child(folder, name), new_folder
        while node.is_folder and above != ROOT:
            if above == node.id:
                raise failure(errno.EINVAL)
            above = self.parent(above)
        if replace and (there := self.find(new_folder, new_name)):
            if there.id == node.id:
                return
            self.unlink(new_folder, new_name, is_folder=node.is_folder)
        self._enter(new_folder, new_name, node)
        self._leave(folder, name)
        self.change(node.id)

    def change(self, number: int, **fields: int) -> Inode:
        """Takes fields of `Inode`, but not the size."""
        fields["ctime_ns"] = time.time_ns()
        assignments = ", ".join(f"{name} = ?" for name in fields)
        self._run(f"UPDATE nodes SET {assignments} WHERE id = ?", [*fields.values(), number])
        return self.node(number)

    def read(self, number: int, offset: int, length: int) -> bytes:
        length = max(min(length, self._file(number).size - offset), 0)
        # What a crash of the host kept from the disk reads as zeros, as a hole does.
        with suppress(FileNotFoundError), self._bytes(number, os.O_RDONLY) as file:
            return os.pread(file, length, offset).ljust(length, b"\0")
        self.node(number)
        return bytes(length)

    def stream(self, number: int, chunk_bytes: int) -> Generator[bytes]:
        """First an empty chunk, by which it holds on to the bytes that the file has now."""
        size = self._file(number).size
        with self._bytes(number, os.O_RDONLY | os.O_CREAT) as file:
            yield b""
            for offset in range(0, size, chunk_bytes):
                yield os.pread(file, length := min(chunk_bytes, size - offset), offset).ljust(length, b"\0")

    def write(self, number: int, offset: int | None, data: bytes) -> None:
        """With no offset it appends."""
        node = self._file(number)
        offset = node.size if offset is None else offset
        self._set_size(node, max(node.size, offset + len(data)))
        with self._bytes(number, os.O_WRONLY | os.O_CREAT) as file:
            if offset > node.size:
                os.ftruncate(file, node.size)  # A write that was cut short may have left bytes in the gap.
            while data:
                written = os.pwrite(file, data, offset)
                data, offset = data[written:], offset + written

    def resize(self, number: int, size: int) -> None:
        self._set_size(node := self._file(number), size)
        with suppress(FileNotFoundError), self._bytes(number, os.O_WRONLY) as file:
            os.ftruncate(file, min(size, node.size))

    def hold(self, holder: str, number: int, count: int) -> None:
        """Count an opening, or with a negative number a closing."""
        upsert = "INSERT INTO holds VALUES (?, ?, ?) ON CONFLICT (node, holder) DO UPDATE SET count = count + ?"
        self._run(upsert, [number, holder, count, count])
        if self._run("DELETE FROM holds WHERE node = ? AND holder = ? AND count <= 0", [number, holder]).rowcount:
            self._has_orphans = True

    def replace_holds(self, holder: str, counts: Iterable[tuple[int, int]]) -> None:
        self._run("DELETE FROM holds WHERE holder = ?", [holder])
        known = "INSERT OR REPLACE INTO holds SELECT id, ?, ? FROM nodes WHERE id = ?"
        self._index.executemany(known, ((holder, count, number) for number, count in counts))
        self._has_orphans = True

    def holders(self) -> set[str]:
        return {holder for (holder,) in self._run("SELECT DISTINCT holder FROM holds")}

    def remember(self, request: bytes, reply: bytes) -> None:
        last = self._run("INSERT INTO replies VALUES (NULL, ?, ?)", [request, reply]).lastrowid or 0
        self._run("DELETE FROM replies WHERE id <= ?", [last - _KEPT_REPLIES])

    def recall(self, request: bytes) -> bytes | None:
        row = self._run("SELECT reply FROM replies WHERE request = ?", [request]).fetchone()
        return bytes(row[0]) if row else None

    def sync(self, *numbers: int) -> None:
        """Put those files on disk, or else all that were written through this object, and then the index."""
        for number in numbers or list(self._unsynced):
            with suppress(FileNotFoundError), self._bytes(number, os.O_RDONLY) as file:
                os.fsync(file)
            self._unsynced.discard(number)
        # Never the index itself: closing it would drop this process's locks on it.
        for name in (DATA, f"{INDEX}-wal", ""):
            # A cluster's volume has no log.
            with suppress(FileNotFoundError), _opened(os.path.join(self._folder, name), os.O_RDONLY) as file:
                os.fsync(file)

    def erase(self) -> None:
        """Whoever still has the volume open gets errors from now on."""
        self._index.executescript("DELETE FROM entries; DELETE FROM nodes")

    def _enter(self, folder: int, name: bytes, node: Inode) -> None:
        if name in (b"", b".", b"..") or b"/" in name or b"\0" in name:
            raise failure(errno.EINVAL)
        if not (above := self.node(folder)).is_folder or not above.links:
            raise failure(errno.ENOTDIR if above.links else errno.ENOENT)
        if self.find(folder, name):
            raise failure(errno.EEXIST)
        self._run("INSERT INTO entries VALUES (NULL, ?, ?, ?)", [folder, name, node.id])
        self.change(folder, mtime_ns=time.time_ns())

    def _leave(self, folder: int, name: bytes) -> None:
        self._run("DELETE FROM entries WHERE folder = ? AND name = ?", [folder, name])
        self.change(folder, mtime_ns=time.time_ns())

    def _file(self, number: int) -> Inode:
        if not stat.S_ISREG((node := self.node(number)).mode):
            raise failure(errno.EISDIR if node.is_folder else errno.EINVAL)
        return node

    def _set_size(self, node: Inode, size: int) -> None:
        if size < 0:
            raise failure(errno.EINVAL)
        self._require_room((size // index.BLOCK_BYTES - node.size // index.BLOCK_BYTES) * index.BLOCK_BYTES)
        self.change(node.id, size=size, mtime_ns=time.time_ns())

    def _require_room(self, more_bytes: int) -> None:
        if more_bytes > 0 and more_bytes > self.space()[1]:
            raise failure(errno.ENOSPC)

    def _drop_orphans(self) -> None:
        """The bytes go first, so that a crash leaves the record by which the next change finds them."""
        self._has_orphans = False
        unheld = "SELECT id FROM nodes WHERE links = 0 AND id NOT IN (SELECT node FROM holds)"
        if self._run(unheld).fetchone():
            with self._index:
                self._run("BEGIN IMMEDIATE")
                for (number,) in self._run(unheld).fetchall():
                    with suppress(FileNotFoundError):
                        os.unlink(self._path(number))
                    self._run("DELETE FROM nodes WHERE id = ?", [number])

    def _path(self, number: int) -> str:
        return os.path.join(self._folder, DATA, f"{number:d}")

    @contextmanager
    def _bytes(self, number: int, flags: int) -> Iterator[int]:
        with _opened(self._path(number), flags) as file:
            if flags & os.O_WRONLY:
                self._unsynced.add(number)
            if flags & os.O_CREAT and os.fstat(file).st_mode & 0o060 != 0o060:
                os.fchmod(file, 0o660)
            yield file


@contextmanager
def _opened(path: str, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o660)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
