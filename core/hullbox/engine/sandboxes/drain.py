"""Suspends all the sandboxes of a machine or a worker before planned maintenance."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from hullbox.domain.errors import HullboxError, SandboxNotFoundError
from hullbox.domain.sandboxes.lifecycle import Cause, State
from hullbox.engine.maintenance import MaintenanceMode
from hullbox.engine.pools.refill import PoolRefiller
from hullbox.engine.sandboxes.operations.suspend import SandboxSuspender
from hullbox.engine.sandboxes.state import StateChanger
from hullbox.engine.workers.directory import WorkerHandle
from hullbox.store.sandboxes import SandboxStore
from hullbox.tasks.background import for_each_concurrently

_AT_ONCE = 8


@dataclass
class DrainResult:
    """Lists the sandboxes that a drain has suspended, and those that it could not."""

    suspended: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    """This gives the cause of each failure, by the sandbox's id. These sandboxes were left as they were."""


class Drainer:
    """Suspends many sandboxes, a few at a time. The next use of each one wakes it."""

    def __init__(
        self,
        maintenance: MaintenanceMode,
        store: SandboxStore,
        state: StateChanger,
        suspender: SandboxSuspender,
        pools: PoolRefiller,
    ) -> None:
        self._maintenance = maintenance
        self._store = store
        self._state = state
        self._suspender = suspender
        self._pools = pools

    async def drain_machine(self, worker: WorkerHandle, hold_seconds: int) -> DrainResult:
        """Drain a single machine. No VM starts until this has ended, nor for `hold_seconds` after it has succeeded."""
        leave_after = self._maintenance.enter()
        seconds_until_open = 0
        try:
            await self._pools.remove_warm_vms(None)
            # A VM that is being taken from a pool has no record yet, and one that is about to start has only a record.
            # Suspended sandboxes are included, because one may be about to wake.
            sandbox_ids = await worker.client.states() | await self._store.states_on_worker(None)
            result = await self._suspend_all(sandbox_ids, None)
            if not result.failed:
                seconds_until_open = hold_seconds
            return result
        finally:
            leave_after(seconds_until_open)

    async def drain_worker(self, number: int | None) -> DrainResult:
        """Drain one worker of a cluster. Its builds are left to finish, because they cannot go on elsewhere."""
        await self._pools.remove_warm_vms(number)
        build_sandbox_ids = {sandbox.id for sandbox in await self._store.build_sandboxes()}
        sandbox_ids = (await self._store.states_on_worker(number)).keys() - build_sandbox_ids
        return await self._suspend_all(sandbox_ids, number)

    async def _suspend_all(self, sandbox_ids: Iterable[str], worker_number: int | None) -> DrainResult:
        result = DrainResult()

        async def suspend(sandbox_id: str) -> None:
            try:
                async with self._state.locked(None, sandbox_id) as sandbox:
                    if sandbox.state != State.SUSPENDED and sandbox.placement.worker == worker_number:
                        await self._suspender.suspend(sandbox, Cause.DRAIN)
                        result.suspended.append(sandbox_id)
            except SandboxNotFoundError:
                pass
            except HullboxError as error:
                result.failed[sandbox_id] = str(error)

        await for_each_concurrently(sandbox_ids, suspend, _AT_ONCE)
        return result
