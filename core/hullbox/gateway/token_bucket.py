"""A token bucket."""

import asyncio
import time


class TokenBucket:
    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second = per_second
        self._burst = self._left = burst
        self._at = time.monotonic()

    def take(self) -> bool:
        if has_some := self._refilled() >= 1:
            self._left -= 1
        return has_some

    async def spend(self, amount: float = 1) -> None:
        """Wait out any debt. It always lets other tasks run, so that one busy sandbox cannot keep the loop."""
        self._left = self._refilled() - amount
        await asyncio.sleep(max(-self._left / self._per_second, 0))

    def _refilled(self) -> float:
        now = time.monotonic()
        self._left, self._at = min(self._left + (now - self._at) * self._per_second, self._burst), now
        return self._left
