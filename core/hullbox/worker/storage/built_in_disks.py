"""The worker's own disks: those of the built-in templates, and a blank one. Everything blocks."""

import threading
from pathlib import Path

from hullbox.config.settings import Settings
from hullbox.domain.errors import NotFoundError
from hullbox.domain.machine import BASE_DISK, BLANK_DISK, INTERPRETER_DISK
from hullbox.host import checksums, files
from hullbox.images import base, debian
from hullbox.images.catalog import Catalog
from hullbox.worker.snapshots.checksum_cache import ChecksumCache
from hullbox.worker.storage.filesystem import Storage
from hullbox.worker.vmm.driver import DISK

_BUILT = (BASE_DISK, INTERPRETER_DISK)


class BuiltInDisks:
    def __init__(self, settings: Settings, catalog: Catalog, storage: Storage) -> None:
        self.catalog = catalog
        self._storage = storage
        self._blank_bytes = settings.build_max_archive_mib * files.MIB + base.DISK_BYTES
        self._ready: dict[str, ChecksumCache] = {}
        self._turn = threading.Lock()

    def built(self) -> dict[str, Path]:
        """Where each is in the storage, or will be once it is used."""
        sources = {name: self.catalog.disk(name) for name in _BUILT}
        return {name: self._storage.artifact(path, DISK) for name, path in sources.items() if path.exists()}

    def needs_building(self, name: str) -> bool:
        return name in _BUILT and name not in self._ready and not self.catalog.disk(name).exists()

    def ready(self, name: str) -> ChecksumCache | None:
        """This alone does not block."""
        return self._ready.get(name)

    def get(self, name: str) -> ChecksumCache:
        """Its folder is named for its content."""
        with self._turn:
            if name not in self._ready:
                if name == BLANK_DISK:
                    checksum = checksums.of(path := self._make_blank())
                elif name in _BUILT:
                    source = self.catalog.disk(name)
                    path, checksum = self._storage.import_artifact(source, DISK), base.checksum_of(source)
                else:
                    raise NotFoundError(f"This worker has no disk {name!r}")
                self._ready[name] = ChecksumCache(path.parent, {DISK: checksum})
            return self._ready[name]

    def _make_blank(self) -> Path:
        folder = self._storage.artifacts / f"blank-{self._blank_bytes}"
        files.remove_tree(folder)
        (folder / "empty").mkdir(parents=True)
        debian.make_disk(folder / "empty", folder / DISK, self._blank_bytes, "-E", "lazy_journal_init")
        return folder / DISK
