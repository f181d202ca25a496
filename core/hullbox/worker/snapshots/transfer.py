"""Uploads snapshots to object storage and downloads them. All functions block, so call them in a thread."""

from contextlib import suppress
from pathlib import Path

from hullbox.bucket import unpacking
from hullbox.bucket.digests import BlockDigests, DigestCache
from hullbox.bucket.index import Index, IndexedFile
from hullbox.bucket.objects import Bucket
from hullbox.bucket.packing import Packer
from hullbox.domain.cluster import HostFeatures, RemoteSnapshot
from hullbox.domain.errors import UnusableSnapshotError
from hullbox.host import files
from hullbox.worker.snapshots.manifest import MANIFEST, Manifest
from hullbox.worker.snapshots.verification import record_measurements, verify_files
from hullbox.worker.storage.filesystem import Storage
from hullbox.worker.vmm.driver import DISK

_LOCAL_INDEX = "bucket.index"


def read_local_index(directory: Path) -> Index | None:
    """Return the copy of its index that a snapshot on this host has if it is in the bucket too."""
    try:
        return Index.decode((directory / _LOCAL_INDEX).read_bytes())
    except (FileNotFoundError, UnusableSnapshotError):
        return None


def write_local_index(directory: Path, index: Index) -> None:
    (directory / _LOCAL_INDEX).unlink(missing_ok=True)  # It may be a hard link.
    (directory / _LOCAL_INDEX).write_bytes(index.encode())


def describe_remote_copy(directory: Path, index: Index) -> RemoteSnapshot:
    """Return what the engine records about a snapshot that has been uploaded."""
    manifest = Manifest.read(directory)
    run = manifest.run if manifest.has_memory else None
    return RemoteSnapshot(
        id=index.snapshot_id,
        fit=run.platform.fit if run else "",
        features=run.platform.features(run.agent_version) if run else HostFeatures(),
        size_bytes=index.packs.get(index.name, 0),
        packs=index.needed_ids,
    )


class SnapshotTransfer:
    """Moves snapshots between this host and the bucket, and sends only the blocks that the other side lacks."""

    def __init__(self, bucket: Bucket, storage: Storage) -> None:
        self.bucket = bucket
        self._storage = storage
        self._digests = DigestCache()
        self._packer = Packer(bucket, self._digests)

    def share_disk(self, disk: Path) -> None:
        """Upload a built-in disk ahead of the first snapshot of it, which would otherwise have to wait for that."""
        if disk in self._built_in_files():
            self._packer.share(disk)

    def upload(self, directory: Path, snapshot_id: str, parent: Index | None, ancestors: Path | None = None) -> Index:
        """Verify a snapshot and upload it. `Packer.pack` explains `parent` and `ancestors`."""
        manifest = Manifest.read(directory)
        verify_files(directory, manifest.checksums)
        paths = [directory / name for name in sorted({MANIFEST, DISK, *manifest.checksums})]
        return self._packer.pack(snapshot_id, paths, parent=parent, built=self._built_in_files(), ancestors=ancestors)

    def index_of(self, snapshot_id: str) -> Index:
        """Return a snapshot's index, from this host's cache if it is there, and otherwise from the bucket."""
        return read_local_index(self._storage.snapshots / snapshot_id) or unpacking.index_of(self.bucket, snapshot_id)

    def download(self, index: Index, directory: Path) -> None:
        """Download a snapshot. The directory appears when all of it is on disk."""
        relatives = self._cached_relatives(index)
        partial = directory.with_name(directory.name + ".partial")
        files.remove_tree(partial)
        partial.mkdir()
        try:
            for name, file in index.files.items():
                unpacking.unpack(self.bucket, file, partial / name, self._seeds_for(name, relatives))
            record_measurements(partial, Manifest.read(partial).checksums)
            for name, file in index.files.items():
                self._digests.record(partial / name, _block_digests(file))
            write_local_index(partial, index)
            files.publish(partial, directory)
        finally:
            files.remove_tree(partial)

    def _cached_relatives(self, index: Index) -> dict[Path, Index]:
        """Find the undamaged snapshots in the cache that have some of this snapshot's blocks."""
        relatives = {}
        for snapshot_id in index.needed_ids:
            directory = self._storage.snapshots / snapshot_id
            with suppress(UnusableSnapshotError):
                if relative_index := read_local_index(directory):
                    verify_files(directory, Manifest.read(directory).checksums)
                    relatives[directory] = relative_index
        return relatives

    def _seeds_for(self, file_name: str, relatives: dict[Path, Index]) -> dict[Path, BlockDigests]:
        """Find the files on this host from which blocks of a snapshot's file may be copied."""
        seeds = {path: self._digests.of(path) for path in self._built_in_files() if path.name == file_name}
        for directory, index in relatives.items():
            if file_name in index.files:
                seeds[directory / file_name] = _block_digests(index.files[file_name])
        return seeds

    def _built_in_files(self) -> list[Path]:
        """List the files that Hullbox has built itself, and that snapshots therefore have in common.

        Their directories are named by a hash. That leaves out the blank disk, which differs each time that it is made,
        and any copy that is under way.
        """
        return [path for path in self._storage.artifacts.glob("*/*") if path.parent.name.isalnum()]


def _block_digests(file: IndexedFile) -> BlockDigests:
    return {number: block.sha256 for number, block in file.blocks.items()}
