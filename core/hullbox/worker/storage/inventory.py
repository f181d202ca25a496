"""Reports what takes up a worker's disk, and deletes the items that only the worker knows of."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.storage import Kind, StorageItem
from hullbox.domain.templates.image import ImageReference
from hullbox.host import extents, files
from hullbox.images import cache
from hullbox.images.catalog import Catalog
from hullbox.worker.oci.library import ImportedImages
from hullbox.worker.storage.filesystem import Storage, allocated_bytes

# For a smaller file it is not worth asking the filesystem which of its blocks are shared.
_MIN_BYTES_TO_CHECK_SHARING = files.MIB
_UUID_GLOB = "*-*-*-*-*"

_Inode = tuple[int, int]
"""This identifies a file by its device and its inode number."""


class Inventory:
    """Lists the items on a worker's disk with their sizes. All methods block."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._storage = Storage(Layout(settings.data_dir))
        self._library = ImportedImages(settings)

    def items(self) -> list[StorageItem]:
        """List every item, with the space that it shares with nothing else."""
        counted_inodes = {_inode_of(status) for _, status in _walk_files(self._storage.artifacts)}
        directories = list(self._item_directories())
        items = [
            StorageItem(Kind.IMAGES, image.reference, image.size_bytes, image.imported_at)
            for image in self._library.all()
        ]
        for kind, name, path in directories:
            with suppress(FileNotFoundError):
                changed_at = datetime.fromtimestamp(path.stat().st_mtime, UTC)
                items.append(StorageItem(kind, name, _unshared_bytes(path, counted_inodes), changed_at))
        return items

    def discard(self, kind: Kind, name: str) -> None:
        """Delete an imported image, or for any other kind, an outdated entry of the cache of built images."""
        if kind == Kind.IMAGES:
            self._library.remove(ImageReference.parse(name))
            return
        with cache.locked(self._settings.cache_dir, _silent_step):
            for path in Catalog(self._settings).outdated():
                if path.name == name:
                    renamed = path.rename(path.with_name(f"{name}.partial"))
                    files.remove_tree(renamed)

    def _item_directories(self) -> Iterator[tuple[Kind, str, Path]]:
        """Yield the kind, name and directory of each item.

        A file with several hard links counts for the first item that has it, so those that live longest come first.
        """
        for path in self._storage.templates.glob("*"):
            yield Kind.TEMPLATES, f"built-in memory {path.name}", path
        for path in self._storage.snapshots.glob("*"):
            yield Kind.SNAPSHOTS, path.name, path
        for path in self._storage.suspended.glob("*"):
            yield Kind.SANDBOXES, path.name, path
        for path in self._storage.vms.glob("*"):
            yield Kind.SANDBOXES, path.name, path
        for path in self._settings.volumes.glob(_UUID_GLOB):
            yield Kind.VOLUMES, path.name, path
        for path in Catalog(self._settings).outdated():
            yield Kind.KERNELS, path.name, path


@contextmanager
def _silent_step(title: str) -> Iterator[cache.Report]:
    """Stand in for a display of progress, where there is nobody to show it to."""
    yield lambda line: None


def _inode_of(status: os.stat_result) -> _Inode:
    return status.st_dev, status.st_ino


def _walk_files(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    for directory, _, names in os.walk(root):
        for name in names:
            path = os.path.join(directory, name)
            with suppress(FileNotFoundError):
                yield path, os.lstat(path)


def _unshared_bytes(root: Path, counted_inodes: set[_Inode]) -> int:
    """Add up the files under a directory, without reflinked blocks and files that were counted before."""
    total_bytes = 0
    for path, status in _walk_files(root):
        if _inode_of(status) in counted_inodes:
            continue
        if status.st_nlink > 1:
            counted_inodes.add(_inode_of(status))
        size_bytes = allocated_bytes(status)
        if size_bytes >= _MIN_BYTES_TO_CHECK_SHARING:
            size_bytes = max(size_bytes - _shared_bytes(path), 0)
        total_bytes += size_bytes
    return total_bytes


def _shared_bytes(path: str) -> int:
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", buffering=0) as file:
            return extents.shared_bytes(file.fileno())
    except OSError:
        return 0
