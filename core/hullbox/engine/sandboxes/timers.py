"""What time does to sandboxes: their timeouts, their retention, and suspending them when idle."""

import asyncio
import math
import time
from contextlib import suppress
from datetime import UTC, datetime
from weakref import WeakKeyDictionary

from hullbox.domain.errors import HullboxError, SandboxNotFoundError
from hullbox.domain.lifecycle import Cause, LifecyclePolicy, OnTimeout, State
from hullbox.domain.sandbox import EndReason, Sandbox
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.sandboxes.lifecycle import Lifecycle
from hullbox.engine.workers.directory import WorkerHandle, WorkerTask
from hullbox.store.sandboxes import SandboxStore
from hullbox.tasks.background import BackgroundTasks
from hullbox.tasks.timer import WakeupTimer

_BATCH = 32
_RETRY_SECONDS = 5
_LOOKS_PER_IDLE_PERIOD = 10
_SHORTEST_LOOK_SECONDS, _LONGEST_LOOK_SECONDS = 1, 300


class ExpiryController:
    def __init__(self, store: SandboxStore, lifecycle: Lifecycle, tasks: BackgroundTasks) -> None:
        self._store = store
        self._lifecycle = lifecycle
        self._tasks = tasks
        self._expiring: set[str] = set()
        self.due = WakeupTimer()

    def note(self, sandbox: Sandbox) -> None:
        if sandbox.due_at:
            self.due.set(sandbox.due_at)

    async def expire(self) -> None:
        """Deal with the sandboxes whose time is up, and set the alarm for the next."""
        # Without waiting for them, since one VM that is slow to stop must not keep others alive.
        soonest = await self._store.soonest_due(len(self._expiring) + _BATCH)
        for sandbox in soonest:
            if not _is_due(sandbox):
                return self.note(sandbox)
            if sandbox.id not in self._expiring:
                self._expiring.add(sandbox.id)
                self._tasks.start(self._expire(sandbox.id))
        return None

    async def _expire(self, sandbox_id: str) -> None:
        delay = _RETRY_SECONDS
        try:
            with suppress(SandboxNotFoundError):
                async with self._lifecycle.holding(None, sandbox_id, or_yield=True) as sandbox:
                    if _is_due(sandbox):
                        await self._act(sandbox)
            delay = 0
        finally:
            asyncio.get_running_loop().call_later(delay, self._look_again, sandbox_id)

    async def _act(self, sandbox: Sandbox) -> None:
        if sandbox.owner_pause:
            await self._lifecycle.delete(sandbox, EndReason.UNCLAIMED)
        elif sandbox.policy.on_timeout == OnTimeout.DELETE:
            await self._lifecycle.delete(sandbox, EndReason.EXPIRED)
        else:
            await self._lifecycle.suspend(sandbox, Cause.TIMEOUT, memory=sandbox.policy.on_timeout == OnTimeout.SUSPEND)

    def _look_again(self, sandbox_id: str) -> None:
        self._expiring.remove(sandbox_id)
        self.due.set(datetime.now(UTC))


def _is_due(sandbox: Sandbox) -> bool:
    return sandbox.due_at is not None and sandbox.due_at <= datetime.now(UTC)


def _interval(period: int) -> float:
    return min(max(period / _LOOKS_PER_IDLE_PERIOD, _SHORTEST_LOOK_SECONDS), _LONGEST_LOOK_SECONDS)


class IdleController:
    def __init__(self, ground: EngineDependencies, store: SandboxStore, lifecycle: Lifecycle) -> None:
        self._nodes, self._tasks = ground.nodes, ground.tasks
        self._store = store
        self._lifecycle = lifecycle
        self._default_seconds = ground.settings.idle_suspend_seconds
        self._suspending: set[str] = set()
        self._looked_at: WeakKeyDictionary[WorkerHandle, dict[str, float]] = WeakKeyDictionary()

    def period_of(self, policy: LifecyclePolicy) -> int:
        """0 is never."""
        return self._default_seconds if policy.idle_seconds is None else policy.idle_seconds

    def note(self, sandbox: Sandbox) -> None:
        if sandbox.state != State.SUSPENDED:
            self._look_within(sandbox.placement.worker, self.period_of(sandbox.policy))

    async def suspend_idle(self, node: WorkerHandle) -> None:
        policies, earlier = await self._store.policies_of_vms(node.number), self._looked_at.get(node, {})
        periods = {name: self.period_of(policy) for name, policy in policies.items()}
        if not any(periods.values()):
            return
        self._look_within(node.number, shortest := min(filter(None, periods.values())))
        # Each at its own pace, so that one short period does not have every VM looked at.
        soon = (now := time.monotonic()) + _interval(shortest) / 2
        looked_at = self._looked_at[node] = {name: earlier.get(name, -math.inf) for name in periods}
        due = [name for name, period in periods.items() if period and looked_at[name] + _interval(period) <= soon]
        looked_at |= dict.fromkeys(due, now)
        for sandbox_id, idle_seconds in (await node.worker.idle_seconds(due)).items():
            if 0 < periods.get(sandbox_id, 0) <= idle_seconds and sandbox_id not in self._suspending:
                self._suspending.add(sandbox_id)
                self._tasks.start(self._suspend(sandbox_id))

    def _look_within(self, worker: int | None, period: int) -> None:
        if period:
            self._nodes.ring(worker, WorkerTask.IDLENESS, _interval(period))

    async def _suspend(self, sandbox_id: str) -> None:
        try:
            with suppress(HullboxError):
                async with self._lifecycle.holding(None, sandbox_id) as sandbox:
                    if sandbox.state != State.SUSPENDED and (period := self.period_of(sandbox.policy)):
                        # The worker looks once more, at the moment when it stops taking connections.
                        await self._lifecycle.suspend(sandbox, Cause.IDLE, if_idle_seconds=period)
        finally:
            self._suspending.remove(sandbox_id)
