"""Queues what has arrived on one HTTP/2 stream."""

import asyncio
from collections import deque
from collections.abc import Callable

from hullbox.http_proxy.headers import Headers

Item = Headers | bytearray | None
"""This is a header block, some data, or None for the end of the stream."""


class Inbox:
    """Holds what one peer has sent on one stream until it is forwarded. `on_reset` gets the code of a reset."""

    def __init__(self, on_reset: Callable[[int], None]) -> None:
        self.on_reset = on_reset
        self.header_blocks = 0
        self.has_ended = False
        self._items: deque[Item] = deque()
        self._arrived = asyncio.Event()

    @property
    def is_at_end(self) -> bool:
        """The next item is the end of the stream."""
        return bool(self._items) and self._items[0] is None

    @property
    def data_bytes(self) -> int:
        return sum(len(item) for item in self._items if isinstance(item, bytearray))

    def put(self, item: Item) -> None:
        """Add an item. Data joins the data before it, so that many tiny frames take no more memory than their bytes."""
        last = self._items[-1] if self._items else None
        if isinstance(item, bytearray) and isinstance(last, bytearray):
            last += item
        else:
            self._items.append(item)
        self.has_ended = item is None
        self._arrived.set()

    async def get(self) -> Item:
        while not self._items:
            self._arrived.clear()
            await self._arrived.wait()
        return self._items.popleft()
