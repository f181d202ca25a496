"""Provides the disks that a worker makes for itself: those of the built-in templates, and a blank one."""

import threading
from pathlib import Path

from hullbox.config.settings import Settings
from hullbox.domain.errors import NotFoundError
from hullbox.domain.sandboxes.machine import BLANK_DISK
from hullbox.domain.templates.built_in import BUILT_IN_TEMPLATES
from hullbox.host import checksums, files
from hullbox.images import base, debian
from hullbox.images.catalog import Catalog
from hullbox.worker.snapshots.checksum_cache import ChecksumCache
from hullbox.worker.storage.filesystem import Storage
from hullbox.worker.vmm.driver import DISK


class BuiltInDisks:
    """Puts each built-in disk into the storage at its first use. All methods but `get_if_prepared` block."""

    def __init__(self, settings: Settings, catalog: Catalog, storage: Storage) -> None:
        self.catalog = catalog
        self._storage = storage
        self._blank_disk_bytes = settings.build_max_archive_mib * files.MIB + base.DISK_BYTES
        self._prepared: dict[str, ChecksumCache] = {}
        self._lock = threading.Lock()

    def built(self) -> dict[str, Path]:
        """Return, for each template's disk that has been built, where it is in the storage or will be once used."""
        sources = {name: self.catalog.disk(name) for name in BUILT_IN_TEMPLATES}
        return {name: self._storage.artifact_path(source, DISK) for name, source in sources.items() if source.exists()}

    def needs_building(self, name: str) -> bool:
        return name in BUILT_IN_TEMPLATES and name not in self._prepared and not self.catalog.disk(name).exists()

    def get_if_prepared(self, name: str) -> ChecksumCache | None:
        return self._prepared.get(name)

    def prepare(self, name: str) -> ChecksumCache:
        """Put the disk into the storage, and return its directory and checksum. The directory's name is its version."""
        with self._lock:
            if name not in self._prepared:
                self._prepared[name] = self._copy_or_make(name)
            return self._prepared[name]

    def _copy_or_make(self, name: str) -> ChecksumCache:
        if name == BLANK_DISK:
            path = self._make_blank_disk()
            checksum = checksums.of(path)
        elif name in BUILT_IN_TEMPLATES:
            source = self.catalog.disk(name)
            path = self._storage.import_artifact(source, DISK)
            checksum = base.checksum_of(source)
        else:
            raise NotFoundError(f"This worker has no disk {name!r}")
        return ChecksumCache(path.parent, {DISK: checksum})

    def _make_blank_disk(self) -> Path:
        directory = self._storage.artifacts / f"blank-{self._blank_disk_bytes}"
        files.remove_tree(directory)
        (directory / "empty").mkdir(parents=True)
        debian.make_disk(directory / "empty", directory / DISK, self._blank_disk_bytes, "-E", "lazy_journal_init")
        return directory / DISK
