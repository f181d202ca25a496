"""What takes up the installation's disk, and the pruning of what is old."""

import asyncio
from collections.abc import Collection
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from hullbox.domain.errors import InvalidError
from hullbox.domain.storage import Kind, StorageItem
from hullbox.engine.builds.uploads import UploadCache
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.snapshots.service import SnapshotService
from hullbox.store.inventory import InventoryStore

CACHES = (Kind.BUILDS, Kind.LAYERS, Kind.UPLOADS, Kind.LOGS, Kind.KERNELS)
"""Pruning these loses nothing that has a name or a tag."""
PRUNABLE = (*CACHES, Kind.SNAPSHOTS, Kind.IMAGES)


class DiskUsage:
    def __init__(
        self, ground: EngineDependencies, store: InventoryStore, saved: SnapshotService, uploads: UploadCache
    ) -> None:
        self._store = store
        self._saved = saved
        self._uploads = uploads
        self._nodes, self._archive, self._tasks = ground.nodes, ground.archive, ground.tasks
        self._turn = asyncio.Lock()

    async def items(self) -> list[StorageItem]:
        async with self._turn:
            return [item for item, _ in await self._survey()]

    async def prune(self, kinds: Collection[Kind], unused_seconds: int, *, dry_run: bool) -> list[StorageItem]:
        if refused := set(kinds) - set(PRUNABLE):
            raise InvalidError(f"The kind {refused.pop()} is not pruned. These are: {', '.join(PRUNABLE)}.")
        since = datetime.now(UTC) - timedelta(seconds=unused_seconds)

        async def prune() -> list[StorageItem]:
            async with self._turn:
                doomed = [
                    (item, key) for item, key in await self._survey() if item.kind in kinds and item.used_at < since
                ]
                for kind in () if dry_run else set(kinds):
                    await self._drop(kind, [key for item, key in doomed if item.kind == kind])
                return [item for item, _ in doomed]

        return await self._tasks.finish(prune())

    async def _survey(self) -> list[tuple[StorageItem, str]]:
        """Each with what it is deleted by."""
        held = await (self._archive.items() if self._archive else (await self._nodes.any()).worker.inventory())
        saved = {item.name: item for item in held if item.kind == Kind.SNAPSHOTS}
        named = [item for item in held if item.kind != Kind.SNAPSHOTS]
        named += [*await asyncio.to_thread(self._uploads.items), *await self._store.logs()]
        found = [(item, item.name) for item in named]
        for holder in await self._store.holders():
            if own := [saved.pop(saved_id) for saved_id in holder.saved_ids if saved_id in saved]:
                size = sum(item.size_bytes for item in own)
                found.append(
                    (
                        replace(own[0], kind=holder.kind, name=holder.title, size_bytes=size, used_at=holder.used_at),
                        holder.id,
                    )
                )
        return found

    async def _drop(self, kind: Kind, keys: list[str]) -> None:
        if kind == Kind.UPLOADS:
            await asyncio.to_thread(self._uploads.drop, keys)
        elif kind in (Kind.IMAGES, Kind.KERNELS):
            for key in keys:
                await (await self._nodes.any()).worker.discard(kind, key)
        else:
            await self._store.drop(kind, keys)
            await self._saved.collect()
