"""Deletes or suspends a sandbox when its timeout passes, and deletes a paused one when its retention passes."""

import time
from contextlib import suppress
from datetime import UTC, datetime

from hullbox.domain.errors import BusyError, SandboxNotFoundError
from hullbox.domain.sandboxes.lifecycle import Cause, OnTimeout
from hullbox.domain.sandboxes.sandbox import EndReason, Sandbox
from hullbox.engine.sandboxes.clock_steps import ClockStepCorrector
from hullbox.engine.sandboxes.operations.delete import SandboxDeleter
from hullbox.engine.sandboxes.operations.suspend import SandboxSuspender
from hullbox.engine.sandboxes.state import StateChanger
from hullbox.store.sandboxes import SandboxStore
from hullbox.tasks.background import BackgroundTasks
from hullbox.tasks.timer import WakeupTimer

_BATCH = 32
_RETRY_SECONDS = 5


class ExpiryController:
    """Acts on the sandboxes whose time is up, and sets its timer for the next one."""

    def __init__(
        self,
        store: SandboxStore,
        state: StateChanger,
        suspender: SandboxSuspender,
        deleter: SandboxDeleter,
        clock_steps: ClockStepCorrector,
        tasks: BackgroundTasks,
    ) -> None:
        self._clock_steps = clock_steps
        self._store = store
        self._state = state
        self._suspender = suspender
        self._deleter = deleter
        self._tasks = tasks
        self._in_progress: set[str] = set()
        self._retry_at: dict[str, float] = {}
        self.timer = WakeupTimer()

    def schedule(self, sandbox: Sandbox) -> None:
        """Make sure that the timer fires when this sandbox is due."""
        if sandbox.due_at:
            self.timer.set(sandbox.due_at)
        self._clock_steps.on_saved(sandbox)
        if self._clock_steps.has_stepped:
            self.timer.set_in()

    async def expire_due(self) -> None:
        """Start a task for each sandbox that is due, so that one slow VM does not keep the others alive."""
        await self._clock_steps.correct()
        now = time.monotonic()
        self._retry_at = {sandbox_id: moment for sandbox_id, moment in self._retry_at.items() if moment > now}
        if self._retry_at:
            self.timer.set_in(min(self._retry_at.values()) - now)
        for sandbox in await self._store.soonest_due(len(self._in_progress) + len(self._retry_at) + _BATCH):
            if not _is_due(sandbox):
                self.schedule(sandbox)
                return
            if sandbox.id not in self._in_progress and sandbox.id not in self._retry_at:
                self._in_progress.add(sandbox.id)
                self._tasks.start(self._expire(sandbox.id))

    async def _expire(self, sandbox_id: str) -> None:
        is_done = False
        try:
            # If another replica has the lock, it is most likely doing the same.
            with suppress(BusyError):
                with suppress(SandboxNotFoundError):
                    async with self._state.locked(None, sandbox_id, fail_if_busy=True) as sandbox:
                        if _is_due(sandbox):
                            await self._apply_policy(sandbox)
                is_done = True
        finally:
            self._in_progress.remove(sandbox_id)
            if not is_done:
                self._retry_at[sandbox_id] = time.monotonic() + _RETRY_SECONDS
            self.timer.set_in()

    async def _apply_policy(self, sandbox: Sandbox) -> None:
        on_timeout = sandbox.policy.on_timeout
        if sandbox.owner_pause:
            await self._deleter.delete(sandbox, EndReason.UNCLAIMED)
        elif on_timeout == OnTimeout.DELETE:
            await self._deleter.delete(sandbox, EndReason.EXPIRED)
        else:
            await self._suspender.suspend(sandbox, Cause.TIMEOUT, memory=on_timeout == OnTimeout.SUSPEND)


def _is_due(sandbox: Sandbox) -> bool:
    return sandbox.due_at is not None and sandbox.due_at <= datetime.now(UTC)
