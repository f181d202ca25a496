"""Lets a controller sleep until its next piece of work, without polling."""

import asyncio
import math
import time
from contextlib import suppress
from datetime import UTC, datetime

# The wall clock can be stepped while we sleep, and sleeping follows the monotonic clock.
_LONGEST_SLEEP_SECONDS = 60


class WakeupTimer:
    """Fires at the earliest of the times that it has been set for.

    A moment follows the wall clock. A delay follows the monotonic clock, so setting the host's date does not change it.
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
        while (seconds := self._seconds_left()) > 0:
            self._moved.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(None if seconds == math.inf else min(seconds, _LONGEST_SLEEP_SECONDS)):
                    await self._moved.wait()
        self._moment = None
        self._monotonic_deadline = math.inf

    def _seconds_left(self) -> float:
        until_moment = (self._moment - datetime.now(UTC)).total_seconds() if self._moment else math.inf
        return min(until_moment, self._monotonic_deadline - time.monotonic())
