"""Where saved VMs are kept for good: this host's disk, or in a cluster the bucket, of which that disk is a cache."""

import asyncio
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hullbox.config.settings import Settings
from hullbox.domain.cluster import RemoteSnapshot
from hullbox.domain.errors import HullboxError, NotFoundError, UnusableSnapshotError
from hullbox.domain.ids import UUID, checked
from hullbox.domain.machine import GuestIdentity, Size
from hullbox.host import files
from hullbox.tasks.locks import KeyedLocks
from hullbox.worker.capacity import Capacity
from hullbox.worker.snapshots import checksum_cache
from hullbox.worker.snapshots.local_store import LocalSnapshotStore
from hullbox.worker.snapshots.transfer import SnapshotTransfer, index_in, keep_index, summary
from hullbox.worker.storage.filesystem import Storage
from hullbox.worker.vm.manager import Vm
from hullbox.worker.vmm.driver import DISK


class SnapshotBackend:
    """On one machine, a saved VM is where it belongs once it is on a shelf."""

    def __init__(self, snapshots: LocalSnapshotStore) -> None:
        self.snapshots = snapshots
        self.on_change: Callable[[], None] = lambda: None

    async def prepare(self, disk_version: str) -> None:
        """Before sandboxes start from that disk."""

    async def check(self) -> None:
        """Raise if `store` is sure to fail, before a VM is frozen for it."""

    async def store(self, folder: Path, saved_id: str, parent_id: str, vm: Vm | None) -> None:
        """If this fails, a save of the VM is not to be kept."""

    def stored(self, folder: Path) -> RemoteSnapshot | None:
        return None

    async def start(
        self, saved_id: str, vm_name: str, size: Size, identity: GuestIdentity, *, memory: bool, spare: bool = False
    ) -> Vm:
        if checked(UUID, saved_id) not in self.snapshots:
            raise NotFoundError("The snapshot was not found")
        return await self.snapshots.start(saved_id, vm_name, size, identity, memory=memory, spare=spare)


class BucketSnapshotBackend(SnapshotBackend):
    def __init__(
        self,
        snapshots: LocalSnapshotStore,
        exports: SnapshotTransfer,
        storage: Storage,
        capacity: Capacity,
        settings: Settings,
    ) -> None:
        super().__init__(snapshots)
        self._exports = exports
        self._storage = storage
        self._capacity = capacity
        self._limit_bytes = settings.snapshot_cache_mib * files.MIB
        self._margin_bytes = 2 * settings.min_free_disk_mib * files.MIB
        self._locks = KeyedLocks()
        self._in_use: Counter[str] = Counter()
        self._sizes: dict[str, int] = {}
        self._shared: set[str] = set()
        self._trimming = asyncio.Lock()

    async def prepare(self, disk_version: str) -> None:
        if disk_version not in self._shared:
            await self.check()
            await asyncio.to_thread(self._exports.share, self._storage.artifacts / disk_version / DISK)
            self._shared.add(disk_version)

    async def check(self) -> None:
        await asyncio.to_thread(self._exports.bucket.check)

    async def store(self, folder: Path, saved_id: str, parent_id: str, vm: Vm | None) -> None:
        def store() -> None:
            parent = None
            with suppress(UnusableSnapshotError):
                parent = self._exports.index_of(checked(UUID, parent_id)) if parent_id else None
            ancestors = (vm.cell.folder if vm else folder) / checksum_cache.FOLDER
            keep_index(folder, self._exports.send(folder, checked(UUID, saved_id), parent, ancestors))
            if saved_id not in self.snapshots:
                with suppress(OSError):
                    self._link_into_cache(folder, saved_id)

        if (stored := self.stored(folder)) is None or stored.id != saved_id:
            with self._using(saved_id):
                await asyncio.to_thread(store)
                await self._trim()

    def stored(self, folder: Path) -> RemoteSnapshot | None:
        return summary(folder, index) if (index := index_in(folder)) else None

    async def start(
        self, saved_id: str, vm_name: str, size: Size, identity: GuestIdentity, *, memory: bool, spare: bool = False
    ) -> Vm:
        with self._using(checked(UUID, saved_id)):
            was_cached = await self._fetch(saved_id)
            try:
                return await super().start(saved_id, vm_name, size, identity, memory=memory, spare=spare)
            except UnusableSnapshotError:
                if not was_cached:
                    raise
            # The damage may be this host's alone.
            async with self._locks[saved_id]:
                await asyncio.to_thread(self._evict, saved_id)
            await self._fetch(saved_id)
            return await super().start(saved_id, vm_name, size, identity, memory=memory, spare=spare)

    async def _fetch(self, saved_id: str) -> bool:
        """Returns whether it was here."""
        async with self._locks[saved_id]:
            if saved_id in self.snapshots:
                os.utime(self.snapshots.folder / saved_id)
                return True
            index = await asyncio.to_thread(self._exports.index_of, saved_id)
            await self._trim(index.unshared_bytes)
            with self._capacity.saving(index.unshared_bytes, "fetching"):
                await asyncio.to_thread(self._exports.fetch, index, self.snapshots.folder / saved_id)
        self.on_change()
        return False

    async def _trim(self, coming_bytes: int = 0) -> None:
        """Those that were used longest ago go first. One in use stays, even past the limit, until the next trim."""
        async with self._trimming:
            sizes = await asyncio.to_thread(self._survey)
            surplus = coming_bytes + max(
                sum(sizes.values()) - self._limit_bytes, self._margin_bytes - self._storage.free_bytes()
            )
            for name, size in sizes.items():
                if surplus > 0 and name not in self._in_use:
                    async with self._locks[name]:
                        await asyncio.to_thread(self._evict, name)
                    surplus -= size
        self.on_change()

    def _survey(self) -> dict[str, int]:
        found = []
        for name in self.snapshots.names():
            with suppress(FileNotFoundError, HullboxError):
                folder = self.snapshots.folder / name
                size = self._sizes.get(name) or ((index := index_in(folder)) and index.unshared_bytes) or 0
                found.append((folder.stat().st_mtime, name, size))
        self._sizes = {name: size for _, name, size in sorted(found) if size}
        return self._sizes

    def _evict(self, name: str) -> None:
        """A crash must not leave half of it under its name."""
        with suppress(FileNotFoundError):
            files.remove_tree((self.snapshots.folder / name).rename(self.snapshots.folder / f"{name}.old.partial"))

    def _link_into_cache(self, folder: Path, saved_id: str) -> None:
        partial = self.snapshots.folder / f"{saved_id}.partial"
        try:
            partial.mkdir()
            for path in filter(Path.is_file, folder.iterdir()):
                (partial / path.name).hardlink_to(path)
            files.publish(partial, self.snapshots.folder / saved_id)
        finally:
            files.remove_tree(partial)

    @contextmanager
    def _using(self, saved_id: str) -> Iterator[None]:
        self._in_use += (held := Counter([saved_id]))
        try:
            yield
        finally:
            self._in_use -= held
