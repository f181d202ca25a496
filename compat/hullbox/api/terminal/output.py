"""Sends a terminal's output to one connection, no faster than the client processes it.

A browser reads a WebSocket as fast as it can, whatever its script does. So the client acknowledges what it has shown.
"""

import asyncio
import base64
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field

from hullbox.agent_client import processes
from hullbox.agent_client.processes import Ended, Idle, Output
from hullbox.api.routes.sandboxes.commands import CommandGap, CommandOutput, exit_event
from hullbox.api.streams import Event, EventMessage, Position
from hullbox.domain.errors import UnavailableError
from hullbox.http_proxy.websocket import MessageWebSocket

WINDOW_BYTES = 256 * 1024
STALL_SECONDS = 60
_REPLAY_PIECE_BYTES = 32 * 1024
# An agent does not say where the kept output ends, but it pings when it has had nothing to send for this long.
_CAUGHT_UP_SECONDS = 0.002
# That may never happen, so a replay also ends once it is larger than what an agent keeps, counted as the agent does.
_MAX_REPLAY_BYTES = 1280 * 1024
_CHUNK_OVERHEAD_BYTES = 64

Read = Callable[[int, float], AsyncGenerator[processes.Event]]
"""Such a function follows the command from a chunk's number, and yields `Idle` after that many seconds of silence."""


@dataclass
class Replay:
    """Holds the output that the guest had kept when a client attached."""

    data: bytearray = field(default_factory=bytearray)
    missed_chunks: int = 0
    next_chunk: int = 0


async def read_replay(read: Read) -> Replay:
    replay = Replay()
    size_bytes = 0
    async with aclosing(read(0, _CAUGHT_UP_SECONDS)) as events:
        async for event in events:
            if isinstance(event, Idle | Ended) or size_bytes > _MAX_REPLAY_BYTES:
                break
            if isinstance(event, Output):
                replay.data += event.data
                replay.missed_chunks += max(event.number - replay.next_chunk, 0)
                replay.next_chunk = event.number + 1
                size_bytes += len(event.data) + _CHUNK_OVERHEAD_BYTES
    return replay


class TerminalOutput:
    """Sends output as events, and waits while a window's worth of it is unacknowledged."""

    def __init__(self, websocket: MessageWebSocket) -> None:
        self._websocket = websocket
        self._sent_bytes = 0
        self._acknowledged_bytes = 0
        self._has_acknowledged = asyncio.Event()

    def acknowledge(self, total_bytes: int) -> None:
        self._acknowledged_bytes = total_bytes
        self._has_acknowledged.set()

    async def send_replay(self, replay: Replay) -> None:
        if replay.missed_chunks:
            await self._send(Event("gap", CommandGap(missed_events=replay.missed_chunks)))
        while piece := replay.data[:_REPLAY_PIECE_BYTES]:
            del replay.data[:_REPLAY_PIECE_BYTES]
            await self._send_output("replay", bytes(piece), None)

    async def follow(self, events: AsyncGenerator[processes.Event], next_chunk: int) -> None:
        """Send the events that begin with that chunk, until the command ends."""
        await self._send(Position(str(next_chunk)))
        async for event in events:
            if not isinstance(event, Output | Ended):
                continue
            number = event.number if isinstance(event, Output) else event.chunks
            if number > next_chunk:
                await self._send(Event("gap", CommandGap(missed_events=number - next_chunk), str(number)))
            next_chunk = number + 1
            if isinstance(event, Ended):
                await self._send(exit_event(event))
            elif event.data:
                await self._send_output("stdout", event.data, str(next_chunk))

    async def _send_output(self, name: str, data: bytes, event_id: str | None) -> None:
        try:
            async with asyncio.timeout(STALL_SECONDS):
                while self._sent_bytes - self._acknowledged_bytes >= WINDOW_BYTES:
                    self._has_acknowledged.clear()
                    await self._has_acknowledged.wait()
        except TimeoutError:
            raise UnavailableError(f"The client sent no `ack` for {STALL_SECONDS} s, and held up the command") from None
        self._sent_bytes += len(data)
        await self._send(Event(name, CommandOutput(data=base64.b64encode(data).decode()), event_id))

    async def _send(self, message: EventMessage) -> None:
        await self._websocket.send(message.to_json())
