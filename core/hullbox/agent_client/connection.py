"""Opens connections to a guest, and exchanges frames with its agent under limits of size and time."""

import asyncio
import socket
import ssl
import struct
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from functools import cache
from typing import Protocol, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from hullbox.agent_client.spare_sockets import SpareSocket
from hullbox.domain.errors import HullboxError, TooLargeError
from hullbox.guest import protocol
from hullbox.guest.protocol import Code, Kind, Message, ProtocolError, RefusedError


class RemoteSocket(Protocol):
    """Takes the place of a socket when the VM is on another machine.

    Its transport offers `close_gently` and `start_tls` through `get_extra_info`, so that the worker does them.
    """

    async def connect(self, port: int, protocol: asyncio.Protocol) -> asyncio.Transport: ...

    def close(self) -> None: ...


SocketSource = Callable[[], Awaitable[socket.socket | RemoteSocket]]
"""A function of this type makes an unconnected TCP socket in the VM's network namespace."""

SILENCE_TIMEOUT_SECONDS = 60.0
MAX_CONNECTIONS = 2048
_MAX_ERROR_CHARACTERS = 8192
_BUFFER_BYTES = 128 * 1024
_PAUSE_AFTER_PING_SECONDS = 0.01
_SPARE_CONNECT_SECONDS = 0.5
# These are values of SO_LINGER.
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_FIN_ON_CLOSE = struct.pack("ii", 0, 0)


class AgentError(HullboxError):
    """The agent stalled, hung up or sent garbage."""


class NotListeningError(AgentError):
    """The guest did not accept a connection to that port."""


class Reply(BaseModel):
    """Describes a message from the agent, which is checked against it. Fields that a newer agent added are ignored."""

    model_config = ConfigDict(frozen=True)


class _ErrorReply(Reply):
    code: Code
    message: str


ReplyT = TypeVar("ReplyT", bound=Reply)


def parse(model: type[ReplyT], payload: bytes) -> ReplyT:
    """Check a message from the agent against a model. One that does not fit raises AgentError."""
    try:
        return model.model_validate_json(payload)
    except ValidationError:
        raise AgentError("The sandbox's agent sent a malformed reply") from None


@cache
def _unverified_tls() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


class Reader(asyncio.StreamReader):
    """Delivers what arrived before a reset, which asyncio would drop. A server may answer and then reset."""

    was_reset = False
    _buffer: bytearray

    @property
    def is_quiet(self) -> bool:
        """Tell whether all that has arrived has been read, and the stream has neither ended nor failed."""
        return not self._buffer and not self.at_eof() and self.exception() is None

    def set_exception(self, exc: Exception) -> None:
        if isinstance(exc, OSError):
            self.was_reset = True
            self.feed_eof()
        else:
            super().set_exception(exc)


