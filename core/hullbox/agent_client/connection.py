"""One connection to an agent, for one operation."""

import asyncio
import socket
import ssl
import struct
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext
from functools import cache, partial
from typing import Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from hullbox.domain.errors import HullboxError, TooLargeError
from hullbox.guest import protocol
from hullbox.guest.protocol import Code, Kind, Message, ProtocolError, RefusedError


class RemoteSocket(Protocol):
    """Stands for a socket where the VM is on another machine."""

    async def connect(self, port: int, protocol: asyncio.Protocol) -> asyncio.Transport: ...

    def close(self) -> None: ...


SocketSource = Callable[[], Awaitable[socket.socket | RemoteSocket]]
"""Makes an unconnected TCP socket in the VM's network namespace."""

SILENCE_TIMEOUT_SECONDS = 60.0
MAX_CONNECTIONS = 2048
_MAX_ERROR_CHARACTERS = 8192
_BUFFER_BYTES = 128 * 1024
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class AgentError(HullboxError):
    """The agent stalled, hung up or sent garbage."""


class NotListeningError(AgentError):
    pass


class Reply(BaseModel):
    """A message from the agent. Fields that a newer agent added are ignored."""

    model_config = ConfigDict(frozen=True)


class _Refusal(Reply):
    code: Code
    message: str


ReplyT = TypeVar("ReplyT", bound=Reply)


def parse(model: type[ReplyT], payload: bytes) -> ReplyT:
    try:
        return model.model_validate_json(payload)
    except ValidationError:
        raise AgentError("The sandbox's agent sent a malformed reply") from None


@cache
def _unverified_tls() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


class Reader(asyncio.StreamReader):
    """Delivers what arrived before a reset, which asyncio would drop. A server may answer and then reset."""

    was_reset = False

    def set_exception(self, exc: Exception) -> None:
        if isinstance(exc, OSError):
            self.was_reset = True
            self.feed_eof()
        else:
            super().set_exception(exc)


class Connection:
    def __init__(
        self,
        reader: Reader,
        writer: asyncio.StreamWriter,
        timeout_seconds: float,
        large_frames: asyncio.Lock,
    ) -> None:
        self._large_frames = large_frames
        self.reader = reader
        self.writer = writer
        self.timeout_seconds = timeout_seconds
        self.received_bytes = 0

    def close_gently(self) -> None:
        """End with a FIN when the time comes. Servers that are not our agent log a reset as an error."""
        if tell_line := self.writer.get_extra_info("close_gently"):
            tell_line()
        elif not self.writer.is_closing():
            self.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, bytes(8))

    async def start_tls(self) -> None:
        """The tap leads to that guest and nowhere else, so its certificate is not checked. Raises OSError."""
        if ask_line := self.writer.get_extra_info("start_tls"):
            await asyncio.wait_for(ask_line(), self.timeout_seconds)
        else:
            await self.writer.start_tls(_unverified_tls(), ssl_handshake_timeout=self.timeout_seconds)

    async def send(self, message: Message) -> None:
        encoded = protocol.message_frame(message)
        if len(encoded) > protocol.MAX_MESSAGE_BYTES:
            raise TooLargeError(f"The request is over {protocol.MAX_MESSAGE_BYTES} bytes")
        await self._write(encoded)

    async def send_data(self, data: bytes) -> None:
        for start in range(0, len(data), protocol.MAX_DATA_BYTES):
            await self._write(protocol.frame(Kind.DATA, data[start : start + protocol.MAX_DATA_BYTES]))

    async def end_data(self) -> None:
        await self._write(protocol.frame(Kind.DATA))

    async def receive(self, *expected: Kind) -> tuple[Kind, bytes]:
        """The next frame. A ping is passed over unless it is expected. An ERROR frame is raised."""
        while True:
            async with self.deadline():
                kind, length = protocol.parse_header(await self.reader.readexactly(protocol.HEADER.size))
                # One at a time for each guest, or it could hold a large frame in every connection.
                async with self._large_frames if length > protocol.MAX_DATA_BYTES else nullcontext():
                    payload = await self.reader.readexactly(length)
            self.received_bytes += length
            # Buffered frames are read without waiting, so a flood would keep the event loop to itself.
            await asyncio.sleep(0.01 if kind == Kind.PING else 0)
            if kind == Kind.ERROR:
                refusal = parse(_Refusal, payload)
                raise RefusedError(refusal.code, refusal.message[:_MAX_ERROR_CHARACTERS])
            if kind in expected:
                return kind, payload
            if kind != Kind.PING:
                raise AgentError(f"The sandbox's agent sent an unexpected {kind.name} frame")

    async def reply(self, model: type[ReplyT], *, timeout_seconds: float | None = None) -> ReplyT:
        """The next message. Pings do not extend the wait beyond the timeout."""
        async with self.deadline(timeout_seconds):
            return parse(model, (await self.receive(Kind.MESSAGE))[1])

    async def data(self) -> bytes:
        """The next piece of a file, which is empty at its end. Pings do not extend the wait."""
        async with self.deadline():
            return (await self.receive(Kind.DATA))[1]

    async def _write(self, data: bytes) -> None:
        async with self.deadline():
            if self.writer.is_closing():
                raise self.reader.exception() or ConnectionResetError()
            self.writer.write(data)
            await self.writer.drain()

    @asynccontextmanager
    async def deadline(self, timeout_seconds: float | None = None) -> AsyncIterator[None]:
        """Bound the block in time, and blame the agent for its I/O failures."""
        seconds = timeout_seconds or self.timeout_seconds
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            raise AgentError(f"The sandbox's agent did not answer in {seconds:g} s") from None
        except (OSError, asyncio.IncompleteReadError):
            raise AgentError("The connection to the sandbox's agent broke") from None
        except ProtocolError as error:
            raise AgentError(f"The sandbox's agent broke the protocol: {error}") from None


