"""Limits how fast one sandbox may use something, such as bytes or lookups."""

import asyncio
import time


class TokenBucket:
    """Gains tokens at a steady rate, and holds at most `burst` of them."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second = per_second
        self._burst = burst
        self._tokens = burst
        self._refilled_at = time.monotonic()

    def take(self) -> bool:
        """Take one token if there is one, and return whether there was."""
        self._refill()
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True

    async def spend(self, amount: float = 1) -> None:
        """Take the tokens, and wait until any debt is repaid.

        This always lets other tasks run, so that one busy sandbox cannot keep the event loop to itself.
        """
        self._refill()
        self._tokens -= amount
        await asyncio.sleep(max(-self._tokens / self._per_second, 0))

    def _refill(self) -> None:
        now = time.monotonic()
        self._tokens = min(self._tokens + (now - self._refilled_at) * self._per_second, self._burst)
        self._refilled_at = now
