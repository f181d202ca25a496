"""The way of saved VMs to the bucket and back. Everything blocks."""

from contextlib import suppress
from pathlib import Path

from hullbox.bucket import unpacking
from hullbox.bucket.digests import Digests, Sums
from hullbox.bucket.index import File, Index
from hullbox.bucket.objects import Bucket
from hullbox.bucket.packing import Packer
from hullbox.domain.cluster import RemoteSnapshot
from hullbox.domain.errors import UnusableSnapshotError
from hullbox.host import files
from hullbox.worker.snapshots.manifest import MANIFEST, Manifest, note_measured, verify
from hullbox.worker.storage.filesystem import Storage
from hullbox.worker.vmm.driver import DISK

_INDEX = "bucket.index"


def index_in(folder: Path) -> Index | None:
    """Of a saved VM that is in the bucket too."""
    with suppress(FileNotFoundError, UnusableSnapshotError):
        return Index.decode((folder / _INDEX).read_bytes())
    return None


def keep_index(folder: Path, index: Index) -> None:
    (folder / _INDEX).unlink(missing_ok=True)  # It may be a hard link.
    (folder / _INDEX).write_bytes(index.encode())


def summary(folder: Path, index: Index) -> RemoteSnapshot:
    manifest = Manifest.read(folder)
    fit = manifest.run.platform.fit if manifest.run and manifest.has_memory else ""
    return RemoteSnapshot(index.name.partition("/")[2], fit, index.packs.get(index.name, 0), index.needed_ids)


class SnapshotTransfer:
    def __init__(self, bucket: Bucket, storage: Storage) -> None:
        self.bucket = bucket
        self._storage = storage
        self._digests = Digests()
        self._packer = Packer(bucket, self._digests)

    def share(self, disk: Path) -> None:
        """Ahead of the first save, which would have to wait for it."""
        if disk in self._built():
            self._packer.share(disk)

    def send(self, folder: Path, saved_id: str, parent: Index | None, ancestors: Path | None = None) -> Index:
        manifest = Manifest.read(folder)
        verify(folder, manifest.checksums)
        paths = [folder / name for name in sorted({MANIFEST, DISK, *manifest.checksums})]
        return self._packer.pack(saved_id, paths, parent=parent, built=self._built(), ancestors=ancestors)

    def index_of(self, saved_id: str) -> Index:
        return index_in(self._storage.snapshots / saved_id) or unpacking.index_of(self.bucket, saved_id)

    def fetch(self, index: Index, folder: Path) -> None:
        """The folder appears when all of it is on disk."""
        partial, relatives = folder.with_name(folder.name + ".partial"), self._relatives(index)
        files.remove_tree(partial)
        partial.mkdir()
        try:
            for name, file in index.files.items():
                seeds = {own: self._digests.of(own) for own in self._built() if own.name == name}
                seeds |= {path / name: _sums(other.files[name]) for path, other in relatives if name in other.files}
                unpacking.unpack(self.bucket, file, partial / name, seeds)
            note_measured(partial, Manifest.read(partial).checksums)
            for name, file in index.files.items():
                self._digests.note(partial / name, _sums(file))
            keep_index(partial, index)
            files.publish(partial, folder)
        finally:
            files.remove_tree(partial)

    def _relatives(self, index: Index) -> list[tuple[Path, Index]]:
        """Those in the cache that have some of its blocks, and are sound."""
        found = []
        for folder in (self._storage.snapshots / saved_id for saved_id in index.needed_ids):
            with suppress(UnusableSnapshotError):
                if other := index_in(folder):
                    verify(folder, Manifest.read(folder).checksums)
                    found.append((folder, other))
        return found

    def _built(self) -> list[Path]:
        """Not the blank disk, which differs each time that it is made, nor a copy that is under way."""
        return [path for path in self._storage.artifacts.glob("*/*") if path.parent.name.isalnum()]


def _sums(file: File) -> Sums:
    return {number: block.sha256 for number, block in file.blocks.items()}
