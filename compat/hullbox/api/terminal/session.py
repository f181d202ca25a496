"""Runs one WebSocket's connection to a terminal."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from hullbox.agent_client import processes
from hullbox.agent_client.processes import ById, TerminalSize
from hullbox.api.errors import error_body
from hullbox.api.routes.sandboxes.commands import rewording_refusals
from hullbox.api.streams import Event, Ping
from hullbox.api.terminal.input import MAX_UNCONFIRMED_BYTES, TerminalInput
from hullbox.api.terminal.messages import Resize, TerminalAttached, parse_client_message
from hullbox.api.terminal.output import Replay, TerminalOutput, read_replay
from hullbox.domain.errors import ConflictError
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.engine.engine import Engine
from hullbox.engine.guests.terminals import TerminalConnection
from hullbox.guest.protocol import PING_INTERVAL_SECONDS
from hullbox.http_proxy.duplex import until_first_ends
from hullbox.http_proxy.websocket import MessageWebSocket

# Someone who types has to learn of a stall within seconds.
_PING_SECONDS = 2


async def serve_terminal(
    engine: Engine,
    sandbox: Sandbox,
    command: ById,
    after: int | None,
    replaces: str | None,
    websocket: MessageWebSocket,
) -> None:
    """Attach the WebSocket to the command. A failure is an event, since a browser cannot read a refused handshake."""
    try:
        with rewording_refusals(command), engine.terminals.open(sandbox.id, command.id) as connection:
            await _Session(engine, sandbox, connection, websocket).run(after, replaces)
    except OSError:
        raise
    except Exception as error:
        await websocket.send(Event("interrupted", error_body(error)).to_json())


class _Session:
    """Joins the output, the input and the client's messages, and ends them all when one ends."""

    def __init__(
        self, engine: Engine, sandbox: Sandbox, connection: TerminalConnection, websocket: MessageWebSocket
    ) -> None:
        self._engine = engine
        self._sandbox = sandbox
        self._connection = connection
        self._websocket = websocket
        # This client never wakes the sandbox. A terminal that reconnects by itself would do that over and over.
        self._processes = engine.guests.agent(sandbox.id).processes
        self._input = TerminalInput(self._processes, connection, websocket)
        self._output = TerminalOutput(websocket)

    async def run(self, after: int | None, replaces: str | None) -> None:
        try:
            await until_first_ends(
                self._attach(after, replaces), self._receive(), self._ping(), self._connection.must_end.wait()
            )
        finally:
            await self._input.stop()

    async def _attach(self, after: int | None, replaces: str | None) -> None:
        previous_bytes = await self._engine.terminals.replace(replaces, self._connection) if replaces else None
        if not self._sandbox.is_running:
            raise ConflictError(f"Sandbox {self._sandbox.id!r} is not running. Wake it first.")
        replay = await read_replay(self._read) if after is None else Replay(next_chunk=after)

        async def send_output() -> None:
            await self._output.send_replay(replay)
            await self._output.follow(events, replay.next_chunk)

        async with aclosing(self._read(replay.next_chunk, PING_INTERVAL_SECONDS)) as events:
            await anext(events)  # This raises if there is no such command.
            attached = TerminalAttached(connection=self._connection.id, previous_written_bytes=previous_bytes)
            await self._websocket.send(Event("attached", attached).to_json())
            await until_first_ends(send_output(), self._input.run())

    def _read(self, next_chunk: int, idle_seconds: float) -> AsyncGenerator[processes.Event]:
        command = ById(self._connection.command_id)
        events = self._processes.read(command.id, next_chunk, idle_seconds, exact=True)
        return self._engine.recorder.observe(self._sandbox.id, command, events)

    async def _receive(self) -> None:
        while (received := await self._websocket.receive(MAX_UNCONFIRMED_BYTES)) is not None:
            if isinstance(received, bytes):
                self._input.add(received)
            elif isinstance(message := parse_client_message(received), Resize):
                self._input.resize(TerminalSize(message.columns, message.rows))
            else:
                self._output.acknowledge(message.bytes)
        await self._input.drain()

    async def _ping(self) -> None:
        while True:
            await asyncio.sleep(_PING_SECONDS)
            await self._websocket.send(Ping().to_json())
