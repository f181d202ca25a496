"""Keeps a cluster's snapshots in its bucket, and those that were used last in a cache on this host."""

import asyncio
import os
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from hullbox.config.settings import Settings
from hullbox.domain.cluster import RemoteSnapshot
from hullbox.domain.errors import HullboxError, UnusableSnapshotError
from hullbox.domain.ids import UUID, checked
from hullbox.domain.sandboxes.machine import GuestIdentity, Size
from hullbox.host import files
from hullbox.tasks.locks import KeyedLocks
from hullbox.tasks.threads import to_long_thread
from hullbox.worker.capacity import Capacity
from hullbox.worker.snapshots import checksum_cache
from hullbox.worker.snapshots.backend import LocalSnapshotBackend
from hullbox.worker.snapshots.directory import SnapshotDirectory
from hullbox.worker.snapshots.transfer import (
    SnapshotTransfer,
    describe_remote_copy,
    read_local_index,
    write_local_index,
)
from hullbox.worker.storage.filesystem import Storage
from hullbox.worker.vm.instance import Vm
from hullbox.worker.vmm.driver import DISK


class BucketSnapshotBackend:
    """Implements `SnapshotBackend` for a cluster. It calls `on_cache_change` when the cache may have changed."""

    def __init__(
        self,
        cache: SnapshotDirectory,
        transfer: SnapshotTransfer,
        storage: Storage,
        capacity: Capacity,
        settings: Settings,
        on_cache_change: Callable[[], None],
    ) -> None:
        self._cache = cache
        self._local_backend = LocalSnapshotBackend(cache)
        self._transfer = transfer
        self._storage = storage
        self._capacity = capacity
        self._on_cache_change = on_cache_change
        self._max_cache_bytes = settings.snapshot_cache_mib * files.MIB
        self._min_free_bytes = 2 * settings.min_free_disk_mib * files.MIB
        self._snapshot_locks = KeyedLocks()
        self._trim_lock = asyncio.Lock()
        self._pin_counts: Counter[str] = Counter()
        self._cached_sizes: dict[str, int] = {}
        self._shared_disk_versions: set[str] = set()

    async def prepare_disk(self, disk_version: str) -> None:
        if disk_version not in self._shared_disk_versions:
            await self.check_available()
            await to_long_thread(self._transfer.share_disk, self._storage.artifacts / disk_version / DISK)
            self._shared_disk_versions.add(disk_version)

    async def check_available(self) -> None:
        await asyncio.to_thread(self._transfer.bucket.check)

    async def store(self, directory: Path, snapshot_id: str, parent_id: str, vm: Vm | None) -> None:
        remote_copy = self.remote_copy_of(directory)
        if remote_copy is not None and remote_copy.id == snapshot_id:
            return
        with self._pinned(snapshot_id):
            await to_long_thread(self._upload, directory, snapshot_id, parent_id, vm)
            await self._trim_cache()

    def remote_copy_of(self, directory: Path) -> RemoteSnapshot | None:
        index = read_local_index(directory)
        return describe_remote_copy(directory, index) if index else None

    @asynccontextmanager
    async def verified(self, snapshot_id: str, *, memory: bool) -> AsyncIterator[None]:
        with self._pinned(checked(UUID, snapshot_id)):
            was_cached = await self._ensure_cached(snapshot_id)
            try:
                await self._cache.verify(snapshot_id, memory=memory)
            except UnusableSnapshotError:
                if not was_cached:
                    raise
                # The damage may be in this host's copy alone, so try once more with a fresh one.
                await self._evict(snapshot_id)
                await self._ensure_cached(snapshot_id)
                await self._cache.verify(snapshot_id, memory=memory)
            yield

    async def start_vm(
        self, snapshot_id: str, vm_name: str, size: Size, identity: GuestIdentity, *, memory: bool, warm: bool = False
    ) -> Vm:
        async with self.verified(snapshot_id, memory=memory):
            return await self._local_backend.start_vm(snapshot_id, vm_name, size, identity, memory=memory, warm=warm)

    def _upload(self, directory: Path, snapshot_id: str, parent_id: str, vm: Vm | None) -> None:
        """Upload the snapshot, and put it in the cache if that is possible. This blocks."""
        parent = None
        if parent_id:
            with suppress(UnusableSnapshotError):
                parent = self._transfer.index_of(checked(UUID, parent_id))
        checksum_cache_parent = vm.resources.directory if vm else directory
        earlier_versions = checksum_cache_parent / checksum_cache.DIRECTORY
        index = self._transfer.upload(directory, checked(UUID, snapshot_id), parent, earlier_versions)
        write_local_index(directory, index)
        if snapshot_id not in self._cache:
            with suppress(OSError):
                self._link_into_cache(directory, snapshot_id)

    def _link_into_cache(self, directory: Path, snapshot_id: str) -> None:
        partial = self._cache.path_of(f"{snapshot_id}.partial")
        try:
            partial.mkdir()
            for path in filter(Path.is_file, directory.iterdir()):
                (partial / path.name).hardlink_to(path)
            files.publish(partial, self._cache.path_of(snapshot_id))
        finally:
            files.remove_tree(partial)

    async def _ensure_cached(self, snapshot_id: str) -> bool:
        """Download the snapshot unless the cache has it. Return whether the cache had it."""
        directory = self._cache.path_of(snapshot_id)
        async with self._snapshot_locks[snapshot_id]:
            if snapshot_id in self._cache:
                os.utime(directory)  # The directory's modification time records its last use.
                return True
            index = await asyncio.to_thread(self._transfer.index_of, snapshot_id)
            await self._trim_cache(incoming_bytes=index.unshared_bytes)
            with self._capacity.reserve_disk_space(index.unshared_bytes, "fetching"):
                await to_long_thread(self._transfer.download, index, directory)
        self._on_cache_change()
        return False

    async def _trim_cache(self, incoming_bytes: int = 0) -> None:
        """Evict the least recently used snapshots until the cache is within its limit and the disk has room.

        A pinned snapshot stays, even past the limit, until the next trim.
        """
        async with self._trim_lock:
            sizes = await asyncio.to_thread(self._measure_cache)
            bytes_over_limit = sum(sizes.values()) - self._max_cache_bytes
            missing_free_bytes = self._min_free_bytes - self._storage.free_bytes()
            surplus_bytes = incoming_bytes + max(bytes_over_limit, missing_free_bytes)
            for snapshot_id, size in sizes.items():
                if surplus_bytes > 0 and snapshot_id not in self._pin_counts:
                    await self._evict(snapshot_id)
                    surplus_bytes -= size
        self._on_cache_change()

    def _measure_cache(self) -> dict[str, int]:
        """Return the size of each cached snapshot, least recently used first. This blocks.

        One that has no index is left out, and so is never evicted: it may not have reached the bucket yet.
        """
        entries = []
        for snapshot_id in self._cache.names():
            with suppress(FileNotFoundError, HullboxError):
                directory = self._cache.path_of(snapshot_id)
                size = self._cached_sizes.get(snapshot_id) or _size_from_index(directory)
                entries.append((directory.stat().st_mtime, snapshot_id, size))
        self._cached_sizes = {snapshot_id: size for _, snapshot_id, size in sorted(entries) if size}
        return self._cached_sizes

    async def _evict(self, snapshot_id: str) -> None:
        def rename_and_remove() -> None:
            # A crash must not leave half of the snapshot under its real name.
            with suppress(FileNotFoundError):
                renamed = self._cache.path_of(snapshot_id).rename(self._cache.path_of(f"{snapshot_id}.old.partial"))
                files.remove_tree(renamed)

        async with self._snapshot_locks[snapshot_id]:
            await asyncio.to_thread(rename_and_remove)

    @contextmanager
    def _pinned(self, snapshot_id: str) -> Iterator[None]:
        """Keep `_trim_cache` from evicting the snapshot during the block."""
        self._pin_counts[snapshot_id] += 1
        try:
            yield
        finally:
            self._pin_counts[snapshot_id] -= 1
            if self._pin_counts[snapshot_id] == 0:
                del self._pin_counts[snapshot_id]


def _size_from_index(directory: Path) -> int:
    index = read_local_index(directory)
    return index.unshared_bytes if index else 0