class Connection:
    """Carries one operation to the agent, or the bytes of a port. It ends in a reset, unless it is closed gently."""

    def __init__(
        self,
        reader: Reader,
        writer: asyncio.StreamWriter,
        timeout_seconds: float,
        large_frame_lock: asyncio.Lock,
    ) -> None:
        self._large_frame_lock = large_frame_lock
        self.reader = reader
        self.writer = writer
        self.timeout_seconds = timeout_seconds
        self.received_bytes = 0
        self.is_kept = False
        """`KeptConnections` has taken the connection over, so it outlasts the block that has used it."""

    @property
    def is_quiet(self) -> bool:
        """Tell whether the connection is open both ways, with nothing left to read."""
        return self.reader.is_quiet and not self.writer.is_closing()

    def close_gently(self) -> None:
        """End with a FIN when the connection is closed. Servers other than the agent log a reset as an error."""
        if close_remotely := self.writer.get_extra_info("close_gently"):
            close_remotely()
        elif not self.writer.is_closing():
            self.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _FIN_ON_CLOSE)

    async def start_tls(self) -> None:
        """Switch to TLS, or raise OSError.

        The VM's tap device leads to that guest and nowhere else, so its certificate is not checked.
        """
        if start_tls_remotely := self.writer.get_extra_info("start_tls"):
            await asyncio.wait_for(start_tls_remotely(), self.timeout_seconds)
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
        """Return the next frame. A ping is skipped unless it is expected, and an ERROR frame raises RefusedError."""
        while True:
            async with self.deadline():
                kind, length = protocol.parse_header(await self.reader.readexactly(protocol.HEADER.size))
                # Large frames are read one at a time for each guest, or it could hold one in every connection.
                async with self._large_frame_lock if length > protocol.MAX_DATA_BYTES else nullcontext():
                    payload = await self.reader.readexactly(length)
            self.received_bytes += length
            # Buffered frames are read without waiting, so a flood would keep the event loop to itself.
            if kind == Kind.PING:
                await asyncio.sleep(_PAUSE_AFTER_PING_SECONDS)
            elif not self.reader.is_quiet:
                await asyncio.sleep(0)
            if kind == Kind.ERROR:
                error_reply = parse(_ErrorReply, payload)
                raise RefusedError(error_reply.code, error_reply.message[:_MAX_ERROR_CHARACTERS])
            if kind in expected:
                return kind, payload
            if kind != Kind.PING:
                raise AgentError(f"The sandbox's agent sent an unexpected {kind.name} frame")

    async def reply(self, model: type[ReplyT], *, timeout_seconds: float | None = None) -> ReplyT:
        """Return the next message. Pings do not extend the wait beyond the timeout."""
        async with self.deadline(timeout_seconds):
            _, payload = await self.receive(Kind.MESSAGE)
            return parse(model, payload)

    async def receive_data(self) -> bytes:
        """Return the next piece of a file, which is empty at its end. Pings do not extend the wait."""
        async with self.deadline():
            _, payload = await self.receive(Kind.DATA)
            return payload

    async def _write(self, data: bytes) -> None:
        async with self.deadline():
            if self.writer.is_closing():
                raise self.reader.exception() or ConnectionResetError()
            self.writer.write(data)
            await self.writer.drain()

    @asynccontextmanager
    async def deadline(self, timeout_seconds: float | None = None) -> AsyncIterator[None]:
        """Bound the block in time, and turn its timeout or any failure of its I/O into AgentError."""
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
        self._make_socket = sockets
        self._timeout_seconds = timeout_seconds
        self._connections: set[Connection] = set()
        self.port_connections = 0
        """This many of the connections are to the guest's own servers. `ports` keeps the count."""
        self.listing_lock = asyncio.Lock()
        """This is held during a directory listing, which can take much memory."""
        self._large_frame_lock = asyncio.Lock()
        self._dial_deadlines: set[asyncio.Timeout] = set()
        self._failure_count = 0
        self._make_error: Callable[[], Exception] = AgentError

    def fail(self, failure: Callable[[], Exception]) -> None:
        """Make every current connection raise the error that `failure` returns. Later connections are not affected.

        A VM that is gone resets nothing, so its connections would hang without this.
        """
        self._failure_count += 1
        self._make_error = failure
        for deadline in self._dial_deadlines:
            if not deadline.expired():
                deadline.reschedule(0)
        for connection in self._connections:
            connection.reader.set_exception(failure())
            connection.writer.transport.abort()

    async def ask(self, operation: str, arguments: Message, model: type[ReplyT]) -> ReplyT:
        """Do an operation that has one request and one reply."""
        async with self.open(operation, arguments) as connection:
            return await connection.reply(model)

    @asynccontextmanager
    async def open(self, operation: str, arguments: Message) -> AsyncIterator[Connection]:
        """Connect to the agent and send it a request. The block reads the replies."""
        async with self.connect(protocol.PORT) as connection:
            await connection.send({"op": operation, **arguments})
            yield connection

    @asynccontextmanager
    async def connect(self, port: int) -> AsyncIterator[Connection]:
        """Connect to a port of the guest's, for the length of the block."""
        if len(self._connections) + len(self._dial_deadlines) >= MAX_CONNECTIONS:
            raise RefusedError(Code.EXHAUSTED, f"this sandbox already has {MAX_CONNECTIONS} open requests")
        with self.using(await self._dial(port)) as connection:
            yield connection

    @contextmanager
    def using(self, connection: Connection) -> Iterator[Connection]:
        """Have `fail` apply to a connection during the block, and then close it unless it is kept."""
        failures_before = self._failure_count
        self._connections.add(connection)
        try:
            yield connection
        except AgentError:
            self._raise_if_failed_since(failures_before)
            raise
        finally:
            self._connections.remove(connection)
            if not connection.is_kept:
                connection.writer.transport.abort()

    def _raise_if_failed_since(self, failures_before: int) -> None:
        if failures_before != self._failure_count:
            raise self._make_error() from None

    async def _dial(self, port: int, *, is_retry: bool = False) -> Connection:
        guest_socket = await self._fresh_socket()
        failures_before = self._failure_count
        spare = guest_socket if isinstance(guest_socket, SpareSocket) and not is_retry else None
        try:
            timeout_seconds = _SPARE_CONNECT_SECONDS if spare else self._timeout_seconds
            connection = await self._connect(guest_socket, port, timeout_seconds)
        except OSError as error:
            if spare is None or isinstance(error, ConnectionRefusedError):
                self._raise_if_failed_since(failures_before)
                raise NotListeningError("The sandbox's agent does not accept connections") from None
            # The VM may have been frozen or killed since the socket was made, and only its worker can say so.
            spare.discard_batch()
            return await self._dial(port, is_retry=True)
        if failures_before != self._failure_count:
            connection.writer.transport.abort()
            raise self._make_error()
        return connection

    async def _fresh_socket(self) -> socket.socket | RemoteSocket:
        """Get a socket. One that was asked for before a call of `fail` may belong to the VM that is gone."""
        while True:
            failures_before = self._failure_count
            guest_socket = await self._make_socket()
            if failures_before == self._failure_count:
                return guest_socket
            guest_socket.close()

    async def _connect(
        self, guest_socket: socket.socket | RemoteSocket, port: int, timeout_seconds: float
    ) -> Connection:
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(timeout_seconds) as deadline:
                self._dial_deadlines.add(deadline)
                try:
                    reader = Reader(_BUFFER_BYTES)
                    stream_protocol = asyncio.StreamReaderProtocol(reader)
                    if isinstance(guest_socket, socket.socket):
                        transport = await _connect_local_socket(guest_socket, port, stream_protocol)
                    else:
                        transport = await guest_socket.connect(port, stream_protocol)
                    writer = asyncio.StreamWriter(transport, stream_protocol, reader, loop)
                finally:
                    self._dial_deadlines.remove(deadline)
        except BaseException:
            guest_socket.close()
            raise
        return Connection(reader, writer, self._timeout_seconds, self._large_frame_lock)


async def _connect_local_socket(
    guest_socket: socket.socket, port: int, stream_protocol: asyncio.Protocol
) -> asyncio.Transport:
    loop = asyncio.get_running_loop()
    guest_socket.setblocking(False)
    # A reset leaves no TIME_WAIT on either side, so a busy sandbox cannot run out of ports.
    guest_socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
    await loop.sock_connect(guest_socket, (protocol.GUEST_ADDRESS, port))
    transport, _ = await loop.create_connection(lambda: stream_protocol, sock=guest_socket)
    return transport
