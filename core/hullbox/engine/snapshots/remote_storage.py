"""The saved VMs in a cluster's bucket, and the collecting of those that nothing needs."""

import asyncio
from contextlib import suppress

from hullbox.bucket.objects import INDEX, PACK, SAVED, Bucket
from hullbox.domain.errors import BusyError
from hullbox.domain.storage import Kind, StorageItem
from hullbox.engine.coordinator import Coordinator
from hullbox.engine.workers.directory import WorkerDirectory, WorkerHandle, WorkerTask
from hullbox.store.cluster.snapshots import BATCH, RemoteSnapshotIndex
from hullbox.tasks.timer import WakeupTimer

_SWEPT_AT_ONCE = 5000
# Each collection reads every record, so those that sandboxes cause are gathered.
_GATHER_SECONDS = 10


class RemoteSnapshotStorage:
    """A record goes before its objects, so a crash leaves only objects, and `sweep` finds those."""

    def __init__(self, store: RemoteSnapshotIndex, bucket: Bucket, nodes: WorkerDirectory, peers: Coordinator) -> None:
        self._store = store
        self._bucket = bucket
        self._nodes = nodes
        self._peers = peers
        self._dropped: set[str] = set()
        self.collect_due = WakeupTimer()
        self.add = store.add
        self.has_memory = store.has_memory

    def note_unnamed(self) -> None:
        self.collect_due.set_in(_GATHER_SECONDS)

    async def collect(self) -> None:
        for one in (dropped := await self._store.drop_unnamed()):
            self._dropped |= {one.id, *one.packs}
            for worker in one.workers:
                self._nodes.ring(worker, WorkerTask.CACHE)
        if len(dropped) == BATCH:
            self.collect_due.set_in()
        if doubted := set(self._dropped):
            await self._delete_unknown(doubted)
            self._dropped -= doubted

    async def sweep(self) -> None:
        with suppress(BusyError):
            async with self._peers.lock("sweep", or_yield=True):
                keys = await asyncio.to_thread(self._bucket.keys, SAVED)
                saved_ids = list({key.rpartition("/")[2].partition(".")[0] for key in keys})
                for start in range(0, len(saved_ids), _SWEPT_AT_ONCE):
                    await self._delete_unknown(set(saved_ids[start : start + _SWEPT_AT_ONCE]), set(keys))

    async def check_cache(self, node: WorkerHandle) -> None:
        held = await node.worker.snapshot_ids()
        await self._store.note_cached(node.number, held)
        for saved_id in await self._store.unknown(held):
            await node.worker.delete_snapshot(saved_id)

    async def items(self) -> list[StorageItem]:
        """And the volumes, which every worker sees."""
        volumes = [item for item in await (await self._nodes.any()).worker.inventory() if item.kind == Kind.VOLUMES]
        return volumes + await self._store.items()

    async def _delete_unknown(self, saved_ids: set[str], present: set[str] | None = None) -> None:
        keys = [
            f"{SAVED}/{saved_id}{suffix}"
            for saved_id, is_needed in (await self._store.unknown(saved_ids)).items()
            for suffix in ((INDEX,) if is_needed else (INDEX, PACK))
        ]
        await asyncio.to_thread(self._bucket.delete, [key for key in keys if present is None or key in present])
