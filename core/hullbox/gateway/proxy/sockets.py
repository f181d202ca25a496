"""Sets sockets up, wraps them as streams, and relays bytes between two of them."""

import asyncio
import socket
import ssl
import struct
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from hullbox.gateway.outcome import ByteCounts
from hullbox.gateway.token_bucket import TokenBucket
from hullbox.http_proxy.duplex import until_all_end, until_first_ends
from hullbox.http_proxy.streams import HALF_CLOSED_SECONDS, copy
from hullbox.tasks.background import readable

READ_BYTES = 64 * 1024
_HANDSHAKE_SECONDS = 30
_RELAY_BYTES = 256 * 1024
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class _Reader(asyncio.StreamReader):
    _buffer: bytearray

    @property
    def is_silent(self) -> bool:
        return not (self._buffer or self.at_eof() or self.exception())


@dataclass(frozen=True)
class Stream:
    """Holds the reading and the writing side of one connection, with or without TLS."""

    reader: _Reader
    writer: asyncio.StreamWriter

    @classmethod
    async def over(
        cls, raw: socket.socket, tls: ssl.SSLContext | None = None, server_name: str | None = None
    ) -> "Stream":
        """Open a stream on a duplicate of the socket. With TLS, we are the client if there is a server name."""
        loop = asyncio.get_running_loop()
        reader = _Reader(READ_BYTES)
        protocol = asyncio.StreamReaderProtocol(reader)
        duplicate = raw.dup()
        tls_options: dict[str, Any] = {}
        if tls:
            tls_options = {
                "ssl": tls,
                "ssl_handshake_timeout": _HANDSHAKE_SECONDS,
                "ssl_shutdown_timeout": HALF_CLOSED_SECONDS,
            }
        try:
            if server_name:
                transport, _ = await loop.create_connection(
                    lambda: protocol, sock=duplicate, server_hostname=server_name, **tls_options
                )
            else:
                transport, _ = await loop.connect_accepted_socket(lambda: protocol, duplicate, **tls_options)
        except BaseException:
            duplicate.close()
            raise
        return cls(reader, asyncio.StreamWriter(transport, protocol, reader, loop))

    @property
    def speaks_http2(self) -> bool:
        tls = self.writer.get_extra_info("ssl_object")
        return tls is not None and tls.selected_alpn_protocol() == "h2"

    @property
    def is_stale(self) -> bool:
        """Say whether an idle connection is unfit for another request. A server that speaks then is about to close."""
        return self.writer.is_closing() or not self.reader.is_silent

    async def finish(self) -> None:
        """Close the stream once everything that was written has gone out."""
        # On Python 3.11 a TLS transport that is closed twice cannot be aborted afterwards.
        if not self.writer.is_closing():
            self.writer.close()
        with suppress(OSError):
            await asyncio.wait_for(self.writer.wait_closed(), HALF_CLOSED_SECONDS)

    def abort(self) -> None:
        self.writer.transport.abort()


def configure(raw: socket.socket) -> socket.socket:
    """Set the options for a proxied socket. Keepalives find a peer that has vanished, so silence needs no limit."""
    raw.setblocking(False)
    raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    raw.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 300)
    return raw


def reset_on_close(raw: socket.socket) -> None:
    """Make closing the socket send a reset, so that the peer cannot take a cut for the end of the data."""
    with suppress(OSError):
        raw.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)


async def relay(guest: socket.socket, server: socket.socket, bandwidth: TokenBucket, counts: ByteCounts) -> None:
    """Copy both ways until both directions have ended. Once one has, the other goes on only while data flows."""
    loop = asyncio.get_running_loop()
    deadlines: list[asyncio.Timeout] = []
    half_closed = False

    async def forward(source: socket.socket, target: socket.socket) -> None:
        nonlocal half_closed
        async with asyncio.timeout(None) as deadline:
            deadlines.append(deadline)
            while data := await _receive(source):
                if half_closed:
                    deadline.reschedule(loop.time() + HALF_CLOSED_SECONDS)
                await loop.sock_sendall(target, data)
                counts.add(len(data), is_from_guest=source is guest)
                await bandwidth.spend(len(data))
            deadlines.remove(deadline)
        try:
            target.shutdown(socket.SHUT_WR)
        except OSError:
            # A peer that has finished may be gone by now. With both directions ended, nothing has been cut off.
            if not half_closed:
                raise
        half_closed = True
        for remaining in deadlines:
            remaining.reschedule(loop.time() + HALF_CLOSED_SECONDS)

    await until_all_end(forward(guest, server), forward(server, guest))


async def _receive(source: socket.socket) -> bytes:
    while True:
        try:
            return source.recv(_RELAY_BYTES)
        except BlockingIOError:
            await readable(source)


async def relay_streams(guest: Stream, server: Stream, bandwidth: TokenBucket, counts: ByteCounts) -> None:
    """Copy both ways until either stream ends, since TLS has no half-close."""

    async def forward(source: Stream, target: Stream) -> None:
        async def charge(byte_count: int) -> None:
            counts.add(byte_count, is_from_guest=source is guest)
            await bandwidth.spend(byte_count)

        await copy(source.reader, target.writer, READ_BYTES, charge)
        await target.finish()

    await until_first_ends(forward(guest, server), forward(server, guest))
