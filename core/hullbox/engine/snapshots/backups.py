"""Lists an installation's backups, and takes the snapshots that a running backup asks for."""

import uuid
from datetime import datetime

from hullbox.domain.backup import Backup, SandboxSnapshot
from hullbox.domain.errors import WrongStateError
from hullbox.domain.sandboxes.lifecycle import Memory, State
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.sandboxes.records import SandboxRecords
from hullbox.engine.sandboxes.state import StateChanger
from hullbox.engine.snapshots.service import SnapshotService
from hullbox.store.backups.history import BackupStore


class BackupService:
    """Does the server's part of a backup. `hullbox backup` does the rest, and writes the backup's record itself."""

    def __init__(
        self, dependencies: EngineDependencies, records: SandboxRecords, state: StateChanger, snapshots: SnapshotService
    ) -> None:
        self._store = BackupStore(dependencies.database)
        self._storage = dependencies.snapshot_storage
        self._tasks = dependencies.tasks
        self._records = records
        self._state = state
        self._snapshots = snapshots

    async def find(self, limit: int, after: tuple[datetime, str] | None = None) -> list[Backup]:
        """List one page of backups, newest first."""
        await self._store.running_id()  # This keeps one whose command has died from being listed as running.
        return await self._store.find(limit, after)

    async def last_success_at(self) -> datetime | None:
        """Return when the latest backup that lacks nothing was finished, or None if there has been none."""
        return await self._store.last_success_at()

    async def take_snapshot(self, backup_id: str, sandbox_id: str) -> SandboxSnapshot:
        """Save any team's sandbox for a running backup, whose pin is all that keeps the snapshot.

        The sandbox stays in its state. This is no use of it, and its log does not mention it.
        """
        if await self._store.running_id() != backup_id:
            raise WrongStateError(f"The backup {backup_id[:100]!r} is not running")
        return await self._tasks.finish(self._take_snapshot(sandbox_id))

    async def _take_snapshot(self, sandbox_id: str) -> SandboxSnapshot:
        async with self._state.locked(None, sandbox_id) as sandbox:
            if sandbox.state == State.SUSPENDED:
                new_id = str(uuid.uuid4())
                async with self._snapshots.pin(new_id):
                    snapshot_id = await self._storage.copy_suspended(sandbox, new_id, memory=sandbox.has_memory)
                return _describe(sandbox, snapshot_id)
            taking = self._snapshots.take_locked(sandbox, memory=True, flush=True, background=True)
            async with taking as (saved, snapshot_id):
                if saved != sandbox:
                    await self._records.save(saved, None)
            return _describe(saved, snapshot_id)


def _describe(sandbox: Sandbox, snapshot_id: str) -> SandboxSnapshot:
    memory = sandbox.downtime.memory if sandbox.downtime else Memory.KEPT
    return SandboxSnapshot(snapshot_id, memory, sandbox.machine.size, sandbox.disk_mib, sandbox.last_checkpoint_id)
