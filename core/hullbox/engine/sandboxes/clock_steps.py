"""Keeps the time that sandboxes have left the same when a single machine's date is set.

Deadlines are stored as dates, so that they outlast the server. After a step of the clock they are all off by that step.
"""

import logging
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from hullbox.domain.errors import SandboxNotFoundError
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.engine.sandboxes import transitions
from hullbox.engine.sandboxes.records import SandboxRecords
from hullbox.tasks.timer import WallClockWatch

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Deadline:
    """Holds a sandbox's deadline, and notices a step of the clock after that was set."""

    due_at: datetime
    is_inherited: bool = False
    """An earlier run of the server set it. A step may only correct a clock that has been wrong since the boot."""
    clock: WallClockWatch = field(default_factory=WallClockWatch)


class ClockStepCorrector:
    """Moves each sandbox's timeout or retention along with a step of the wall clock.

    It does nothing until `start` is called. A cluster does not call that, because a step of one replica's clock says
    nothing about the others.
    """

    def __init__(self, records: SandboxRecords) -> None:
        self._records = records
        self._clock: WallClockWatch | None = None
        self._deadlines: dict[str, _Deadline] = {}

    async def start(self) -> None:
        """Read the stored deadlines. Call this before anything changes a record."""
        stored = await self._records.store.deadlines()
        self._deadlines = {sandbox_id: _Deadline(due_at, is_inherited=True) for sandbox_id, due_at in stored.items()}
        self._clock = WallClockWatch()

    def on_saved(self, sandbox: Sandbox) -> None:
        known = self._deadlines.get(sandbox.id)
        if self._clock is None or sandbox.due_at is None:
            self.forget(sandbox.id)
        elif known is None or known.due_at != sandbox.due_at:
            self._deadlines[sandbox.id] = _Deadline(sandbox.due_at)

    def forget(self, sandbox_id: str) -> None:
        self._deadlines.pop(sandbox_id, None)

    @property
    def has_stepped(self) -> bool:
        """Tell whether `correct` has work to do."""
        return self._clock is not None and self._clock.step_seconds() != 0

    async def correct(self) -> None:
        """Return when every deadline agrees with the clock. After a failure, the next call goes on."""
        if self._clock is None or not (step_seconds := self._clock.step_seconds()):
            return
        log.warning("The host's clock has stepped by %+.0f s, so sandboxes' deadlines are moved", step_seconds)
        for sandbox_id in list(self._deadlines):
            with suppress(SandboxNotFoundError):
                await self._correct_one(sandbox_id)
        self._clock.accept(step_seconds)

    async def _correct_one(self, sandbox_id: str) -> None:
        async with self._records.locked(None, sandbox_id) as sandbox:
            deadline = self._deadlines.get(sandbox_id)
            if deadline is None or deadline.due_at != sandbox.due_at:
                return
            step_seconds = deadline.clock.step_seconds()
            # It is unknown which clock an inherited deadline belongs to, so it is never brought forward.
            if step_seconds > 0 or (step_seconds < 0 and not deadline.is_inherited):
                await self._records.save(transitions.postponed(sandbox, timedelta(seconds=step_seconds)), None)
