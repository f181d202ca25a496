"""Rolls a sandbox back to one of its checkpoints."""

from dataclasses import replace
from functools import partial

from hullbox.domain.cluster import PlacementRequest
from hullbox.domain.errors import UnavailableError, UnusableSnapshotError
from hullbox.domain.sandboxes.checkpoint import Checkpoint
from hullbox.domain.sandboxes.lifecycle import Intent, State
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.domain.team import Usage, sandbox_usage, size_increase
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.guests.start_command import StartCommand
from hullbox.engine.sandboxes.operations.grow_disk import DiskGrower
from hullbox.engine.sandboxes.operations.wake import SandboxWaker
from hullbox.engine.sandboxes.records import SandboxRecords
from hullbox.engine.sandboxes.state import StateChanger
from hullbox.engine.teams import TeamService
from hullbox.engine.workers.directory import WorkerHandle


class SandboxRollback:
    """Makes a sandbox in any state run from a checkpoint. The caller holds the sandbox's lock.

    Only the VM is replaced. The sandbox's tokens, its policies and its credentials come from today's records.
    """

    def __init__(
        self,
        dependencies: EngineDependencies,
        records: SandboxRecords,
        state: StateChanger,
        waker: SandboxWaker,
        start_command: StartCommand,
        disks: DiskGrower,
        teams: TeamService,
    ) -> None:
        self._workers = dependencies.workers
        self._storage = dependencies.snapshot_storage
        self._maintenance = dependencies.maintenance
        self._records = records
        self._state = state
        self._waker = waker
        self._start_command = start_command
        self._disks = disks
        self._teams = teams

    async def roll_back(self, sandbox: Sandbox, checkpoint: Checkpoint) -> Sandbox:
        self._maintenance.require_off()
        if checkpoint.size != sandbox.machine.size:
            await self._teams.check_room(sandbox.team_id, _added_usage(sandbox, checkpoint))
        try:
            if self._storage.is_on_worker or sandbox.placement.worker is not None:
                sandbox = await self._state.roll_back(_with_intent(sandbox, checkpoint))
            else:
                request = PlacementRequest(checkpoint.size.memory_mib, checkpoint.snapshot_id, checkpoint.has_memory)
                sandbox = await self._workers.place(request, partial(self._roll_back_on, sandbox.id, checkpoint))
        except UnusableSnapshotError as error:
            raise UnusableSnapshotError(f"The checkpoint cannot be used: {error}. The sandbox is as it was.") from None

        self._waker.forget_failure(sandbox.id)
        if not sandbox.is_running:
            # It is suspended at the checkpoint. A wake either succeeds, or reports why its VM does not start.
            return await self._waker.wake(sandbox, lifetime_seconds=0)
        if not checkpoint.has_memory:
            await self._start_command.run(sandbox)
        return await self._disks.try_to_finish(sandbox)

    async def _roll_back_on(self, sandbox_id: str, checkpoint: Checkpoint, worker: WorkerHandle) -> Sandbox:
        """Roll back a sandbox that is only in object storage, on the worker that has been chosen for it."""
        # Read it again, because an attempt on a worker that had no room has raised its epoch.
        sandbox = await self._records.get(None, sandbox_id)
        if sandbox.placement.worker is not None:
            raise UnavailableError("The sandbox's worker is not answering. Try again shortly.")
        placed = replace(sandbox, placement=replace(sandbox.placement, worker=worker.number))
        return await self._state.roll_back(_with_intent(placed, checkpoint))


def _with_intent(sandbox: Sandbox, checkpoint: Checkpoint) -> Sandbox:
    return replace(sandbox, intent=Intent.ROLLBACK, rollback_to=checkpoint)


def _added_usage(sandbox: Sandbox, checkpoint: Checkpoint) -> Usage:
    if sandbox.state == State.SUSPENDED:
        return sandbox_usage(checkpoint.size, is_new=False)
    return size_increase(sandbox.machine.size, checkpoint.size)
