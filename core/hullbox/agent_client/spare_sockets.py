"""Gets sockets to one guest from its worker in batches, so that a burst of connections needs few round trips."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

from hullbox.domain.errors import UnavailableError

KEEP_SECONDS = 1
"""A spare socket holds its VM's network namespace open, and its worker's consent to a connection gets old."""
_MAX_WAIT_SECONDS = 30

Fetch = Callable[[bool], Awaitable[list[socket.socket]]]
"""Such a function asks the worker for a batch of unconnected sockets, or with False for just one."""


class SpareSocket(socket.socket):
    """Is an unconnected socket that was made a moment ago. Its VM may have been frozen or killed since."""

    discard_batch: Callable[[], None]


class SpareSockets:
    """Gives out sockets for one sandbox. It asks for a batch only if it has had to ask within `KEEP_SECONDS`.

    It has one request at the worker at most, so a flood of connections does not queue ahead of other sandboxes'.
    """

    def __init__(self, fetch: Fetch) -> None:
        self._fetch = fetch
        self._spares: list[SpareSocket] = []
        self._lock = asyncio.Lock()
        self._expiry: asyncio.TimerHandle | None = None
        self._discard_count = 0
        self._disabled_count = 0

    async def take(self) -> socket.socket:
        """Return an unconnected socket, which the caller must close."""
        if self._spares:
            return self._spares.pop()
        try:
            async with asyncio.timeout(_MAX_WAIT_SECONDS), self._lock:
                return self._spares.pop() if self._spares else await self._take_from_worker()
        except TimeoutError:
            raise UnavailableError("The worker is not answering. Try again shortly.") from None

    def discard(self) -> None:
        """Close the spare sockets, including those of a batch that is on its way."""
        self._discard_count += 1
        self._close_spares()

    @contextmanager
    def disabled(self) -> Iterator[None]:
        """Have the worker decide on every connection during the block."""
        self._disabled_count += 1
        self.discard()
        try:
            yield
        finally:
            self._disabled_count -= 1

    async def _take_from_worker(self) -> socket.socket:
        discards_before = self._discard_count
        first, *others = await self._fetch(self._expiry is not None)
        self._close_spares()
        if discards_before != self._discard_count or self._disabled_count:
            for other in others:
                other.close()
            return first
        for other in others:
            spare = SpareSocket(other.family, other.type, other.proto, other.detach())
            spare.discard_batch = self.discard
            self._spares.append(spare)
        self._expiry = asyncio.get_running_loop().call_later(KEEP_SECONDS, self._close_spares)
        return first

    def _close_spares(self) -> None:
        if self._expiry:
            self._expiry.cancel()
            self._expiry = None
        while self._spares:
            self._spares.pop().close()
