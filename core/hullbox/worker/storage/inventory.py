"""What takes up a worker's disk. Everything blocks."""

import os
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path

from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.image import ImageReference
from hullbox.domain.storage import Kind, StorageItem
from hullbox.host import extents, files
from hullbox.images import cache
from hullbox.images.catalog import Catalog
from hullbox.worker.oci.library import ImportedImages
from hullbox.worker.storage.filesystem import Storage

_TOO_SMALL_TO_ASK_BYTES = files.MIB


class Inventory:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._layout = Layout(settings.data_dir)
        self._library = ImportedImages(settings)

    def items(self) -> list[StorageItem]:
        storage = Storage(self._layout)
        # A file with several names counts for the first, which is the one that outlives the others.
        seen = {_identity(status) for _, status in _files(storage.artifacts)}
        places = [
            *((Kind.TEMPLATES, f"built-in memory {path.name}", path) for path in storage.templates.glob("*")),
            *((Kind.SNAPSHOTS, path.name, path) for path in storage.snapshots.glob("*")),
            *((Kind.SANDBOXES, path.name, path) for path in (*storage.suspended.glob("*"), *storage.vms.glob("*"))),
            *((Kind.VOLUMES, path.name, path) for path in self._settings.volumes.glob("*-*-*-*-*")),
            *((Kind.KERNELS, path.name, path) for path in Catalog(self._settings).outdated()),
        ]
        found = [
            StorageItem(Kind.IMAGES, one.reference, one.size_bytes, one.imported_at) for one in self._library.all()
        ]
        for kind, name, path in places:
            with suppress(FileNotFoundError):
                changed_at = datetime.fromtimestamp(path.stat().st_mtime, UTC)
                found.append(StorageItem(kind, name, _own_bytes(path, seen), changed_at))
        return found

    def discard(self, kind: Kind, name: str) -> None:
        if kind == Kind.IMAGES:
            return self._library.remove(ImageReference.parse(name))
        with cache.locked(self._settings.cache_dir, lambda title: nullcontext(lambda line: None)):
            for path in Catalog(self._settings).outdated():
                if path.name == name:
                    files.remove_tree(path.rename(path.with_name(f"{name}.partial")))
        return None


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _files(top: Path) -> Iterator[tuple[str, os.stat_result]]:
    for folder, _, names in os.walk(top):
        for path in (os.path.join(folder, name) for name in names):
            with suppress(FileNotFoundError):
                yield path, os.lstat(path)


def _own_bytes(top: Path, seen: set[tuple[int, int]]) -> int:
    total = 0
    for path, status in _files(top):
        if _identity(status) not in seen:
            if status.st_nlink > 1:
                seen.add(_identity(status))
            size = status.st_blocks * 512
            total += size if size < _TOO_SMALL_TO_ASK_BYTES else max(size - _shared_bytes(path), 0)
    return total


def _shared_bytes(path: str) -> int:
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
        return extents.shared_bytes(file.fileno())
    return 0
