"""Hides where snapshots and suspended sandboxes are kept."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from datetime import datetime

from hullbox.domain.cluster import Placement
from hullbox.domain.sandboxes.lifecycle import Memory, VmStatus
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.domain.storage import StorageItem
from hullbox.engine.coordinator import Coordinator
from hullbox.engine.workers.directory import WorkerHandle
from hullbox.store.backups.history import BackupStore
from hullbox.store.database import Database
from hullbox.store.templates import TemplateStore
from hullbox.tasks.timer import WakeupTimer

_RECHECK_PINS_SECONDS = 10


class SnapshotStorage(ABC):
    """Keeps track of stored snapshots, and of how storing one changes a sandbox's placement.

    This is the engine's side, which works with records and calls to workers. The files are moved by the worker's
    `SnapshotBackend`, and lie on its disk in a `SnapshotDirectory`.
    """

    is_on_worker: bool
    """This says whether a suspended sandbox stays on its worker. If it does not, any worker can wake it."""
    why_lost: str
    """This is what the log says of a sandbox of which nothing is left."""

    def __init__(self) -> None:
        self.collect_timer = WakeupTimer()

    @abstractmethod
    def first_placement(self, worker: WorkerHandle, snapshot_id: str | None) -> Placement:
        """Return the placement of a new sandbox that starts on the worker from that snapshot."""

    @abstractmethod
    def placement_for_suspend(self, placement: Placement) -> Placement:
        """Return the placement to record before a worker is asked to suspend the sandbox."""

    @abstractmethod
    async def record_status(self, placement: Placement, status: VmStatus, worker: WorkerHandle) -> Placement:
        """Record any snapshot that the worker has stored for a sandbox, and return the sandbox's new placement."""

    @abstractmethod
    async def record_snapshot(
        self, sandbox: Sandbox, status: VmStatus, worker: WorkerHandle, taken_at: datetime
    ) -> Placement:
        """Record a snapshot that the worker has taken of a running sandbox, and return the sandbox's new placement."""

    @abstractmethod
    async def copy_suspended(self, sandbox: Sandbox, snapshot_id: str, *, memory: bool) -> str:
        """Return the id of a snapshot with a suspended sandbox's state. A new one gets the id `snapshot_id`."""

    @abstractmethod
    async def fallback_memory(self, placement: Placement) -> Memory | None:
        """Say whether the snapshot that outlives a sandbox's worker has its memory. Return None if there is none."""

    @abstractmethod
    def in_use(self, snapshot_id: str | None) -> AbstractAsyncContextManager[None]:
        """Keep a snapshot from being collected while a VM starts from it."""

    @abstractmethod
    def on_snapshot_released(self) -> None:
        """Take note that a sandbox's record has stopped referring to some snapshot."""

    @abstractmethod
    async def collect(self) -> None:
        """Delete the snapshots that no record and no pin refers to."""

    @abstractmethod
    async def items(self) -> list[StorageItem]:
        """List what takes up space in the storage."""


class LocalSnapshotStorage(SnapshotStorage):
    """Keeps track of a single machine's snapshots. Everything stays on the worker's disk, so placements stay empty."""

    is_on_worker = True
    why_lost = "Sandbox lost: nothing of it is left on its host"

    def __init__(self, worker: WorkerHandle, database: Database, coordinator: Coordinator) -> None:
        super().__init__()
        self._worker = worker
        self._templates = TemplateStore(database)
        self._backups = BackupStore(database)
        self._coordinator = coordinator
        self._kept_only_by_pin: set[str] = set()

    def first_placement(self, worker: WorkerHandle, snapshot_id: str | None) -> Placement:
        return Placement()

    def placement_for_suspend(self, placement: Placement) -> Placement:
        return placement

    async def record_status(self, placement: Placement, status: VmStatus, worker: WorkerHandle) -> Placement:
        return placement

    async def record_snapshot(
        self, sandbox: Sandbox, status: VmStatus, worker: WorkerHandle, taken_at: datetime
    ) -> Placement:
        return sandbox.placement

    async def copy_suspended(self, sandbox: Sandbox, snapshot_id: str, *, memory: bool) -> str:
        await self._worker.client.copy_suspended(sandbox, snapshot_id, memory)
        return snapshot_id

    async def fallback_memory(self, placement: Placement) -> None:
        return None

    @asynccontextmanager
    async def in_use(self, snapshot_id: str | None) -> AsyncIterator[None]:
        if snapshot_id is None:
            yield
            return
        try:
            async with self._coordinator.pin(snapshot_id):
                yield
        finally:
            if snapshot_id in self._kept_only_by_pin and snapshot_id not in await self._coordinator.pins():
                self._kept_only_by_pin.discard(snapshot_id)
                self.collect_timer.set_in()

    def on_snapshot_released(self) -> None:
        """Do nothing, because a sandbox has its own copy of the snapshot that it started from."""

    async def collect(self) -> None:
        stored = await self._worker.client.snapshot_ids()
        # A snapshot is recorded only while it is pinned. One with no pin now and no record afterwards never gets one.
        pinned_before = await self._coordinator.pins()
        unreferenced = stored - await self._templates.referenced_snapshot_ids()
        # A backup that begins after this line copies no record that refers to any of them.
        for snapshot_id in await self._backups.without_pinned(unreferenced):
            if snapshot_id in await self._coordinator.pins():
                self._kept_only_by_pin.add(snapshot_id)
                if await self._coordinator.other_replicas():  # The pin may be theirs, and nobody announces its release.
                    self.collect_timer.set_in(_RECHECK_PINS_SECONDS)
            elif snapshot_id in pinned_before:
                self.collect_timer.set_in()
            else:
                await self._worker.client.delete_snapshot(snapshot_id)

    async def items(self) -> list[StorageItem]:
        return await self._worker.client.inventory()
