"""Takes, lists, names and deletes the checkpoints of a team's sandboxes."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from hullbox.domain.errors import ConflictError, NotFoundError, QuotaError
from hullbox.domain.sandboxes.checkpoint import CHECKPOINT_NAME, Checkpoint, Trigger, check_name, new_checkpoint_id
from hullbox.domain.sandboxes.sandbox import Event, Sandbox
from hullbox.domain.team import Usage
from hullbox.engine.actions.notes import note
from hullbox.engine.checkpoints.rollback import SandboxRollback
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.sandboxes.records import SandboxRecords
from hullbox.engine.sandboxes.state import StateChanger
from hullbox.engine.snapshots.service import SnapshotService
from hullbox.engine.teams import TeamService
from hullbox.store import checkpoints as rows

T = TypeVar("T")


class CheckpointService:
    """Offers the front ends every operation on checkpoints. Each takes a checkpoint's id or its name.

    A change runs to its end even if the caller hangs up.
    """

    def __init__(
        self,
        dependencies: EngineDependencies,
        records: SandboxRecords,
        state: StateChanger,
        snapshots: SnapshotService,
        rollback: SandboxRollback,
        teams: TeamService,
    ) -> None:
        self._store = rows.CheckpointStore(dependencies.database)
        self._tasks = dependencies.tasks
        self._max_checkpoints = dependencies.settings.max_checkpoints
        self._records = records
        self._state = state
        self._snapshots = snapshots
        self._rollback = rollback
        self._teams = teams

    async def find(self, team_id: str, sandbox_id: str) -> list[Checkpoint]:
        """List the sandbox's checkpoints, oldest first."""
        return await self._store.of_sandbox((await self._records.get(team_id, sandbox_id)).id)

    async def get(self, team_id: str, sandbox_id: str, id_or_name: str) -> Checkpoint:
        return await self._get(await self._records.get(team_id, sandbox_id), id_or_name)

    @asynccontextmanager
    async def use(self, sandbox: Sandbox, id_or_name: str) -> AsyncIterator[Checkpoint]:
        """Yield a checkpoint, whose snapshot stays until the block ends even if the checkpoint is deleted."""
        checkpoint = await self._get(sandbox, id_or_name)
        async with self._snapshots.pin(checkpoint.snapshot_id):
            yield await self._get(sandbox, checkpoint.id)  # It may have been deleted before the pin.

    async def create(self, team_id: str, sandbox_id: str, name: str | None) -> Checkpoint:
        """Take a checkpoint. A sandbox that its owner has paused or suspended stays so."""
        if name is not None:
            check_name(name)
        return await self._with_lock(team_id, sandbox_id, partial(self.take, trigger=Trigger.REQUEST, name=name))

    async def before_command(self, sandbox: Sandbox) -> None:
        """Take a checkpoint if the sandbox's policy asks for one. If that fails, the command must not start."""
        if sandbox.policy.checkpoints.before_commands:
            await self._with_lock(sandbox.team_id, sandbox.id, partial(self.take, trigger=Trigger.COMMAND))

    async def rename(self, team_id: str, sandbox_id: str, id_or_name: str, name: str | None) -> Checkpoint:
        if name is not None:
            check_name(name)

        async def change(sandbox: Sandbox) -> Checkpoint:
            checkpoint = await self._get(sandbox, id_or_name)
            if name != checkpoint.name:
                _require_unused(name, await self._store.of_sandbox(sandbox.id))
                await self._store.rename(checkpoint.id, name)
            return replace(checkpoint, name=name)

        return await self._with_lock(team_id, sandbox_id, change)

    async def delete(self, team_id: str, sandbox_id: str, id_or_name: str) -> None:
        async def change(sandbox: Sandbox) -> None:
            checkpoint = await self._get(sandbox, id_or_name)
            if sandbox.last_checkpoint_id == checkpoint.id:
                sandbox = replace(sandbox, last_checkpoint_id=checkpoint.parent_id)
            event = Event(datetime.now(UTC), "info", "Checkpoint deleted", checkpoint.event_fields())
            await self._records.save(sandbox, event, partial(rows.remove, checkpoint_id=checkpoint.id))
            self._snapshots.collect_soon()

        await self._with_lock(team_id, sandbox_id, change)

    async def roll_back(self, team_id: str, sandbox_id: str, id_or_name: str) -> Sandbox:
        """Put the checkpoint's memory and disk back in place, and return when the sandbox can run commands."""

        async def change(sandbox: Sandbox) -> Sandbox:
            return await self._rollback.roll_back(sandbox, await self._get(sandbox, id_or_name))

        return await self._with_lock(team_id, sandbox_id, change)

    async def take(self, sandbox: Sandbox, trigger: Trigger, name: str | None = None) -> Checkpoint:
        """Take a checkpoint, and delete the automatic ones that it replaces. The caller holds the sandbox's lock."""
        existing = await self._store.of_sandbox(sandbox.id)
        _require_unused(name, existing)
        replaced_ids = [] if trigger == Trigger.REQUEST else _replaced_ids(existing, sandbox.policy.checkpoints.keep)
        if not replaced_ids:
            await self._require_room(sandbox, len(existing))

        taking = self._snapshots.take_locked(sandbox, memory=True, flush=True, background=trigger == Trigger.INTERVAL)
        async with taking as (saved, snapshot_id):
            checkpoint = Checkpoint(
                id=new_checkpoint_id(),
                sandbox_id=saved.id,
                name=name,
                trigger=trigger,
                parent_id=saved.last_checkpoint_id,
                created_at=datetime.now(UTC),
                snapshot_id=snapshot_id,
                has_memory=saved.has_memory,
                size=saved.machine.size,
                disk_mib=saved.disk_mib,
            )
            fields = checkpoint.event_fields() | {"trigger": trigger.value}
            await self._records.save(
                replace(saved, last_checkpoint_id=checkpoint.id),
                Event(checkpoint.created_at, "info", "Checkpoint taken", fields, "checkpointed"),
                partial(rows.add, team_id=saved.team_id, checkpoint=checkpoint, replaced_ids=replaced_ids),
            )
        note("checkpoint", id=checkpoint.id, name=checkpoint.name)
        return checkpoint

    async def _require_room(self, sandbox: Sandbox, count: int) -> None:
        if count >= self._max_checkpoints:
            raise QuotaError(
                "checkpoints",
                f"The sandbox has {count} checkpoints, and may have {self._max_checkpoints}. "
                "Delete one, or raise HULLBOX_MAX_CHECKPOINTS on the server.",
            )
        await self._teams.check_room(sandbox.team_id, Usage(checkpoints=1))

    async def _get(self, sandbox: Sandbox, id_or_name: str) -> Checkpoint:
        checkpoint = await self._store.get(sandbox.id, id_or_name) if CHECKPOINT_NAME.fullmatch(id_or_name) else None
        if checkpoint is None:
            raise NotFoundError(f"Sandbox {sandbox.id!r} has no checkpoint {id_or_name[:100]!r}")
        note("checkpoint", id=checkpoint.id, name=checkpoint.name)
        return checkpoint

    async def _with_lock(self, team_id: str, sandbox_id: str, change: Callable[[Sandbox], Awaitable[T]]) -> T:
        return await self._tasks.finish(self._state.with_lock(team_id, sandbox_id, change))


def _require_unused(name: str | None, existing: list[Checkpoint]) -> None:
    if name is not None and any(checkpoint.name == name for checkpoint in existing):
        raise ConflictError(f"The sandbox already has a checkpoint named {name!r}. Rename or delete that one first.")


def _replaced_ids(existing: list[Checkpoint], keep: int) -> list[str]:
    """Choose the oldest automatic checkpoints that have no name, so that with a new one `keep` of them are left."""
    automatic = [
        checkpoint.id for checkpoint in existing if checkpoint.trigger != Trigger.REQUEST and not checkpoint.name
    ]
    return automatic[: max(len(automatic) + 1 - keep, 0)]
