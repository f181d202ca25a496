"""Wakes the sandboxes of a drained or lost worker on other workers."""

from collections.abc import Collection
from datetime import UTC, datetime

from hullbox.domain.errors import HullboxError, NoCapacityError, UnavailableError
from hullbox.domain.sandboxes.lifecycle import Cause, State
from hullbox.engine.sandboxes.service import SandboxService
from hullbox.store.sandboxes import SandboxStore
from hullbox.tasks.background import BackgroundTasks, for_each_concurrently
from hullbox.tasks.timer import WakeupTimer

_AT_ONCE = 8
_RETRY_SECONDS = 5
_MAX_ATTEMPTS = 60


class Rescheduler:
    """Wakes displaced sandboxes. A sandbox that finds no room for five minutes wakes at its next use instead."""

    def __init__(self, sandboxes: SandboxService, store: SandboxStore) -> None:
        self._sandboxes = sandboxes
        self._store = store
        self._tasks = BackgroundTasks()
        self._waiting: dict[str, int] = {}
        """The number of attempts that each waiting sandbox has left, by its id."""
        self.timer = WakeupTimer()
        self.take_over_timer = WakeupTimer()

    def add(self, sandbox_ids: Collection[str]) -> None:
        if sandbox_ids:
            self._waiting |= dict.fromkeys(sandbox_ids, _MAX_ATTEMPTS)
            self.timer.set_in()

    async def take_over(self) -> None:
        """Add the sandboxes that a replica which has stopped may have been about to wake, as happens in an upgrade."""
        for sandbox_id, since in (await self._store.displaced()).items():
            attempts_left = _MAX_ATTEMPTS - int((datetime.now(UTC) - since).total_seconds() / _RETRY_SECONDS)
            if attempts_left > 0:
                self._waiting.setdefault(sandbox_id, attempts_left)
                self.timer.set_in()

    async def wake_waiting(self) -> None:
        """Start one task for the sandboxes that wait, so that a slow wake does not hold up those that come later."""
        batch = list(self._waiting.items())
        self._waiting.clear()
        self._tasks.start(for_each_concurrently(batch, lambda entry: self._wake(*entry), _AT_ONCE))

    async def stop(self) -> None:
        """Start no more wakes. Those that have begun still reach their end."""
        await self._tasks.cancel_all()

    async def _wake(self, sandbox_id: str, attempts_left: int) -> None:
        try:
            sandbox = await self._sandboxes.get(None, sandbox_id)
            cause = sandbox.downtime.cause if sandbox.downtime else None
            if sandbox.state == State.SUSPENDED and cause in (Cause.DRAIN, Cause.CRASH):
                await self._sandboxes.wake_for_use(sandbox_id)
        except (UnavailableError, NoCapacityError):
            if attempts_left > 1:
                self._waiting.setdefault(sandbox_id, attempts_left - 1)
                self.timer.set_in(_RETRY_SECONDS)
        except HullboxError:
            pass  # The sandbox is gone, or its own log says why it cannot wake.
