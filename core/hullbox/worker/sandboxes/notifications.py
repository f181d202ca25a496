"""Tells the engine that something has changed on this worker which it did not ask for."""

import asyncio
from collections.abc import AsyncIterator


class Notifications:
    """Wakes every subscriber. A notification has no content, so several in a row may arrive as one."""

    def __init__(self) -> None:
        self._subscribers: set[asyncio.Event] = set()

    def send(self) -> None:
        for subscriber in self._subscribers:
            subscriber.set()

    async def subscribe(self) -> AsyncIterator[None]:
        """Yield at once, and again after each notification."""
        notified = asyncio.Event()
        self._subscribers.add(notified)
        try:
            while True:
                yield
                await notified.wait()
                notified.clear()
        finally:
            self._subscribers.remove(notified)
