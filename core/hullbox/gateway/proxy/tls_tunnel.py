"""Makes a TLS connection look like a plain socket.

The rest of the gateway works on sockets, and may start TLS of its own on one. It also passes a half-close on, which
asyncio's TLS cannot do. So a task here copies between the TLS connection and one end of a socket pair.
"""

import asyncio
import socket
import ssl
from contextlib import suppress

from hullbox.gateway import guest_tasks
from hullbox.gateway.proxy.sockets import READ_BYTES
from hullbox.http_proxy.duplex import until_all_end
from hullbox.http_proxy.streams import HALF_CLOSED_SECONDS


class _TlsSession:
    """Encrypts and decrypts the bytes of one socket, as a TLS client."""

    def __init__(self, raw: socket.socket, context: ssl.SSLContext, server_name: str) -> None:
        self._raw = raw
        self._loop = asyncio.get_running_loop()
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=server_name)
        self._has_ended = False

    async def shake_hands(self) -> None:
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                await self._flush()
                data = await self._loop.sock_recv(self._raw, READ_BYTES)
                if not data:
                    raise ssl.SSLEOFError from None
                self._incoming.write(data)
            else:
                await self._flush()
                return

    async def receive(self) -> bytes:
        """Return some of the peer's bytes, or none once it has finished sending."""
        while not (plain := self._decrypt_all()) and not self._has_ended:
            data = await self._loop.sock_recv(self._raw, READ_BYTES)
            self._incoming.write(data)
            # Many peers close without TLS's own notice of that.
            self._has_ended = not data
        return plain

    async def send(self, data: bytes) -> None:
        self._tls.write(data)
        await self._flush()

    async def end_sending(self) -> None:
        """Send TLS's notice of a close. The peer may still go on sending."""
        with suppress(ssl.SSLWantReadError):
            self._tls.unwrap()
        await self._flush()

    def _decrypt_all(self) -> bytes:
        """Leave no whole record unread, because `unwrap` would take one for an error."""
        pieces = []
        with suppress(ssl.SSLWantReadError):
            with suppress(ssl.SSLZeroReturnError):
                while piece := self._tls.read(READ_BYTES):
                    pieces.append(piece)
            self._has_ended = True
        return b"".join(pieces)

    async def _flush(self) -> None:
        if self._outgoing.pending:
            await self._loop.sock_sendall(self._raw, self._outgoing.read())


class TlsTunnel:
    """Owns a TLS connection, and the task that copies between it and the socket `plain`. Get one with `open`."""

    def __init__(self, raw: socket.socket, session: _TlsSession) -> None:
        self._raw = raw
        self._session = session
        self.plain, self._inner = socket.socketpair()
        self.plain.setblocking(False)
        self._inner.setblocking(False)
        self._all_is_sent = asyncio.Event()
        self._task = guest_tasks.start(self._copy(), self._inner)
        self._task.add_done_callback(self._on_done)

    @classmethod
    async def open(cls, raw: socket.socket, context: ssl.SSLContext, server_name: str) -> "TlsTunnel":
        """Start TLS on the socket, and verify the peer. From then on the tunnel owns the socket."""
        session = _TlsSession(raw, context, server_name)
        await session.shake_hands()
        return cls(raw, session)

    async def finish(self) -> None:
        """Return when everything that was written to `plain` has gone out."""
        with suppress(OSError):
            self.plain.shutdown(socket.SHUT_WR)
            await asyncio.wait_for(self._all_is_sent.wait(), HALF_CLOSED_SECONDS)

    def close(self) -> None:
        self._task.cancel()
        self.plain.close()

    async def _copy(self) -> None:
        try:
            await until_all_end(self._copy_out(), self._copy_in())
        except OSError:
            # Closing a Unix socket that has unread bytes resets its peer, so the reader cannot take this for the end.
            with suppress(OSError):
                self.plain.send(b"\0")

    async def _copy_out(self) -> None:
        loop = asyncio.get_running_loop()
        while data := await loop.sock_recv(self._inner, READ_BYTES):
            await self._session.send(data)
        await self._session.end_sending()
        self._all_is_sent.set()

    async def _copy_in(self) -> None:
        loop = asyncio.get_running_loop()
        while data := await self._session.receive():
            await loop.sock_sendall(self._inner, data)
        self._inner.shutdown(socket.SHUT_WR)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._raw.close()
        self._all_is_sent.set()
