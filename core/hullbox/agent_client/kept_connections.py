"""Keeps connections to the servers in one guest open for a moment, for the next request of the same client."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from hullbox.agent_client.connection import Connection

KEEP_SECONDS = 1
"""An open connection counts as a use of the sandbox. Common servers close an idle one after 2 s or more."""
MAX_KEPT = 64
_GIVE_WAY_SECONDS = 0.1
_OVERDUE_SECONDS = 0.5

Client = asyncio.Future[Any]
"""Such a future stands for a client's own connection, and is done when that has ended."""


class _Kept(NamedTuple):
    connection: Connection
    since: float
    expiry: asyncio.TimerHandle
    on_client_end: Callable[[Client], None]


class KeptConnections:
    """Holds one sandbox's idle connections to its ports.

    A connection serves only the client for which it was opened. So whatever a faulty server writes to it, and whatever
    the server remembers of it, cannot reach another client.
    """

    def __init__(self) -> None:
        self._kept: dict[tuple[Client, int], _Kept] = {}
        self._overdue_by_port: Counter[int] = Counter()
        self._disabled_count = 0

    @property
    def is_enabled(self) -> bool:
        return not self._disabled_count

    def keep(self, client: Client, port: int, connection: Connection) -> None:
        """Take over a connection whose last response is complete, unless it is better closed."""
        if self._disabled_count or self._overdue_by_port[port] or client.done() or not connection.is_quiet:
            return
        key = (client, port)
        self.close(client, port)
        if len(self._kept) >= MAX_KEPT:
            self.close(*next(iter(self._kept)))
        connection.is_kept = True
        close = partial(self._close_for_callback, key)
        client.add_done_callback(close)
        loop = asyncio.get_running_loop()
        self._kept[key] = _Kept(connection, loop.time(), loop.call_later(KEEP_SECONDS, close), close)

    def take(self, client: Client, port: int) -> Connection | None:
        """Return the client's connection to that port, which the caller must close or keep again."""
        connection = self._remove(client, port)
        if connection and not connection.is_quiet:
            _close(connection)
            return None
        return connection

    def close(self, client: Client, port: int) -> None:
        if connection := self._remove(client, port):
            _close(connection)

    def close_all(self) -> None:
        for key in list(self._kept):
            self.close(*key)

    @contextmanager
    def disabled(self) -> Iterator[None]:
        """Keep no connection during the block."""
        self._disabled_count += 1
        self.close_all()
        try:
            yield
        finally:
            self._disabled_count -= 1

    @contextmanager
    def awaiting_answer(self, port: int) -> Iterator[Callable[[], None]]:
        """Watch a new connection until the block ends, or calls the function to say that the server has answered.

        A server may handle only one connection at a time, and then a kept one holds up the others. So meanwhile those
        that are not reused at once are closed, and when the answer is overdue, none to that port is kept at all.
        """
        loop = asyncio.get_running_loop()
        overdue_at = loop.time() + _OVERDUE_SECONDS
        is_overdue = False
        timer: asyncio.TimerHandle

        def give_way() -> None:
            nonlocal is_overdue, timer
            now = loop.time()
            is_overdue = now >= overdue_at
            if is_overdue:
                self._overdue_by_port[port] += 1
            else:
                timer = loop.call_later(_GIVE_WAY_SECONDS, give_way)
            for (client, kept_port), kept in list(self._kept.items()):
                if kept_port == port and (is_overdue or now - kept.since >= _GIVE_WAY_SECONDS):
                    self.close(client, port)

        def stop_waiting() -> None:
            nonlocal is_overdue
            timer.cancel()
            if is_overdue:
                is_overdue = False
                self._overdue_by_port -= Counter([port])

        timer = loop.call_later(_GIVE_WAY_SECONDS, give_way)
        try:
            yield stop_waiting
        finally:
            stop_waiting()

    def _remove(self, client: Client, port: int) -> Connection | None:
        kept = self._kept.pop((client, port), None)
        if kept is None:
            return None
        kept.expiry.cancel()
        client.remove_done_callback(kept.on_client_end)
        kept.connection.is_kept = False
        return kept.connection

    def _close_for_callback(self, key: tuple[Client, int], _ended_client: Client | None = None) -> None:
        self.close(*key)


def _close(connection: Connection) -> None:
    connection.close_gently()
    connection.writer.transport.abort()
