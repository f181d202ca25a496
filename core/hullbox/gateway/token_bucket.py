"""Limits how fast one sandbox may use something, such as bytes or lookups."""

import asyncio
import time

_CALLERS_AT_ONCE = 4


class TokenBucket:
    """Gains tokens at a steady rate, and holds at most `burst` of them."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second = per_second
        self._burst = burst
        self._tokens = burst
        self._refilled_at = time.monotonic()
        self._turn = asyncio.Semaphore(_CALLERS_AT_ONCE)

    def take(self) -> bool:
        """Take one token if there is one, and return whether there was."""
        self._refill()
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True

    async def spend(self, amount: float = 1) -> None:
        """Take the tokens, and wait until any debt is repaid.

        Only a few callers pass at a time, and each lets other tasks run. So however many connections a sandbox keeps
        busy, the work that it adds to one pass of the event loop stays small.
        """
        self._refill()
        self._tokens -= amount
        if self._tokens < 0:
            await asyncio.sleep(-self._tokens / self._per_second)
        async with self._turn:
            await asyncio.sleep(0)

    def _refill(self) -> None:
        now = time.monotonic()
        self._tokens = min(self._tokens + (now - self._refilled_at) * self._per_second, self._burst)
        self._refilled_at = now