class Dialer:
    """Opens connections to one guest, and can fail them all at once."""

    def __init__(self, sockets: SocketSource, timeout_seconds: float = SILENCE_TIMEOUT_SECONDS) -> None:
        self._sockets = sockets
        self._timeout_seconds = timeout_seconds
        self._open: set[Connection] = set()
        self.visitors = 0
        """How many of the connections are for ports."""
        self.listing = asyncio.Lock()
        """Held for a directory listing, which can take much memory."""
        self._large_frames = asyncio.Lock()
        self._dialing: set[asyncio.Timeout] = set()
        self._failures = 0
        self._failure: Callable[[], Exception] = AgentError

    def fail(self, failure: Callable[[], Exception]) -> None:
        """A VM that is gone resets nothing, so its connections would hang without this. Later ones are let be."""
        self._failures += 1
        self._failure = failure
        for deadline in self._dialing:
            if not deadline.expired():
                deadline.reschedule(0)
        for connection in self._open:
            connection.reader.set_exception(failure())
            connection.writer.transport.abort()

    async def ask(self, operation: str, arguments: Message, model: type[ReplyT]) -> ReplyT:
        async with self.open(operation, arguments) as connection:
            return await connection.reply(model)

    @asynccontextmanager
    async def open(self, operation: str, arguments: Message) -> AsyncIterator[Connection]:
        async with self.connect(protocol.PORT) as connection:
            await connection.send({"op": operation, **arguments})
            yield connection

    @asynccontextmanager
    async def connect(self, port: int) -> AsyncIterator[Connection]:
        if len(self._open) + len(self._dialing) >= MAX_CONNECTIONS:
            raise RefusedError(Code.EXHAUSTED, f"this sandbox already has {MAX_CONNECTIONS} open requests")
        raw = await self._fresh_socket()
        failures = self._failures
        try:
            connection = await self._connect(raw, port)
            self._open.add(connection)
            try:
                if failures != self._failures:
                    raise AgentError
                yield connection
            finally:
                self._open.remove(connection)
                connection.writer.transport.abort()
        except AgentError:
            if failures != self._failures:
                raise self._failure() from None
            raise

    async def _fresh_socket(self) -> socket.socket | RemoteSocket:
        """One that was asked for before a failure may belong to the VM that is gone."""
        while True:
            failures = self._failures
            raw = await self._sockets()
            if failures == self._failures:
                return raw
            raw.close()

    async def _connect(self, raw: socket.socket | RemoteSocket, port: int) -> Connection:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(self._timeout_seconds) as deadline:
                self._dialing.add(deadline)
                try:
                    streams = asyncio.StreamReaderProtocol(reader := Reader(_BUFFER_BYTES))
                    connect = partial(_connect_here, raw) if isinstance(raw, socket.socket) else raw.connect
                    transport = await connect(port, streams)
                    writer = asyncio.StreamWriter(transport, streams, reader, loop)
                finally:
                    self._dialing.remove(deadline)
        except BaseException as error:
            raw.close()
            if isinstance(error, OSError):
                raise NotListeningError("The sandbox's agent does not accept connections") from None
            raise
        return Connection(reader, writer, self._timeout_seconds, self._large_frames)


async def _connect_here(raw: socket.socket, port: int, streams: asyncio.Protocol) -> asyncio.Transport:
    loop = asyncio.get_running_loop()
    raw.setblocking(False)
    # A reset leaves no TIME_WAIT on either side, so a busy sandbox cannot run out of ports.
    raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
    await loop.sock_connect(raw, (protocol.GUEST_ADDRESS, port))
    return (await loop.create_connection(lambda: streams, sock=raw))[0]
