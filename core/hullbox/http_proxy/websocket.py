"""Carries messages or a stream of bytes over a WebSocket whose handshake is over, for the server and the command line.

In a tunnel, binary messages hold the bytes, and their boundaries mean nothing. A WebSocket cannot be half closed, so
the text message `eof` ends its sender's data. Closing with any status but 1000 stands for a reset, and the reason says
why.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from wsproto.connection import Connection, ConnectionState, ConnectionType
from wsproto.events import BytesMessage, CloseConnection, Event, Ping, TextMessage
from wsproto.frame_protocol import CloseReason

from hullbox.http_proxy.streams import HALF_CLOSED_SECONDS

SUBPROTOCOL = "hullbox.tunnel.v1"
_EOF = "eof"
_READ_BYTES = 256 * 1024
_ORDERLY_STATUSES = (CloseReason.NORMAL_CLOSURE, CloseReason.NO_STATUS_RCVD)
_FAILED_CLOSE_SECONDS = 10


class WebSocket:
    """Keeps a WebSocket over the connection that `receive` and `send` use. Both raise OSError if that breaks."""

    def __init__(
        self,
        side: ConnectionType,
        receive: Callable[[int], Awaitable[bytes]],
        send: Callable[[bytes], Awaitable[None]],
        early_data: bytes = b"",
    ) -> None:
        self._frames = Connection(side)
        self._frames.receive_data(early_data)
        self._receive = receive
        self._send = send
        self._send_lock = asyncio.Lock()
        self._unsent_pong: Event | None = None
        self._peers_close: CloseConnection | None = None

    async def ping(self) -> None:
        """Keep a quiet connection from looking dead to a load balancer."""
        if not self._send_lock.locked():
            await self._send_event(Ping())

    async def close(self, failure: str | None = None) -> None:
        """Close the WebSocket, and wait for the peer's answer, which shows that it has read everything."""
        status = CloseReason.NORMAL_CLOSURE if failure is None else CloseReason.INTERNAL_ERROR
        with suppress(OSError):
            async with asyncio.timeout(HALF_CLOSED_SECONDS if failure is None else _FAILED_CLOSE_SECONDS):
                await self._send_event(CloseConnection(status, failure))
                while self._peers_close is None:
                    await self._read_one_event()

    async def _read_one_event(self) -> BytesMessage | TextMessage | None:
        """Return the next message, or the part of it that has arrived. Act on a control frame, and return None."""
        # A flood of tiny frames is parsed without waiting, and would keep the event loop to itself.
        await asyncio.sleep(0)
        while (event := next(self._frames.events(), None)) is None:
            received = await self._receive(_READ_BYTES)
            if not received:
                raise ConnectionResetError("The connection broke")
            self._frames.receive_data(received)
        match event:
            case BytesMessage() | TextMessage():
                return event
            case Ping():
                self._unsent_pong = event.response()
                # Reading must not wait for a sender, which may itself be waiting for the peer to read.
                if not self._send_lock.locked():
                    await self._send_event(None)
            case CloseConnection():
                self._peers_close = event
                if event.code not in _ORDERLY_STATUSES:
                    raise ConnectionResetError(event.reason or f"The WebSocket closed with the status {event.code}")
        return None

    async def _send_event(self, event: Event | None) -> None:
        """Send the event, after the answer to the peer's latest ping if that is still owed."""
        async with self._send_lock:
            is_open = self._frames.state == ConnectionState.OPEN
            answers_close = self._frames.state == ConnectionState.REMOTE_CLOSING and isinstance(event, CloseConnection)
            if not is_open and not answers_close:
                if event is None:
                    return
                raise BrokenPipeError("The WebSocket is closed")
            events = (self._unsent_pong if is_open else None, event)
            self._unsent_pong = None
            await self._send(b"".join(self._frames.send(each) for each in events if each))


class WebSocketTunnel(WebSocket):
    """Is a `Tunnel` over a WebSocket."""

    _text = ""
    _has_data_ended = False

    async def read(self) -> bytes:
        while not self._has_data_ended and self._peers_close is None:
            if data := await self._read_data():
                return data
        return b""

    async def wait_closed(self) -> None:
        while self._peers_close is None:
            if await self._read_data():
                raise ConnectionAbortedError(f"Data came after the message {_EOF!r}")

    async def write(self, data: bytes) -> None:
        await self._send_event(BytesMessage(data))

    async def write_eof(self) -> None:
        await self._send_event(TextMessage(_EOF))

    async def _read_data(self) -> bytes:
        event = await self._read_one_event()
        if isinstance(event, BytesMessage):
            return bytes(event.data)
        if isinstance(event, TextMessage):
            self._text += event.data
            if not _EOF.startswith(self._text) or (event.message_finished and self._text != _EOF):
                raise ConnectionAbortedError(f"The only text message is {_EOF!r}. Send data as binary messages.")
            if event.message_finished:
                self._has_data_ended = True
        return b""


class MessageWebSocket(WebSocket):
    """Sends and receives whole messages."""

    async def receive(self, max_bytes: int) -> str | bytes | None:
        """Return the next text or binary message, or None once the peer has closed the WebSocket in order."""
        message = bytearray()
        while self._peers_close is None:
            if (part := await self._read_one_event()) is None:
                continue
            message += part.data.encode() if isinstance(part, TextMessage) else part.data
            if len(message) > max_bytes:
                raise ConnectionAbortedError(f"A message is over {max_bytes} bytes")
            if part.message_finished:
                return message.decode() if isinstance(part, TextMessage) else bytes(message)
        return None

    async def send(self, text: str) -> None:
        await self._send_event(TextMessage(text))
