"""Keeps the time that sandboxes have left the same when a single machine's date is set.

Deadlines are stored as dates, so that they outlast the server. After a step of the clock they are all off by that step.
"""

import logging
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from hullbox.domain.errors import SandboxNotFoundError
from hullbox.domain.sandbox import Sandbox
from hullbox.engine.sandboxes import transitions
from hullbox.engine.sandboxes.records import SandboxRecords
from hullbox.tasks.timer import WallClockWatch

log = logging.getLogger(__name__)


class ClockStepCorrector:
    """Moves every sandbox's timeout or retention along with a step of the wall clock.

    In a cluster it does nothing, because a step of one replica's clock says nothing about the others.
    """

    def __init__(self, records: SandboxRecords, *, is_enabled: bool) -> None:
        self._records = records
        self._is_enabled = is_enabled
        self._clock = WallClockWatch()
        self._saved_since_step: set[str] = set()
        self._outdated: list[tuple[str, datetime, timedelta]] = []

    def is_step_pending(self, saved: Sandbox) -> bool:
        """Tell whether `correct` has work to do. Call it for each record that has just been saved."""
        if not self._is_enabled or not self._clock.step_seconds():
            return False
        self._saved_since_step.add(saved.id)
        return True

    async def correct(self) -> None:
        """Return when every deadline agrees with the clock. After a failure, the next call goes on."""
        if self._is_enabled and (step_seconds := self._clock.step_seconds()):
            log.warning("The host's clock has stepped by %+.0f s. Sandboxes keep the time they had left.", step_seconds)
            await self._find_outdated(timedelta(seconds=step_seconds))
            self._clock.accept(step_seconds)
        while self._outdated:
            sandbox_id, due_at, step = self._outdated[-1]
            with suppress(SandboxNotFoundError):
                async with self._records.locked(None, sandbox_id) as sandbox:
                    if sandbox.due_at == due_at:
                        await self._records.save(transitions.postponed(sandbox, step), None)
            self._outdated.pop()

    async def _find_outdated(self, step: timedelta) -> None:
        deadlines = await self._records.store.deadlines()
        now = datetime.now(UTC)
        for sandbox_id, due_at in deadlines.items():
            # A record that was saved after the step is taken to follow the new clock, unless that makes it overdue.
            if sandbox_id not in self._saved_since_step or due_at <= now:
                self._outdated.append((sandbox_id, due_at, step))
        self._saved_since_step.clear()
