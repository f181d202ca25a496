"""Suspends the sandboxes that nobody has used for their idle period."""

import asyncio
import math
from contextlib import suppress
from weakref import WeakKeyDictionary

from hullbox.domain.errors import HullboxError
from hullbox.domain.sandboxes.lifecycle import Cause, LifecyclePolicy, State
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.sandboxes.operations.suspend import SandboxSuspender
from hullbox.engine.sandboxes.state import StateChanger
from hullbox.engine.workers.directory import WorkerHandle, WorkerTask
from hullbox.store.sandboxes import SandboxStore

_CHECKS_PER_PERIOD = 10
_MIN_CHECK_INTERVAL_SECONDS = 1
_MAX_CHECK_INTERVAL_SECONDS = 300


class IdleController:
    """Asks each worker how long its sandboxes have been unused, and suspends those that have been for long enough."""

    def __init__(
        self, dependencies: EngineDependencies, store: SandboxStore, state: StateChanger, suspender: SandboxSuspender
    ) -> None:
        self._workers = dependencies.workers
        self._tasks = dependencies.tasks
        self._default_period_seconds = dependencies.settings.idle_suspend_seconds
        self._store = store
        self._state = state
        self._suspender = suspender
        self._in_progress: set[str] = set()
        self._checked_at: WeakKeyDictionary[WorkerHandle, dict[str, float]] = WeakKeyDictionary()

    def period_of(self, policy: LifecyclePolicy) -> int:
        """Return the idle period in seconds. With 0, the sandbox is never suspended for being idle."""
        return self._default_period_seconds if policy.idle_seconds is None else policy.idle_seconds

    def schedule(self, sandbox: Sandbox) -> None:
        """Make sure that this sandbox's worker is asked in time."""
        period = self.period_of(sandbox.policy)
        if period and sandbox.state != State.SUSPENDED:
            self._workers.schedule(sandbox.placement.worker, WorkerTask.SUSPEND_IDLE, _check_interval(period))

    async def suspend_idle(self, worker: WorkerHandle) -> None:
        periods = {}
        for sandbox_id, policy in (await self._store.lifecycle_policies(worker.number)).items():
            if period := self.period_of(policy):
                periods[sandbox_id] = period
        if not periods:
            return
        self._workers.schedule(worker.number, WorkerTask.SUSPEND_IDLE, _check_interval(min(periods.values())))
        idle_seconds = await worker.client.idle_seconds(self._choose_for_check(worker, periods))
        for sandbox_id, seconds in idle_seconds.items():
            if seconds >= periods.get(sandbox_id, math.inf) and sandbox_id not in self._in_progress:
                self._in_progress.add(sandbox_id)
                self._tasks.start(self._suspend(sandbox_id))

    def _choose_for_check(self, worker: WorkerHandle, periods: dict[str, int]) -> list[str]:
        """Check each sandbox at its own pace, so that one short period does not have every VM measured."""
        now = asyncio.get_running_loop().time()
        halfway_to_next_check = now + _check_interval(min(periods.values())) / 2
        earlier = self._checked_at.get(worker, {})
        checked_at = {sandbox_id: earlier.get(sandbox_id, -math.inf) for sandbox_id in periods}
        chosen = []
        for sandbox_id, period in periods.items():
            if checked_at[sandbox_id] + _check_interval(period) <= halfway_to_next_check:
                checked_at[sandbox_id] = now
                chosen.append(sandbox_id)
        self._checked_at[worker] = checked_at
        return chosen

    async def _suspend(self, sandbox_id: str) -> None:
        try:
            with suppress(HullboxError):  # A worker's failure has been logged, and the next check tries again.
                async with self._state.locked(None, sandbox_id) as sandbox:
                    period = self.period_of(sandbox.policy)
                    if period and sandbox.state != State.SUSPENDED:
                        # The worker checks once more, at the moment when it stops taking connections.
                        await self._suspender.suspend(sandbox, Cause.IDLE, if_idle_seconds=period)
        finally:
            self._in_progress.remove(sandbox_id)


def _check_interval(period_seconds: int) -> float:
    return min(max(period_seconds / _CHECKS_PER_PERIOD, _MIN_CHECK_INTERVAL_SECONDS), _MAX_CHECK_INTERVAL_SECONDS)
