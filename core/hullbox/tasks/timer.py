"""Lets a controller sleep until its next piece of work, without polling."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta

# The wall clock can be stepped, and sleeping follows another clock.
_LONGEST_SLEEP = timedelta(seconds=60)


class WakeupTimer:
    """Fires at the earliest of the moments that it has been set for."""

    def __init__(self) -> None:
        self._due: datetime | None = None
        self._moved = asyncio.Event()

    def set(self, moment: datetime) -> None:
        """Fire at that moment, unless the timer is already set for an earlier one."""
        if self._due is None or moment < self._due:
            self._due = moment
            self._moved.set()

    def set_in(self, seconds: float = 0) -> None:
        self.set(datetime.now(UTC) + timedelta(seconds=seconds))

    async def wait(self) -> None:
        """Return when the timer fires, and unset it."""
        while self._due is None or self._due > datetime.now(UTC):
            self._moved.clear()
            seconds = min(self._due - datetime.now(UTC), _LONGEST_SLEEP).total_seconds() if self._due else None
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._moved.wait()
        self._due = None
