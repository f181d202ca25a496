"""Writes a volume to an archive as it is at one moment, while sandboxes and uploads change it.

Every change to a volume is made under its index's write lock, and gives the file a new ctime there. So the files are
first written without the lock. Then, under the lock, the index and the files that have changed since are copied aside,
and those copies replace the earlier ones in the archive.
"""

import sqlite3
import stat
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from hullbox.backup.archive.writer import ArchiveWriter
from hullbox.backup.space import SpaceGuard
from hullbox.host import files
from hullbox.store.backups.copying import copy_sqlite
from hullbox.volumes import index

MAX_LOCK_SECONDS = 20
"""Writers wait for the lock for three times as long before they fail."""
_MAX_PASSES = 3
_SMALL_CHANGE_BYTES = 64 * files.MIB
_SLOWEST_COPY_BYTES_PER_SECOND = 50 * files.MIB
_DIRECTORY_MODE = 0o770
_FILE_MODE = 0o660


class FileVersion(NamedTuple):
    """Identifies the content of a volume's file."""

    size: int
    ctime_ns: int


def files_with_content(connection: sqlite3.Connection) -> dict[int, FileVersion]:
    """Return the version of each regular file that is not empty, by its inode number."""
    rows = connection.execute("SELECT id, mode, size, ctime_ns FROM nodes WHERE size > 0 ORDER BY id")
    return {number: FileVersion(size, ctime_ns) for number, mode, size, ctime_ns in rows if stat.S_ISREG(mode)}


class VolumeWriter:
    """Adds the volume in `directory` to an archive under `name`. `scratch` is a path that it may use meanwhile."""

    def __init__(self, archive: ArchiveWriter, name: str, directory: Path, scratch: Path, space: SpaceGuard) -> None:
        self._archive = archive
        self._name = name
        self._directory = directory
        self._scratch = scratch
        self._space = space
        self._written: dict[int, FileVersion] = {}

    def write(self) -> int:
        """Return how many files were too large to copy under the lock, and so may mix earlier and later writes.

        If the volume is deleted meanwhile, this raises FileNotFoundError, and the caller withdraws it.
        """
        # Accounts without root can write here, and must not lead the backup to other files.
        if any((self._directory / name).is_symlink() for name in (index.INDEX, index.DATA)):
            raise FileNotFoundError(f"{self._directory} holds a symbolic link")
        self._scratch.mkdir()
        try:
            with closing(index.connect(str(self._directory))) as connection:
                self._archive.add_directory(self._name, _DIRECTORY_MODE)
                self._archive.add_directory(f"{self._name}/{index.DATA}", _DIRECTORY_MODE)
                self._write_without_lock(connection)
                versions, copied = self._copy_aside(connection)
            self._directory.stat()  # A delete renames the directory before it erases the index.

            changed = self._changed(versions)
            for number, version in changed.items():
                self._write_file(number, version, self._scratch if number in copied else self._directory / index.DATA)
            for number in self._written.keys() - versions.keys():
                self._archive.remove(self._member(number))
            self._archive.add_file(f"{self._name}/{index.INDEX}", self._scratch / index.INDEX)
            return len(changed.keys() - copied)
        finally:
            files.remove_tree(self._scratch)

    def _write_without_lock(self, connection: sqlite3.Connection) -> None:
        """Write the files, and then those that have changed, for as long as that leaves much less to do."""
        previous_bytes = None
        for _ in range(_MAX_PASSES):
            changed = self._changed(files_with_content(connection))
            changed_bytes = sum(version.size for version in changed.values())
            if previous_bytes is not None and not _SMALL_CHANGE_BYTES < changed_bytes < previous_bytes / 2:
                return
            for number, version in changed.items():
                self._write_file(number, version, self._directory / index.DATA)
            previous_bytes = changed_bytes

    def _copy_aside(self, connection: sqlite3.Connection) -> tuple[dict[int, FileVersion], set[int]]:
        """Copy the index and the changed files under the lock. Return every file's version, and those copied."""
        has_reflinks = (
            files.has_reflinks(self._scratch) and self._scratch.stat().st_dev == self._directory.stat().st_dev
        )
        copied = set()
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            deadline = time.monotonic() + MAX_LOCK_SECONDS
            self._space.require((self._directory / index.INDEX).stat().st_size)
            copy_sqlite(self._directory / index.INDEX, self._scratch / index.INDEX)
            (self._scratch / index.INDEX).chmod(_FILE_MODE)
            versions = files_with_content(connection)
            for number, version in sorted(self._changed(versions).items(), key=lambda item: item[1].size):
                with suppress(FileNotFoundError):
                    source = self._directory / index.DATA / str(number)
                    needed_bytes = 0 if has_reflinks else min(version.size, source.stat().st_blocks * 512)
                    if time.monotonic() + needed_bytes / _SLOWEST_COPY_BYTES_PER_SECOND > deadline:
                        continue
                    self._space.require(needed_bytes)
                    files.clone(source, self._scratch / str(number), mode=_FILE_MODE, uid=None)
                copied.add(number)
        return versions, copied

    def _changed(self, versions: dict[int, FileVersion]) -> dict[int, FileVersion]:
        return {number: version for number, version in versions.items() if self._written.get(number) != version}

    def _write_file(self, number: int, version: FileVersion, directory: Path) -> None:
        try:
            self._archive.add_file(self._member(number), directory / str(number), version.size)
        except FileNotFoundError:
            # It has been deleted since, or a crash of the host has lost it. The volume too reads that as zeros.
            self._archive.add_holes(self._member(number), version.size, _FILE_MODE)
        self._written[number] = version

    def _member(self, number: int) -> str:
        return f"{self._name}/{index.DATA}/{number}"
