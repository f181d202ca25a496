"""Reads and changes a volume's files by inode number. A failure is the `OSError` that a local filesystem gives."""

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
_MAX_STORED_REPLIES = 4096
_MAX_UNSYNCED = 10_000
_INODE_COLUMNS = "nodes.id, mode, uid, gid, links, size, atime_ns, mtime_ns, ctime_ns, target"


class Inode(NamedTuple):
    """Describes one file, directory or symbolic link."""

    id: int
    mode: int
    uid: int
    gid: int
    links: int
    """An inode with no links is an orphan, and lasts while anyone holds it open."""
    size: int
    atime_ns: int
    mtime_ns: int
    ctime_ns: int
    target: bytes | None
    """A symbolic link points here."""

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)


class SpaceLimits(NamedTuple):
    """Limits how far a volume may grow."""

    quota_bytes: int
    spare_host_bytes: int
    """No volume grows while the host's disk has less free."""


def os_error(code: int) -> OSError:
    return OSError(code, os.strerror(code))


class Tree:
    """Gives access to one volume. Make every change inside `transaction`, and use it from one thread at a time."""

    def __init__(self, directory: str, limits: SpaceLimits) -> None:
        self._directory = directory
        self._limits = limits
        self._index = index.connect(directory)
        self._execute = self._index.execute
        self._unsynced: set[int] = set()
        self._may_have_orphans = False

    def close(self) -> None:
        self._index.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._index:
            self._execute("BEGIN IMMEDIATE")
            yield
        # This comes after the commit, or a change that is rolled back would have lost its bytes.
        if self._may_have_orphans:
            self._delete_orphans()
        if len(self._unsynced) > _MAX_UNSYNCED:
            self.sync()

    def node(self, number: int) -> Inode:
        row = self._execute(f"SELECT {_INODE_COLUMNS} FROM nodes WHERE id = ?", [number]).fetchone()
        if row is None:
            raise os_error(errno.ESTALE)
        return Inode(*row)

    def find(self, directory: int, name: bytes) -> Inode | None:
        """Return the inode that has that name in the directory, or None."""
        if len(name) > MAX_NAME_BYTES:
            raise os_error(errno.ENAMETOOLONG)
        query = f"SELECT {_INODE_COLUMNS} FROM entries JOIN nodes ON nodes.id = node WHERE folder = ? AND name = ?"
        row = self._execute(query, [directory, name]).fetchone()
        return Inode(*row) if row else None

    def child(self, directory: int, name: bytes) -> Inode:
        found = self.find(directory, name)
        if found is None:
            raise os_error(errno.ENOENT)
        return found

    def parent(self, directory: int) -> int:
        row = self._execute("SELECT folder FROM entries WHERE node = ?", [directory]).fetchone()
        return int(row[0]) if row else ROOT

    def entries(self, directory: int, after: int, limit: int) -> list[tuple[int, bytes, Inode]]:
        """Return each entry's position, name and inode. A position stays the same while other entries come and go."""
        query = f"SELECT entries.id, name, {_INODE_COLUMNS} FROM entries JOIN nodes ON nodes.id = node WHERE folder = ?"
        rows = self._execute(f"{query} AND entries.id > ? ORDER BY entries.id LIMIT ?", [directory, after, limit])
        return [(position, name, Inode(*node)) for position, name, *node in rows]

    def space(self) -> tuple[int, int]:
        """Return the quota, and how much the volume may still grow, in bytes."""
        host = os.statvfs(self._directory)
        (used,) = self._execute("SELECT bytes FROM usage").fetchone()
        left_in_quota = self._limits.quota_bytes - used
        left_on_host = host.f_bavail * host.f_frsize - self._limits.spare_host_bytes
        return self._limits.quota_bytes, max(min(left_in_quota, left_on_host), 0)

    def make(self, mode: int, uid: int, gid: int, target: bytes | None = None) -> Inode:
        """Make an inode that has no name. Link it or hold it in the same transaction."""
        if target is not None and not 0 < len(target) <= MAX_TARGET_BYTES:
            raise os_error(errno.ENAMETOOLONG)
        self._require_space(2 * index.BLOCK_BYTES)
        now = time.time_ns()
        row = (mode, uid, gid, 0, len(target or b""), now, now, now, target)
        inserted = self._execute("INSERT INTO nodes VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        return self.node(inserted.lastrowid or 0)

    def link(self, directory: int, name: bytes, node: Inode) -> Inode:
        self._require_space(1)
        self._add_entry(directory, name, node)
        return self.change(node.id, links=node.links + 1)

    def unlink(self, directory: int, name: bytes, *, is_directory: bool) -> None:
        node = self.child(directory, name)
        if node.is_directory != is_directory:
            raise os_error(errno.EISDIR if node.is_directory else errno.ENOTDIR)
        if is_directory and self.entries(node.id, 0, 1):
            raise os_error(errno.ENOTEMPTY)
        self._remove_entry(directory, name)
        self.change(node.id, links=node.links - 1)
        self._may_have_orphans = True

    def rename(self, directory: int, name: bytes, new_directory: int, new_name: bytes, *, replace: bool) -> None:
        node = self.child(directory, name)
        # A directory cannot be moved into itself.
        ancestor = new_directory
        while node.is_directory and ancestor != ROOT:
            if ancestor == node.id:
                raise os_error(errno.EINVAL)
            ancestor = self.parent(ancestor)
        replaced = self.find(new_directory, new_name) if replace else None
        if replaced:
            if replaced.id == node.id:
                return
            self.unlink(new_directory, new_name, is_directory=node.is_directory)
        self._add_entry(new_directory, new_name, node)
        self._remove_entry(directory, name)
        self.change(node.id)

    def change(self, number: int, **fields: int) -> Inode:
        """Set fields of an inode, and its ctime. To set the size, use `resize`."""
        fields["ctime_ns"] = time.time_ns()
        assignments = ", ".join(f"{name} = ?" for name in fields)
        self._execute(f"UPDATE nodes SET {assignments} WHERE id = ?", [*fields.values(), number])
        return self.node(number)

    def read(self, number: int, offset: int, length: int) -> bytes:
        """Return up to that many bytes. Call this outside a transaction."""
        length = max(min(length, self._regular_file(number).size - offset), 0)
        if not length:
            return b""
        with suppress(FileNotFoundError):
            return self._read_data(number, offset, length)
        with self.transaction():
            self.node(number)  # This raises if the file was deleted meanwhile.
            return self._read_data(number, offset, length) if self._ensure_data(number) else bytes(length)

    def stream(self, number: int, chunk_bytes: int) -> Generator[bytes]:
        """Yield an empty chunk once the file is open, and then its bytes, even if it is deleted meanwhile."""
        size = self._regular_file(number).size
        with self._open_data(number, os.O_RDONLY | os.O_CREAT) as file:
            yield b""
            for offset in range(0, size, chunk_bytes):
                length = min(chunk_bytes, size - offset)
                yield os.pread(file, length, offset).ljust(length, b"\0")

    def write(self, number: int, offset: int | None, data: bytes) -> None:
        """Write the data at the offset, or with no offset append it."""
        node = self._regular_file(number)
        offset = node.size if offset is None else offset
        self._set_size(node, max(node.size, offset + len(data)))
        with self._open_data(number, os.O_WRONLY | os.O_CREAT) as file:
            if offset > node.size:
                os.ftruncate(file, node.size)  # A write that was cut short may have left bytes in the gap.
            while data:
                written = os.pwrite(file, data, offset)
                data = data[written:]
                offset += written

    def resize(self, number: int, size: int) -> None:
        node = self._regular_file(number)
        self._set_size(node, size)
        if self._ensure_data(number):
            with self._open_data(number, os.O_WRONLY) as file:
                os.ftruncate(file, min(size, node.size))

    def hold(self, holder: str, number: int, count: int) -> None:
        """Count that the holder has opened the file, or with a negative count that it has closed it."""
        upsert = "INSERT INTO holds VALUES (?, ?, ?) ON CONFLICT (node, holder) DO UPDATE SET count = count + ?"
        self._execute(upsert, [number, holder, count, count])
        if self._execute("DELETE FROM holds WHERE node = ? AND holder = ? AND count <= 0", [number, holder]).rowcount:
            self._may_have_orphans = True

    def replace_holds(self, holder: str, counts: Iterable[tuple[int, int]]) -> None:
        """Set all of a holder's holds, from pairs of an inode number and a count. Unknown inodes are skipped."""
        self._execute("DELETE FROM holds WHERE holder = ?", [holder])
        known = "INSERT OR REPLACE INTO holds SELECT id, ?, ? FROM nodes WHERE id = ?"
        self._index.executemany(known, ((holder, count, number) for number, count in counts))
        self._may_have_orphans = True

    def holders(self) -> set[str]:
        return {holder for (holder,) in self._execute("SELECT DISTINCT holder FROM holds")}

    def store_reply(self, request: bytes, reply: bytes) -> None:
        """Store the reply to a FUSE request, in case the guest sends the request again."""
        last = self._execute("INSERT INTO replies VALUES (NULL, ?, ?)", [request, reply]).lastrowid or 0
        self._execute("DELETE FROM replies WHERE id <= ?", [last - _MAX_STORED_REPLIES])

    def stored_reply(self, request: bytes) -> bytes | None:
        row = self._execute("SELECT reply FROM replies WHERE request = ?", [request]).fetchone()
        return bytes(row[0]) if row else None

    def sync(self, *numbers: int) -> None:
        """Sync those files to disk, or else all that were written through this object, and then the index."""
        for number in numbers or list(self._unsynced):
            with suppress(FileNotFoundError), self._open_data(number, os.O_RDONLY) as file:
                os.fsync(file)
            self._unsynced.discard(number)
        # The index itself is never opened here, since closing it would drop this process's locks on it.
        for name in (DATA, f"{INDEX}-wal", ""):
            # A cluster's volume has no log.
            with suppress(FileNotFoundError), _opened(os.path.join(self._directory, name), os.O_RDONLY) as file:
                os.fsync(file)

    def erase(self) -> None:
        """Delete every inode, so that whoever still has the volume open gets errors."""
        self._index.executescript("DELETE FROM entries; DELETE FROM nodes")

    def _add_entry(self, directory: int, name: bytes, node: Inode) -> None:
        if name in (b"", b".", b"..") or b"/" in name or b"\0" in name:
            raise os_error(errno.EINVAL)
        parent = self.node(directory)
        if not parent.links:
            raise os_error(errno.ENOENT)
        if not parent.is_directory:
            raise os_error(errno.ENOTDIR)
        if self.find(directory, name):
            raise os_error(errno.EEXIST)
        self._execute("INSERT INTO entries VALUES (NULL, ?, ?, ?)", [directory, name, node.id])
        self.change(directory, mtime_ns=time.time_ns())

    def _remove_entry(self, directory: int, name: bytes) -> None:
        self._execute("DELETE FROM entries WHERE folder = ? AND name = ?", [directory, name])
        self.change(directory, mtime_ns=time.time_ns())

    def _regular_file(self, number: int) -> Inode:
        node = self.node(number)
        if not stat.S_ISREG(node.mode):
            raise os_error(errno.EISDIR if node.is_directory else errno.EINVAL)
        return node

    def _set_size(self, node: Inode, size: int) -> None:
        if size < 0:
            raise os_error(errno.EINVAL)
        self._require_space((size // index.BLOCK_BYTES - node.size // index.BLOCK_BYTES) * index.BLOCK_BYTES)
        self.change(node.id, size=size, mtime_ns=time.time_ns())

    def _require_space(self, more_bytes: int) -> None:
        if more_bytes > 0 and more_bytes > self.space()[1]:
            raise os_error(errno.ENOSPC)

    def _delete_orphans(self) -> None:
        """Delete the orphans that nobody holds. The bytes go first, so that after a crash the inode leads to them."""
        self._may_have_orphans = False
        unheld = "SELECT id, mode FROM nodes WHERE links = 0 AND id NOT IN (SELECT node FROM holds)"
        if self._execute(unheld).fetchone():
            with self._index:
                self._execute("BEGIN IMMEDIATE")
                for number, mode in self._execute(unheld).fetchall():
                    with suppress(FileNotFoundError):
                        if stat.S_ISREG(mode) and self._ensure_data(number):
                            os.unlink(self._data_path(number))
                    self._execute("DELETE FROM nodes WHERE id = ?", [number])

    def _ensure_data(self, number: int) -> bool:
        """Make the file for an inode's bytes if it seems to be missing. Return False if it is, and there is no room.

        That file is made at the first write. An NFS client remembers that it was missing even after another host has
        made it, and only an attempt to create it is sure to reach the server. Call this inside a transaction, so that
        no file is made for an inode that is being deleted.
        """
        if os.path.lexists(self._data_path(number)):
            return True
        try:
            with self._open_data(number, os.O_RDONLY | os.O_CREAT):
                return True
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            return False

    def _read_data(self, number: int, offset: int, length: int) -> bytes:
        with self._open_data(number, os.O_RDONLY) as file:
            # What a crash of the host kept from the disk reads as zeros, as a hole does.
            return os.pread(file, length, offset).ljust(length, b"\0")

    def _data_path(self, number: int) -> str:
        return os.path.join(self._directory, DATA, f"{number:d}")

    @contextmanager
    def _open_data(self, number: int, flags: int) -> Iterator[int]:
        with _opened(self._data_path(number), flags) as file:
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
