"""Lets a controller sleep until its next piece of work, without polling."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime, timedelta

# The wall clock can be stepped, and sleeping follows another clock.
_LONGEST_SLEEP = timedelta(seconds=60)


class WakeupTimer:
    def __init__(self) -> None:
        self._due: datetime | None = None
        self._moved = asyncio.Event()

    def set(self, moment: datetime) -> None:
        """Ring at that moment, unless already set for an earlier one."""
        if self._due is None or moment < self._due:
            self._due = moment
            self._moved.set()

    def set_in(self, seconds: float = 0) -> None:
        self.set(datetime.now(UTC) + timedelta(seconds=seconds))

    async def wait(self) -> None:
        """Returns when the alarm rings, and unsets it."""
        while self._due is None or self._due > datetime.now(UTC):
            self._moved.clear()
            seconds = min(self._due - datetime.now(UTC), _LONGEST_SLEEP).total_seconds() if self._due else None
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._moved.wait()
        self._due = None
