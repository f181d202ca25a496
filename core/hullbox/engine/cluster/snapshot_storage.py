"""Keeps a cluster's snapshots in object storage, and deletes those that nothing needs."""

import asyncio
import uuid
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import replace
from datetime import UTC, datetime

from hullbox.bucket.objects import INDEX, PACK, SAVED, Bucket
from hullbox.domain.cluster import Placement
from hullbox.domain.errors import BusyError, UnavailableError
from hullbox.domain.sandboxes.lifecycle import Memory, VmStatus
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.domain.storage import Kind, StorageItem
from hullbox.engine.coordinator import Coordinator
from hullbox.engine.sandboxes import transitions
from hullbox.engine.snapshots.storage import SnapshotStorage
from hullbox.engine.workers.directory import WorkerDirectory, WorkerHandle, WorkerTask
from hullbox.store.cluster.snapshots import BATCH, RemoteSnapshotIndex

_SWEEP_BATCH = 5000
# A collection reads every record, so one collection serves all the sandboxes that end within this time.
_COLLECT_DELAY_SECONDS = 10


class RemoteSnapshotStorage(SnapshotStorage):
    """Keeps track of a cluster's snapshots. Workers upload them to the bucket, and their disks are only a cache of it.

    A snapshot's record is deleted before its objects. A crash therefore leaves only objects, which `sweep` finds.
    """

    is_on_worker = False
    why_lost = "Sandbox lost: its worker was lost, and it had no durable snapshot"

    def __init__(
        self, index: RemoteSnapshotIndex, bucket: Bucket, workers: WorkerDirectory, coordinator: Coordinator
    ) -> None:
        super().__init__()
        self._index = index
        self._bucket = bucket
        self._workers = workers
        self._coordinator = coordinator
        self._objects_to_delete: set[str] = set()
        """These are the ids of snapshots whose records are gone, and whose objects may still be in the bucket."""

    def first_placement(self, worker: WorkerHandle, snapshot_id: str | None) -> Placement:
        return Placement(worker.number, epoch=1, snapshot_id=snapshot_id)

    def placement_for_suspend(self, placement: Placement) -> Placement:
        return replace(placement, pending_snapshot_id=str(uuid.uuid4()))

    async def record_status(self, placement: Placement, status: VmStatus, worker: WorkerHandle) -> Placement:
        placement = transitions.placement_after(placement, status, datetime.now(UTC))
        if status.stored and placement.worker is None:
            await self._index.add(status.stored, worker.number)
        return placement

    async def record_snapshot(
        self, sandbox: Sandbox, status: VmStatus, worker: WorkerHandle, taken_at: datetime
    ) -> Placement:
        if status.stored is None:
            return sandbox.placement
        await self._index.add(status.stored, worker.number)
        # A build cannot go on from an earlier moment, so its sandbox is lost with its worker.
        snapshot_at = None if sandbox.build_id else taken_at
        return replace(sandbox.placement, snapshot_id=status.stored.id, snapshot_at=snapshot_at, snapshot_size=None)

    async def copy_suspended(self, sandbox: Sandbox, snapshot_id: str, *, memory: bool) -> str:
        """Return the sandbox's own snapshot, which is kept for as long as any record refers to it."""
        if sandbox.placement.worker is not None or sandbox.placement.snapshot_id is None:
            raise UnavailableError("The sandbox's disk is not in the object storage yet. Try again shortly.")
        return sandbox.placement.snapshot_id

    async def fallback_memory(self, placement: Placement) -> Memory | None:
        if placement.snapshot_at is None:
            return None
        return Memory.KEPT if await self._index.has_memory(placement.snapshot_id) else Memory.LOST

    def in_use(self, snapshot_id: str | None) -> AbstractAsyncContextManager[None]:
        """Do nothing, because the record of a sandbox or a warm VM refers to the snapshot that it starts from."""
        return nullcontext()

    def on_snapshot_released(self) -> None:
        self.collect_timer.set_in(_COLLECT_DELAY_SECONDS)

    async def collect(self) -> None:
        dropped = await self._index.remove_unreferenced()
        for snapshot in dropped:
            self._objects_to_delete |= {snapshot.id, *snapshot.packs}
            for worker_number in snapshot.workers:
                self._workers.schedule(worker_number, WorkerTask.CHECK_SNAPSHOT_CACHE)
        if len(dropped) == BATCH:
            self.collect_timer.set_in()
        snapshot_ids = set(self._objects_to_delete)
        if snapshot_ids:
            await self._delete_unrecorded(snapshot_ids)
            self._objects_to_delete -= snapshot_ids

    async def items(self) -> list[StorageItem]:
        """List the bucket's snapshots, and the volumes, which every worker sees."""
        worker = await self._workers.any()
        volumes = [item for item in await worker.client.inventory() if item.kind == Kind.VOLUMES]
        return volumes + await self._index.items()

    async def sweep(self) -> None:
        """List the whole bucket, and delete the objects that have no record. One replica does so at a time."""
        with suppress(BusyError):
            async with self._coordinator.lock("sweep", fail_if_busy=True):
                keys = set(await asyncio.to_thread(self._bucket.keys, SAVED))
                snapshot_ids = list({key.rpartition("/")[2].partition(".")[0] for key in keys})
                for start in range(0, len(snapshot_ids), _SWEEP_BATCH):
                    await self._delete_unrecorded(set(snapshot_ids[start : start + _SWEEP_BATCH]), keys)

    async def check_cache(self, worker: WorkerHandle) -> None:
        """Record which snapshots the worker has cached, and have it delete those that the cluster no longer has."""
        cached = await worker.client.snapshot_ids()
        await self._index.set_cached(worker.number, cached)
        for snapshot_id in await self._index.find_unrecorded(cached):
            await worker.client.delete_snapshot(snapshot_id)

    async def _delete_unrecorded(self, snapshot_ids: set[str], existing_keys: set[str] | None = None) -> None:
        keys = []
        for snapshot_id, is_pack_needed in (await self._index.find_unrecorded(snapshot_ids)).items():
            keys.append(f"{SAVED}/{snapshot_id}{INDEX}")
            if not is_pack_needed:
                keys.append(f"{SAVED}/{snapshot_id}{PACK}")
        if existing_keys is not None:
            keys = [key for key in keys if key in existing_keys]
        await asyncio.to_thread(self._bucket.delete, keys)
