"""Checks an unpacked backup: its database is sound, and each record has its files with the right content."""

import asyncio
import hashlib
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import zstandard

from hullbox.backup.archive.format import BUCKET
from hullbox.backup.volumes import files_with_content
from hullbox.bucket.index import BLOCK_BYTES, Block, Index
from hullbox.bucket.objects import INDEX, PACK, SAVED
from hullbox.config.layout import Layout
from hullbox.domain.errors import HostError, UnusableSnapshotError
from hullbox.domain.sandboxes.lifecycle import State
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.engine.credentials.keyring import Keyring
from hullbox.host import checksums
from hullbox.host.checksums import Checksum
from hullbox.store.backends.sqlite import Sqlite
from hullbox.store.backups.editing import CopiedRecords
from hullbox.volumes import index as volume_index
from hullbox.worker.snapshots.manifest import Manifest
from hullbox.worker.storage.filesystem import Storage
from hullbox.worker.vmm.driver import DISK, KEPT


@dataclass
class Findings:
    """Counts what a backup holds, and lists what is wrong with it."""

    sandboxes: int = 0
    snapshots: int = 0
    volumes: int = 0
    problems: list[str] = field(default_factory=list)


def check(layout: Layout, bases: Mapping[Path, Path], *, is_cluster: bool) -> Findings:
    """Check the backup that was unpacked at `layout`. `bases` gives the file that each shares its blocks with."""
    if damage := _damage_of(layout.database):
        return Findings(problems=[f"The database is damaged: {damage}"])
    sandboxes, snapshot_ids, volume_ids = asyncio.run(_read_records(layout))
    problems = []
    try:
        Keyring(layout.keyring)
    except HostError:
        problems.append("The keys that encrypt credentials are damaged.")
    if is_cluster:
        problems += _BucketChecker(layout.root / BUCKET).check(snapshot_ids)
    else:
        problems += _StorageChecker(Storage(layout), bases).check(sandboxes, snapshot_ids)
    for volume_id in volume_ids:
        if damage := _damage_of_volume(layout.volumes / volume_id):
            problems.append(f"Volume {volume_id} is damaged: {damage}")
    return Findings(len(sandboxes), len(snapshot_ids), len(volume_ids), problems)


async def _read_records(layout: Layout) -> tuple[list[Sandbox], set[str], list[str]]:
    database = Sqlite(layout.database)
    try:
        await database.migrate()
        records = CopiedRecords(database)
        sandboxes = [sandbox for sandbox in await records.sandboxes() if sandbox.is_visible and not sandbox.build_id]
        return sandboxes, await records.snapshot_ids(), await records.volume_ids()
    finally:
        await database.close()


def _damage_of(database: Path) -> str | None:
    if not database.is_file() or not database.stat().st_size:
        return f"{database.name} is missing"
    try:
        with closing(sqlite3.connect(database)) as connection:
            (verdict,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
            if orphan := connection.execute("PRAGMA foreign_key_check").fetchone():
                return f"a row of {orphan[0]} refers to a missing row of {orphan[2]}"
    except sqlite3.Error as error:
        return str(error)
    return None if verdict == "ok" else str(verdict)


def _damage_of_volume(directory: Path) -> str | None:
    if damage := _damage_of(directory / volume_index.INDEX):
        return damage
    try:
        with closing(volume_index.connect(str(directory))) as connection:
            numbers = files_with_content(connection)
    except (sqlite3.Error, volume_index.UnknownFormatError) as error:
        return str(error)
    missing = sum(not (directory / volume_index.DATA / str(number)).is_file() for number in numbers)
    return f"the content of {missing} file(s) is missing" if missing else None


class _StorageChecker:
    """Compares a single machine's snapshots with their manifests. It reads the blocks that files share only once."""

    def __init__(self, storage: Storage, bases: Mapping[Path, Path]) -> None:
        self._storage = storage
        self._checksums_by_inode: dict[int, Checksum] = {}
        for path, base in bases.items():
            self._checksums_by_inode[path.stat().st_ino] = checksums.updated(path, base, self._checksum_of(base))

    def check(self, sandboxes: list[Sandbox], snapshot_ids: set[str]) -> Iterator[str]:
        directories = {f"The snapshot {name}": self._storage.snapshots / name for name in sorted(snapshot_ids)}
        for sandbox in sandboxes:
            # A server that stopped without a drain has left only the disk, which its next start recovers.
            is_unsettled = sandbox.state != State.SUSPENDED or sandbox.intent
            if not (is_unsettled and (self._storage.vms / sandbox.id / KEPT / DISK).exists()):
                directories[f"Sandbox {sandbox.id}"] = self._storage.suspended / sandbox.id
        for owner, directory in directories.items():
            try:
                self._check_snapshot(directory)
            except UnusableSnapshotError as error:
                yield f"{owner} is damaged: {error}"

    def _check_snapshot(self, directory: Path) -> None:
        expected = Manifest.read(directory).checksums
        for name in sorted({DISK, *expected}):
            if not (directory / name).is_file():
                raise UnusableSnapshotError(f"its {name} file is missing")
            if name in expected and self._checksum_of(directory / name) != expected[name]:
                raise UnusableSnapshotError(f"its {name} file does not match its checksum")

    def _checksum_of(self, path: Path) -> Checksum:
        inode = path.stat().st_ino
        if inode not in self._checksums_by_inode:
            self._checksums_by_inode[inode] = checksums.of(path)
        return self._checksums_by_inode[inode]


class _BucketChecker:
    """Compares the blocks of a cluster's snapshots with their hashes. Each object is a file in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._sound_blocks: set[Block] = set()

    def check(self, snapshot_ids: set[str]) -> Iterator[str]:
        for snapshot_id in sorted(snapshot_ids):
            try:
                index = Index.decode((self._directory / SAVED / f"{snapshot_id}{INDEX}").read_bytes())
                for block in set(index.all_blocks()) - self._sound_blocks:
                    self._check_block(block)
            except FileNotFoundError:
                yield f"The snapshot {snapshot_id} is damaged: one of its objects is missing"
            except UnusableSnapshotError as error:
                yield f"The snapshot {snapshot_id} is damaged: {error}"

    def _check_block(self, block: Block) -> None:
        with (self._directory / f"{block.pack}{PACK}").open("rb") as pack:
            pack.seek(block.start)
            frame = pack.read(block.end - block.start)
        try:
            data = zstandard.ZstdDecompressor().stream_reader(frame).read(BLOCK_BYTES)
        except zstandard.ZstdError:
            data = b""
        if hashlib.sha256(data).hexdigest() != block.sha256:
            raise UnusableSnapshotError("one of its blocks does not match its checksum")
        self._sound_blocks.add(block)
