"""Remembers how much input each connection to a terminal has delivered, for the client that comes back after a drop.

A guest's agent cannot tell repeated input from new input. So a client that reconnects names its previous connection.
That one is ended first, since it may only have stalled, and the client then learns from which byte to send again.
"""

import asyncio
import uuid
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from hullbox.engine.coordinator import Coordinator, Topic

MAX_REMEMBERED = 10_000


@dataclass
class TerminalConnection:
    """Describes one client's connection to the terminal of one command."""

    sandbox_id: str
    command_id: str
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    written_bytes: int | None = 0
    """The terminal has taken this much of the connection's input. It is None during a write, and if one has failed."""
    must_end: asyncio.Event = field(default_factory=asyncio.Event)
    has_ended: asyncio.Event = field(default_factory=asyncio.Event)


class TerminalConnections:
    """Holds this replica's open connections to terminals, and the latest of those that have ended."""

    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._open: dict[str, TerminalConnection] = {}
        self._ended: OrderedDict[str, TerminalConnection] = OrderedDict()
        self._end_on_machine = coordinator.siblings.call_all("end a terminal's connection", self._end_and_count)
        coordinator.listen(Topic.TERMINAL_REPLACED, self._end)
        coordinator.listen(Topic.MISSED, self._end_all)

    @contextmanager
    def open(self, sandbox_id: str, command_id: str) -> Iterator[TerminalConnection]:
        """Give the block a new connection. The block must end soon after `must_end`, and write nothing afterwards."""
        connection = TerminalConnection(sandbox_id, command_id)
        self._open[connection.id] = connection
        try:
            yield connection
        finally:
            self._ended[connection.id] = self._open.pop(connection.id)
            if len(self._ended) > MAX_REMEMBERED:
                self._ended.popitem(last=False)
            connection.has_ended.set()

    async def replace(self, previous_id: str, connection: TerminalConnection) -> int | None:
        """End an earlier connection, on any replica. Return how many bytes it has written, if this machine knows."""
        if previous_id not in self._open and previous_id not in self._ended:
            self._coordinator.notify_others(Topic.TERMINAL_REPLACED, previous_id)
            await self._coordinator.flush()
        counts = await self._end_on_machine(previous_id, connection.sandbox_id, connection.command_id)
        return next((count for count in counts if count is not None), None)

    async def _end_and_count(self, connection_id: str, sandbox_id: str, command_id: str) -> int | None:
        previous = self._open.get(connection_id) or self._ended.get(connection_id)
        if previous is None or (previous.sandbox_id, previous.command_id) != (sandbox_id, command_id):
            return None
        previous.must_end.set()
        await previous.has_ended.wait()
        return previous.written_bytes

    def _end(self, connection_id: str) -> None:
        if connection := self._open.get(connection_id):
            connection.must_end.set()

    def _end_all(self, _: str) -> None:
        """End every connection, since any of them may have been replaced. The clients of the others come back."""
        for connection in self._open.values():
            connection.must_end.set()
