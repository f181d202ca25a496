"""Wakes the sandboxes of a drained or lost worker on other workers."""

from collections.abc import Collection

from hullbox.domain.errors import HullboxError, NoCapacityError, UnavailableError
from hullbox.domain.lifecycle import Cause, State
from hullbox.engine.sandboxes.service import SandboxService
from hullbox.tasks.background import for_each_concurrently
from hullbox.tasks.timer import WakeupTimer

_AT_ONCE = 8
_RETRY_SECONDS = 5
_MAX_ATTEMPTS = 60


class Rescheduler:
    """The controller that wakes displaced sandboxes. One that finds no room for five minutes wakes at its next use."""

    def __init__(self, sandboxes: SandboxService) -> None:
        self._sandboxes = sandboxes
        self._attempts_left: dict[str, int] = {}
        self.timer = WakeupTimer()

    def add(self, sandbox_ids: Collection[str]) -> None:
        if sandbox_ids:
            self._attempts_left |= dict.fromkeys(sandbox_ids, _MAX_ATTEMPTS)
            self.timer.set_in()

    async def wake_waiting(self) -> None:
        await for_each_concurrently(list(self._attempts_left), self._wake, _AT_ONCE)
        if self._attempts_left:
            self.timer.set_in(_RETRY_SECONDS)

    async def _wake(self, sandbox_id: str) -> None:
        attempts_left = self._attempts_left.pop(sandbox_id, 1) - 1
        try:
            sandbox = await self._sandboxes.get(None, sandbox_id)
            cause = sandbox.downtime.cause if sandbox.downtime else None
            if sandbox.state == State.SUSPENDED and cause in (Cause.DRAIN, Cause.CRASH):
                await self._sandboxes.wake_for_use(sandbox_id)
        except (UnavailableError, NoCapacityError):
            if attempts_left:
                self._attempts_left.setdefault(sandbox_id, attempts_left)
        except HullboxError:
            pass  # The sandbox is gone, or its own log says why it cannot wake.
