"""Makes a backup's copy of the database agree with the files that the backup holds."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import UTC, datetime

from hullbox.domain.backup import Backup, BackupStatus, SandboxSnapshot
from hullbox.domain.cluster import Placement
from hullbox.domain.errors import SandboxNotFoundError, VmError
from hullbox.domain.sandboxes.lifecycle import Intent
from hullbox.domain.sandboxes.sandbox import EndReason, Event, Sandbox
from hullbox.engine.sandboxes import transitions
from hullbox.store.backups.editing import CopiedRecords
from hullbox.store.backups.history import BackupStore
from hullbox.store.checkpoints import CheckpointStore
from hullbox.store.database import Database
from hullbox.store.sandboxes import SandboxStore

TakeSnapshot = Callable[[Sandbox], Awaitable[SandboxSnapshot]]
"""Such a function raises SandboxNotFoundError if the sandbox is gone, and VmError if it alone cannot be saved."""


class RecordEditor:
    """Edits the copy until it is the database of a drained installation. `cluster` is a cluster's own database."""

    def __init__(self, copy: Database, cluster: Database | None) -> None:
        self.snapshot_by_sandbox: dict[str, str] = {}
        self.problems: list[str] = []
        self._copy = copy
        self._cluster = cluster
        self._records = CopiedRecords(copy)
        self._sandboxes = SandboxStore(copy)

    async def suspend_sandboxes(self, take_snapshot: TakeSnapshot) -> None:
        """Record each sandbox as suspended at a new snapshot, or else as deleted."""
        for sandbox in await self._records.sandboxes():
            if sandbox.intent == Intent.CREATE:
                await self._sandboxes.remove(sandbox.id)
            elif sandbox.intent == Intent.DELETE:
                await self._sandboxes.mark_deleted(sandbox.id, datetime.now(UTC))
            elif sandbox.build_id:
                await self._end(sandbox, EndReason.KILLED, "Sandbox killed: a backup holds no unfinished build")
            else:
                await self._suspend(sandbox, take_snapshot)

    async def close_records(self, backup_id: str) -> set[str]:
        """Remove what belongs to running processes, and return the ids of the snapshots that records need."""
        snapshot_ids = await self._records.snapshot_ids()
        await self._records.remove_cluster_state(snapshot_ids)
        backups = BackupStore(self._copy)
        for backup in await backups.find(1):
            if backup.id == backup_id:
                await backups.finish(self._as_restored(backup))
        return snapshot_ids

    def _as_restored(self, backup: Backup) -> Backup:
        status = BackupStatus.INCOMPLETE if self.problems else BackupStatus.SUCCEEDED
        return replace(backup, status=status, finished_at=backup.started_at)

    async def _suspend(self, sandbox: Sandbox, take_snapshot: TakeSnapshot) -> None:
        try:
            snapshot = await take_snapshot(sandbox)
        except SandboxNotFoundError:
            await self._end(sandbox, EndReason.KILLED, "Sandbox killed: it ended during the backup")
            return
        except VmError as error:
            self.problems.append(f"Sandbox {sandbox.id} is not in the backup: {error}")
            await self._end(sandbox, EndReason.LOST, "Sandbox lost: the backup could not save it")
            return

        now = datetime.now(UTC)
        saved, event = transitions.in_backup(sandbox, snapshot, now)
        checkpoint_ids = [checkpoint.id for checkpoint in await CheckpointStore(self._copy).of_sandbox(sandbox.id)]
        if snapshot.last_checkpoint_id in checkpoint_ids:
            saved = replace(saved, last_checkpoint_id=snapshot.last_checkpoint_id)
        if self._cluster:
            await self._records.add_remote_snapshot(snapshot.snapshot_id, self._cluster)
            epoch = sandbox.placement.epoch + 1
            saved = replace(
                saved, placement=Placement(None, epoch, snapshot.snapshot_id, now, is_snapshot_current=True)
            )
        await self._sandboxes.save(saved, event)
        self.snapshot_by_sandbox[sandbox.id] = snapshot.snapshot_id

    async def _end(self, sandbox: Sandbox, reason: EndReason, message: str) -> None:
        event = Event(datetime.now(UTC), "error" if reason == EndReason.LOST else "info", message, kind="deleted")
        await self._sandboxes.mark_deleting(sandbox.id, reason, event)
        await self._sandboxes.mark_deleted(sandbox.id, event.at)
