"""Takes snapshots of sandboxes, and keeps each one for as long as something uses it."""

import uuid
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime

from hullbox.domain.errors import SandboxPausedError
from hullbox.domain.sandboxes.lifecycle import State
from hullbox.domain.sandboxes.sandbox import Event, Sandbox
from hullbox.engine.coordinator import Topic
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.sandboxes.operations.wake import SandboxWaker
from hullbox.engine.sandboxes.records import SandboxRecords
from hullbox.engine.sandboxes.state import StateChanger
from hullbox.store.backups.history import BackupStore

_RECHECK_BACKUP_SECONDS = 10


class SnapshotService:
    """Takes the snapshots behind forks, checkpoints, build layers, templates and users' snapshots.

    A snapshot is kept while a record or a pin refers to it, and is collected afterwards.
    """

    def __init__(
        self, dependencies: EngineDependencies, records: SandboxRecords, state: StateChanger, waker: SandboxWaker
    ) -> None:
        self._coordinator = dependencies.coordinator
        self._workers = dependencies.workers
        self._storage = dependencies.snapshot_storage
        self._backups = BackupStore(dependencies.database)
        self._records = records
        self._state = state
        self._waker = waker

    @asynccontextmanager
    async def take(
        self, team_id: str | None, sandbox_id: str, *, memory: bool, flush: bool, allow_paused: bool = False
    ) -> AsyncIterator[tuple[Sandbox, str]]:
        """Take a snapshot, and yield the sandbox and the snapshot's id.

        The snapshot is collected when the block ends, unless the block has stored a record that refers to it. With
        `allow_paused`, a sandbox in an owner pause is saved as it is. If it has no memory, neither has the snapshot.
        """
        async with AsyncExitStack() as pins:
            async with self._state.locked(team_id, sandbox_id) as sandbox:
                if sandbox.owner_pause and not allow_paused:
                    raise SandboxPausedError(
                        f"Sandbox {sandbox_id!r} is {sandbox.state}. Wake it, or connect to it, first."
                    )
                taking = self.take_locked(sandbox, memory=memory, flush=flush)
                sandbox, snapshot_id = await pins.enter_async_context(taking)
                fields = {"memory": "kept" if memory and sandbox.has_memory else "dropped"}
                event = Event(datetime.now(UTC), "info", "Snapshot taken", fields, "snapshotted")
                sandbox = await self._records.save(sandbox, event)
            yield sandbox, snapshot_id

    @asynccontextmanager
    async def take_locked(
        self, sandbox: Sandbox, *, memory: bool, flush: bool, background: bool = False
    ) -> AsyncIterator[tuple[Sandbox, str]]:
        """Do as `take` does, for a caller that holds the sandbox's lock and saves the record that this yields."""
        snapshot_id = str(uuid.uuid4())
        async with AsyncExitStack() as pins:
            await pins.enter_async_context(self.pin(snapshot_id))
            if not sandbox.is_running and not sandbox.owner_pause:
                sandbox = await self._waker.wake(sandbox, lifetime_seconds=0)
            memory = memory and sandbox.has_memory
            if sandbox.state == State.SUSPENDED:
                snapshot_id = await self._storage.copy_suspended(sandbox, snapshot_id, memory=memory)
                await pins.enter_async_context(self.pin(snapshot_id))
            else:
                worker = await self._records.worker_of(sandbox)
                taken_at = datetime.now(UTC)
                status = await worker.client.snapshot(sandbox, snapshot_id, memory, flush, background=background)
                placement = await self._storage.record_snapshot(sandbox, status, worker, taken_at)
                sandbox = replace(sandbox, placement=placement)
            yield sandbox, snapshot_id

    @asynccontextmanager
    async def pin(self, snapshot_id: str) -> AsyncIterator[None]:
        """Keep every replica from collecting a snapshot, which need not have a record yet."""
        try:
            async with self._storage.in_use(snapshot_id), self._coordinator.pin(snapshot_id):
                yield
        finally:
            self.collect_soon()

    def collect_soon(self) -> None:
        self._storage.collect_timer.set_in()

    async def collect(self) -> None:
        """Delete the snapshots that nothing refers to."""
        was_backing_up = await self._backups.running_id()
        await self._storage.collect()
        if was_backing_up or await self._backups.running_id():  # Nobody announces that a backup has released its pins.
            self._storage.collect_timer.set_in(_RECHECK_BACKUP_SECONDS)
        self._coordinator.notify(Topic.POOLS_CHANGED)  # A tag may have moved, or a pool's snapshot may be gone.

    async def force_delete(self, snapshot_ids: Collection[str]) -> None:
        """Delete snapshots of a single machine although records refer to them, to free space on a full disk."""
        for snapshot_id in snapshot_ids:
            worker = await self._workers.any()
            await worker.client.delete_snapshot(snapshot_id)
