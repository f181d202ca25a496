"""Suspends sandboxes when their host runs short of memory."""

import time

from hullbox.domain.errors import HullboxError
from hullbox.domain.sandboxes.lifecycle import Cause, State
from hullbox.domain.sandboxes.machine import MemoryPressure
from hullbox.engine.sandboxes.idle import IdleController
from hullbox.engine.sandboxes.operations.suspend import SandboxSuspender
from hullbox.engine.sandboxes.state import StateChanger
from hullbox.engine.workers.directory import WorkerHandle, WorkerTask
from hullbox.store.sandboxes import SandboxStore
from hullbox.tasks.background import BackgroundTasks

MIN_IDLE_SECONDS = 60
"""Under moderate pressure, a sandbox is suspended only if it has been idle for this long."""
_RECHECK_SECONDS = 5
_SKIP_AFTER_FAILURE_SECONDS = 60


class MemoryPressureController:
    """Suspends a worker's sandboxes one at a time, the longest idle first, for as long as the worker asks for that."""

    def __init__(
        self,
        store: SandboxStore,
        state: StateChanger,
        suspender: SandboxSuspender,
        idle: IdleController,
        tasks: BackgroundTasks,
    ) -> None:
        self._store = store
        self._state = state
        self._suspender = suspender
        self._idle = idle
        self._tasks = tasks
        self._skip_until: dict[str, float] = {}

    async def relieve(self, worker: WorkerHandle) -> None:
        """Suspend one sandbox if the worker is short of memory, and then look again."""
        pressure = (await worker.client.status()).memory_pressure
        if pressure == MemoryPressure.NONE:
            return
        timer = worker.timers[WorkerTask.RELIEVE_MEMORY]
        timer.set_in(_RECHECK_SECONDS)

        policies = await self._store.lifecycle_policies(worker.number)
        # A build would fail if its sandbox were suspended.
        candidates = policies.keys() - {sandbox.id for sandbox in await self._store.build_sandboxes()}
        now = time.monotonic()
        self._skip_until = {sandbox_id: moment for sandbox_id, moment in self._skip_until.items() if moment > now}
        candidates -= self._skip_until.keys()
        min_idle_seconds = 0
        if pressure == MemoryPressure.MODERATE:
            min_idle_seconds = MIN_IDLE_SECONDS
            candidates = {sandbox_id for sandbox_id in candidates if self._idle.period_of(policies[sandbox_id])}

        idle_seconds = await worker.client.idle_seconds(candidates)
        idle_enough = [sandbox_id for sandbox_id, seconds in idle_seconds.items() if seconds >= min_idle_seconds]
        for sandbox_id in sorted(idle_enough, key=idle_seconds.__getitem__, reverse=True):
            if await self._tasks.finish(self._try_to_suspend(sandbox_id, min_idle_seconds)):
                timer.set_in()
                return

    async def _try_to_suspend(self, sandbox_id: str, min_idle_seconds: int) -> bool:
        try:
            async with self._state.locked(None, sandbox_id) as sandbox:
                if sandbox.state != State.SUSPENDED:
                    sandbox = await self._suspender.suspend(
                        sandbox, Cause.IDLE, if_idle_seconds=min_idle_seconds, why="its host was short of memory"
                    )
                return sandbox.state == State.SUSPENDED
        except HullboxError:  # A worker's failure has been logged.
            self._skip_until[sandbox_id] = time.monotonic() + _SKIP_AFTER_FAILURE_SECONDS
            return False
