"""Lists what takes up the installation's disk, and prunes what has not been used for a while."""

import asyncio
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from hullbox.domain.errors import InvalidError
from hullbox.domain.storage import Kind, StorageItem
from hullbox.engine.builds.uploads import UploadCache
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.snapshots.service import SnapshotService
from hullbox.store.inventory import InventoryStore

CACHES = (Kind.BUILDS, Kind.LAYERS, Kind.SIZES, Kind.UPLOADS, Kind.LOGS, Kind.KERNELS)
"""Pruning these kinds loses nothing that has a name or a tag."""
PRUNABLE = (*CACHES, Kind.SNAPSHOTS, Kind.IMAGES)


@dataclass(frozen=True)
class _Entry:
    item: StorageItem
    key: str
    """This is the name or the id by which the item is deleted."""


class DiskUsage:
    """Answers `hullbox df` and `hullbox prune`."""

    def __init__(
        self, dependencies: EngineDependencies, store: InventoryStore, snapshots: SnapshotService, uploads: UploadCache
    ) -> None:
        self._workers = dependencies.workers
        self._storage = dependencies.snapshot_storage
        self._tasks = dependencies.tasks
        self._store = store
        self._snapshots = snapshots
        self._uploads = uploads
        self._lock = asyncio.Lock()

    async def items(self) -> list[StorageItem]:
        async with self._lock:
            return [entry.item for entry in await self._list()]

    async def prune(self, kinds: Collection[Kind], unused_seconds: int, *, dry_run: bool) -> list[StorageItem]:
        """Delete the items of those kinds that have gone unused for that long, and return them."""
        if refused := set(kinds) - set(PRUNABLE):
            raise InvalidError(f"The kind {refused.pop()} is not pruned. These are: {', '.join(PRUNABLE)}.")
        unused_since = datetime.now(UTC) - timedelta(seconds=unused_seconds)
        return await self._tasks.finish(self._prune(set(kinds), unused_since, dry_run))

    async def _prune(self, kinds: set[Kind], unused_since: datetime, dry_run: bool) -> list[StorageItem]:
        async with self._lock:
            entries = await self._list()
            unused = [entry for entry in entries if entry.item.kind in kinds and entry.item.used_at < unused_since]
            if not dry_run:
                for kind in kinds:
                    await self._delete(kind, [entry.key for entry in unused if entry.item.kind == kind])
            return [entry.item for entry in unused]

    async def _list(self) -> list[_Entry]:
        stored = await self._storage.items()
        items = [item for item in stored if item.kind != Kind.SNAPSHOTS]
        items += await asyncio.to_thread(self._uploads.items)
        items += await self._store.logs()
        entries = [_Entry(item, item.name) for item in items]

        # The storage knows snapshots only by their ids. Each is listed under the first record that refers to it.
        unlisted = {item.name: item for item in stored if item.kind == Kind.SNAPSHOTS}
        for holder in await self._store.holders():
            snapshots = [unlisted.pop(snapshot_id) for snapshot_id in holder.snapshot_ids if snapshot_id in unlisted]
            if snapshots:
                size_bytes = sum(snapshot.size_bytes for snapshot in snapshots)
                entries.append(_Entry(StorageItem(holder.kind, holder.title, size_bytes, holder.used_at), holder.id))
        return entries

    async def _delete(self, kind: Kind, keys: list[str]) -> None:
        if kind == Kind.UPLOADS:
            await asyncio.to_thread(self._uploads.delete, keys)
        elif kind in (Kind.IMAGES, Kind.KERNELS):
            for key in keys:
                worker = await self._workers.any()
                await worker.client.discard(kind, key)
        else:
            await self._store.remove(kind, keys)
            await self._snapshots.collect()
