"""Writes an installation's snapshots, volumes, imported images and keys to an archive."""

import sqlite3
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from hullbox.backup.archive.format import BUCKET
from hullbox.backup.archive.writer import ArchiveWriter
from hullbox.backup.space import SpaceGuard
from hullbox.backup.volumes import VolumeWriter
from hullbox.bucket import unpacking
from hullbox.bucket.index import Index
from hullbox.bucket.objects import INDEX, PACK, SAVED, SHARED, Bucket
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import UnusableSnapshotError
from hullbox.host import files
from hullbox.store.backups.copying import copy_sqlite
from hullbox.volumes.index import UnknownFormatError
from hullbox.worker.oci.confinement import WORK_PREFIX
from hullbox.worker.snapshots.verification import MEASUREMENTS_FILE
from hullbox.worker.storage.filesystem import Storage

_REQUEST_BYTES = 16 * files.MIB
_IMAGE_ATTEMPTS = 3


class ContentWriter:
    """Adds each kind of content under its path in a data directory, and collects the `problems` that it meets."""

    def __init__(
        self, archive: ArchiveWriter, settings: Settings, space: SpaceGuard, report: Callable[[str], None]
    ) -> None:
        self.problems: list[str] = []
        self._archive = archive
        self._volumes = settings.volumes
        self._layout = Layout(settings.data_dir)
        self._space = space
        self._report = report

    def add_snapshots(self, snapshot_ids: Collection[str], sandbox_directories: Mapping[str, Path]) -> None:
        """Add a single machine's snapshots. Each sandbox's directory becomes its state as a suspended sandbox."""
        storage = Storage(self._layout)
        wanted = {storage.snapshots / name: storage.snapshots / name for name in snapshot_ids}
        wanted |= {storage.suspended / name: directory for name, directory in sandbox_directories.items()}
        made_at = {}
        for target, directory in wanted.items():
            try:
                made_at[target] = min(path.stat().st_mtime for path in _files_in(directory) if path.suffix == ".json")
            except (FileNotFoundError, ValueError):
                self.problems.append(f"{self._name_of(target)} is not in the backup: its files are missing.")
        # With ancestors first, a file's base is one that it descends from, and is the same in the next backup.
        for target in sorted(made_at, key=lambda target: (made_at[target], target)):
            self._report(self._name_of(target))
            for path in _files_in(wanted[target]):
                self._archive.add_unchanging_file(self._name_of(target / path.name), path)

    def add_bucket(self, bucket: Bucket, snapshot_ids: Collection[str]) -> None:
        """Add the objects of a cluster's snapshots, and of the built-in disks that those were saved against."""
        keys = set()
        for key in bucket.keys(SHARED):
            if key.endswith(INDEX):
                keys |= {key, *(pack + PACK for pack in Index.decode(bucket.get(key)).packs)}
        for snapshot_id in snapshot_ids:
            try:
                packs = unpacking.index_of(bucket, snapshot_id).packs
                keys |= {f"{SAVED}/{snapshot_id}{INDEX}", *(pack + PACK for pack in packs)}
            except UnusableSnapshotError as error:
                self.problems.append(f"The snapshot {snapshot_id} is not in the backup: {error}.")
        for key in sorted(keys):
            self._report(key)
            try:
                size = bucket.size(key)
            except FileNotFoundError:
                self.problems.append(f"The object {key} is not in the backup: it is missing from the bucket.")
                continue
            self._archive.add_chunks(f"{BUCKET}/{key}", size, _download(bucket, key, size))

    def add_volume(self, volume_id: str, still_exists: Callable[[str], bool]) -> bool:
        """Add a volume, and say whether it is in the archive. One that is being created or deleted is not."""
        name = self._name_of(self._layout.volumes / volume_id)
        directory = self._volumes / volume_id
        self._report(name)
        try:
            writer = VolumeWriter(self._archive, name, directory, self._layout.backup_scratch / "volume", self._space)
            if busy_files := writer.write():
                self.problems.append(
                    f"Volume {volume_id} has {busy_files} large file(s) that kept changing, "
                    "and that the backup does not hold as of one moment."
                )
        except (FileNotFoundError, sqlite3.Error, UnknownFormatError) as error:
            self._archive.remove(name)
            is_changing = any(self._volumes.glob(f"{volume_id}.*"))
            if not is_changing and still_exists(volume_id):
                self.problems.append(f"Volume {volume_id} is not in the backup: {error}")
            return False
        return True

    def add_images(self) -> None:
        """Add the imported images. An import replaces an image's whole directory, which may happen meanwhile."""
        self._archive.add_directory(self._name_of(self._layout.images), 0o700)
        for directory in sorted(self._layout.images.glob("*")):
            if directory.name.startswith(WORK_PREFIX):
                continue
            for _ in range(_IMAGE_ATTEMPTS):
                if self._try_to_add_image(directory) or not directory.exists():
                    break
            else:
                self.problems.append(f"{self._name_of(directory)} is not in the backup: it kept changing.")

    def add_keys(self, keyring: bytes | None) -> None:
        """Add the first API key, the certificate authorities, and the keyring that opens the copied records."""
        layout = self._layout
        if layout.key_file.exists():
            self._archive.add_file(self._name_of(layout.key_file), layout.key_file)
        if layout.tls.exists():
            self._add_tree(layout.tls)
        self._archive.add_directory(self._name_of(layout.keys), 0o700)
        if keyring is not None:
            self._archive.add_bytes(self._name_of(layout.keyring), keyring)

    def add_gateway_state(self) -> None:
        layout = self._layout
        if layout.gateway_database.exists():
            copy = layout.backup_scratch / layout.gateway_database.name
            self._space.require(layout.gateway_database.stat().st_size)
            copy_sqlite(layout.gateway_database, copy)
            self.add_database(copy, layout.gateway_database)

    def add_database(self, copy: Path, original: Path) -> None:
        self._archive.add_directory(self._name_of(original.parent), 0o700)
        self._archive.add_file(self._name_of(original), copy)

    def _try_to_add_image(self, directory: Path) -> bool:
        try:
            inode = directory.stat().st_ino
            self._add_tree(directory)
            if directory.stat().st_ino == inode:
                return True
        except FileNotFoundError:
            pass
        self._archive.remove(self._name_of(directory))
        return False

    def _add_tree(self, directory: Path) -> None:
        self._archive.add_directory(self._name_of(directory), directory.stat().st_mode)
        for path in sorted(directory.iterdir()):
            if path.is_dir() and not path.is_symlink():
                self._add_tree(path)
            elif path.suffix != ".partial":
                self._archive.add_file(self._name_of(path), path)

    def _name_of(self, path: Path) -> str:
        return str(path.relative_to(self._layout.root))


def _files_in(snapshot: Path) -> list[Path]:
    """List a snapshot's files, without its caches."""
    return sorted(path for path in snapshot.iterdir() if path.is_file() and path.name != MEASUREMENTS_FILE)


def _download(bucket: Bucket, key: str, size: int) -> Iterator[bytes]:
    for start in range(0, size, _REQUEST_BYTES):
        yield bucket.get_range(key, start, min(start + _REQUEST_BYTES, size))
