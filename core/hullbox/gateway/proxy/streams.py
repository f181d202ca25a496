"""Sockets as streams, and the copying of bytes between two."""

import asyncio
import socket
import ssl
import struct
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from hullbox.gateway.token_bucket import TokenBucket
from hullbox.tasks.background import readable

READ_BYTES = 64 * 1024
HANDSHAKE_SECONDS = 30
_RELAY_BYTES = 256 * 1024
HALF_CLOSED_SECONDS = 300
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class _Reader(asyncio.StreamReader):
    _buffer: bytearray

    @property
    def is_silent(self) -> bool:
        return not (self._buffer or self.at_eof() or self.exception())


@dataclass(frozen=True)
class Stream:
    reader: _Reader
    writer: asyncio.StreamWriter

    @classmethod
    async def over(
        cls, raw: socket.socket, tls: ssl.SSLContext | None = None, server_name: str | None = None
    ) -> "Stream":
        """On a copy of the socket. With TLS we are the client if there is a name, and otherwise the server."""
        loop, reader = asyncio.get_running_loop(), _Reader(READ_BYTES)
        protocol, copy = asyncio.StreamReaderProtocol(reader), raw.dup()
        secure: dict[str, Any] = {}
        if tls:
            secure = {
                "ssl": tls,
                "ssl_handshake_timeout": HANDSHAKE_SECONDS,
                "ssl_shutdown_timeout": HALF_CLOSED_SECONDS,
            }
        try:
            if server_name:
                transport, _ = await loop.create_connection(
                    lambda: protocol, sock=copy, server_hostname=server_name, **secure
                )
            else:
                transport, _ = await loop.connect_accepted_socket(lambda: protocol, copy, **secure)
        except BaseException:
            copy.close()
            raise
        return cls(reader, asyncio.StreamWriter(transport, protocol, reader, loop))

    @property
    def speaks_http2(self) -> bool:
        tls = self.writer.get_extra_info("ssl_object")
        return tls is not None and tls.selected_alpn_protocol() == "h2"

    @property
    def is_spent(self) -> bool:
        """Between requests. A server that speaks then is only saying that it has waited long enough."""
        return self.writer.is_closing() or not self.reader.is_silent

    def write(self, data: bytes) -> None:
        if self.writer.is_closing():
            raise ConnectionResetError
        self.writer.write(data)

    async def send(self, data: bytes) -> None:
        self.write(data)
        await self.writer.drain()

    async def finish(self) -> None:
        """Close once what was written has gone out."""
        # On Python 3.11 a TLS transport that is closed twice cannot be aborted afterwards.
        if not self.writer.is_closing():
            self.writer.close()
        with suppress(OSError):
            await asyncio.wait_for(self.writer.wait_closed(), HALF_CLOSED_SECONDS)

    def abort(self) -> None:
        self.writer.transport.abort()


def prepare(raw: socket.socket) -> socket.socket:
    """Keepalives end a connection whose peer has vanished, so none needs a limit on its silence."""
    raw.setblocking(False)
    raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 300)
    return raw


def reset_on_close(raw: socket.socket) -> None:
    """So that the peer cannot take a cut for the end of the data."""
    with suppress(OSError):
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)


async def relay(one: socket.socket, other: socket.socket, bandwidth: TokenBucket) -> None:
    """Until both have ended. One may end first, and the other then goes on while it has something to say."""
    loop, deadlines = asyncio.get_running_loop(), list[asyncio.Timeout]()
    half_closed = False

    async def copy(source: socket.socket, target: socket.socket) -> None:
        nonlocal half_closed
        async with asyncio.timeout(None) as deadline:
            deadlines.append(deadline)
            while data := await _receive(source):
                if half_closed:
                    deadline.reschedule(loop.time() + HALF_CLOSED_SECONDS)
                await loop.sock_sendall(target, data)
                await bandwidth.spend(len(data))
            deadlines.remove(deadline)
        target.shutdown(socket.SHUT_WR)
        half_closed = True
        for remaining in deadlines:
            remaining.reschedule(loop.time() + HALF_CLOSED_SECONDS)

    await both(copy(one, other), copy(other, one))


async def _receive(source: socket.socket) -> bytes:
    while True:
        try:
            return source.recv(_RELAY_BYTES)
        except BlockingIOError:
            await readable(source)


async def tunnel(one: Stream, other: Stream, bandwidth: TokenBucket) -> None:
    """Until either ends, since TLS has no half-close."""

    async def copy(source: Stream, target: Stream) -> None:
        while data := await source.reader.read(READ_BYTES):
            await target.send(data)
            await bandwidth.spend(len(data))
        await target.finish()

    await first(copy(one, other), copy(other, one))


async def first(*work: Coroutine[Any, Any, object]) -> None:
    """Run until one ends, and raise what it raised."""
    await _run(work, asyncio.FIRST_COMPLETED)


async def both(*work: Coroutine[Any, Any, object]) -> None:
    """Run until all have ended, or one raises."""
    await _run(work, asyncio.FIRST_EXCEPTION)


async def _run(work: tuple[Coroutine[Any, Any, object], ...], until: str) -> None:
    tasks = [asyncio.create_task(piece) for piece in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=until)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in tasks:
        if task in done:
            task.result()
