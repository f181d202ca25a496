"""Writes one connection's input to a terminal in order, and stops for good at the first write that fails."""

import asyncio
from contextlib import suppress

from hullbox.agent_client.processes import ById, Processes, TerminalSize
from hullbox.api.streams import Event
from hullbox.api.terminal.messages import TerminalWritten
from hullbox.domain.errors import TooLargeError
from hullbox.engine.guests.terminals import TerminalConnection
from hullbox.guest.protocol import Code, RefusedError
from hullbox.http_proxy.duplex import cancel_and_wait
from hullbox.http_proxy.websocket import MessageWebSocket

MAX_UNCONFIRMED_BYTES = 64 * 1024
_LAST_WRITE_SECONDS = 3


class TerminalInput:
    """Queues input and the latest size, so that a program that reads nothing does not hold up the client's messages."""

    def __init__(self, processes: Processes, connection: TerminalConnection, websocket: MessageWebSocket) -> None:
        self._processes = processes
        self._command = ById(connection.command_id)
        self._connection = connection
        self._websocket = websocket
        self._unconfirmed = bytearray()
        self._written_bytes = 0
        self._size: TerminalSize | None = None
        self._has_work = asyncio.Event()
        self._is_drained = asyncio.Event()
        self._is_drained.set()
        self._last_write: asyncio.Task[None] | None = None

    def add(self, data: bytes) -> None:
        if len(self._unconfirmed) + len(data) > MAX_UNCONFIRMED_BYTES:
            raise TooLargeError(f"Over {MAX_UNCONFIRMED_BYTES} bytes of input are unconfirmed. Wait for `written`.")
        self._unconfirmed += data
        self._is_drained.clear()
        self._has_work.set()

    def resize(self, size: TerminalSize) -> None:
        self._size = size
        self._has_work.set()

    async def run(self) -> None:
        """Pass on what is queued until this is cancelled. Call `stop` afterwards."""
        try:
            while await self._has_work.wait():
                self._has_work.clear()
                await self._pass_on()
        except RefusedError as error:
            if error.code != Code.NOT_FOUND:
                raise
        await asyncio.Event().wait()  # The command has ended, and the rest of its output is still on its way.

    async def drain(self) -> None:
        """Wait briefly for the queue to be written."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._is_drained.wait(), _LAST_WRITE_SECONDS)

    async def stop(self) -> None:
        """Give a write that is under way a moment to finish, since nobody would know how much of it has arrived."""
        if self._last_write:
            try:
                await asyncio.wait([self._last_write], timeout=_LAST_WRITE_SECONDS)
            finally:
                await cancel_and_wait([self._last_write])

    async def _pass_on(self) -> None:
        while size := self._size:
            self._size = None
            await self._processes.resize(self._command, size)
        if self._unconfirmed:
            # Cancelling `run` does not reach a task of its own.
            self._last_write = asyncio.create_task(self._write(bytes(self._unconfirmed)))
            await asyncio.wait([self._last_write])
            self._last_write.result()
            with suppress(OSError):  # Whoever reads the WebSocket reports its end.
                await self._websocket.send(Event("written", TerminalWritten(bytes=self._written_bytes)).to_json())
        if not self._unconfirmed:
            self._is_drained.set()

    async def _write(self, data: bytes) -> None:
        self._connection.written_bytes = None
        await self._processes.send_input(self._command, data, terminal=True)
        del self._unconfirmed[: len(data)]
        self._written_bytes += len(data)
        self._connection.written_bytes = self._written_bytes
