"""Lets a controller sleep until its next piece of work, without polling."""

import asyncio
import math
import time
from contextlib import suppress
from datetime import UTC, datetime

# The wall clock can be stepped while we sleep, and sleeping follows the monotonic clock.
_LONGEST_SLEEP_SECONDS = 60
_SMALLEST_STEP_SECONDS = 2


class WallClockWatch:
    """Notices when the host's date is set, by comparing the wall clock with the monotonic clock."""

    __slots__ = ("_offset_seconds",)

    def __init__(self) -> None:
        self._offset_seconds = time.time() - time.monotonic()

    def step_seconds(self) -> float:
        """Return by how much the wall clock has stepped, or 0 if it has hardly done so."""
        seconds = time.time() - time.monotonic() - self._offset_seconds
        return seconds if abs(seconds) >= _SMALLEST_STEP_SECONDS else 0

    def accept(self, step_seconds: float) -> None:
        """Stop reporting a step that has been dealt with."""
        self._offset_seconds += step_seconds


class WakeupTimer:
    """Fires at the earliest of the times that it has been set for.

    A delay follows the monotonic clock, so setting the host's date does not change it. A moment follows the wall clock.
    If that steps, the timer fires, so that its owner can work the moment out again.
    """

    def __init__(self) -> None:
        self._moment: datetime | None = None
        self._monotonic_deadline = math.inf
        self._moved = asyncio.Event()

    def set(self, moment: datetime) -> None:
        """Fire at that moment, unless the timer is already set for an earlier time."""
        if self._moment is None or moment < self._moment:
            self._moment = moment
            self._moved.set()

    def set_in(self, seconds: float = 0) -> None:
        """Fire after that delay, unless the timer is already set for an earlier time."""
        deadline = time.monotonic() + seconds
        if deadline < self._monotonic_deadline:
            self._monotonic_deadline = deadline
            self._moved.set()

    async def wait(self) -> None:
        """Return when the timer fires, and unset it."""
        wall_clock = WallClockWatch()
        while (seconds := self._seconds_left()) > 0:
            if step_seconds := wall_clock.step_seconds():
                if self._moment:
                    break
                wall_clock.accept(step_seconds)
            self._moved.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(None if seconds == math.inf else min(seconds, _LONGEST_SLEEP_SECONDS)):
                    await self._moved.wait()
        self._moment = None
        self._monotonic_deadline = math.inf

    def _seconds_left(self) -> float:
        until_moment = (self._moment - datetime.now(UTC)).total_seconds() if self._moment else math.inf
        return min(until_moment, self._monotonic_deadline - time.monotonic())
