"""Accepts connections for an ASGI application, with plain HTTP and TLS on the same port.

Hypercorn ties TLS to a listening socket, so the accept loop is ours. It looks at a connection's first byte, starts
TLS if that is a handshake, and hands the connection to Hypercorn.
"""

import asyncio
import logging
import socket
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import cast

from starlette.types import ASGIApp

from hullbox.tasks.background import readable
from hullbox.tasks.controllers import Controllers
from hullbox.web.serving.hypercorn_adapter import Http1Server
from hullbox.web.serving.unread_body import UnreadBodyMiddleware

log = logging.getLogger(__name__)
MAX_CONNECTIONS = 16_384
MAX_HEADER_BYTES = 128 * 1024
STALL_SECONDS = 3600
SWEEP_SECONDS = 2.0
_SHUTDOWN_GRACE_SECONDS = 3
_HANDSHAKE_TIMEOUT_SECONDS = 30
_TCP_STATE_CLOSED = b"\x07"
_TLS_HANDSHAKE_BYTE = b"\x16"


@asynccontextmanager
async def serving(app: ASGIApp, listeners: Sequence[socket.socket], tls: ssl.SSLContext) -> AsyncIterator[None]:
    """Serve the application on the listening sockets for as long as the block runs."""
    server = _Server(app, tls)
    server.start(listeners)
    try:
        yield
    finally:
        await server.stop()


class _Client(asyncio.StreamReaderProtocol):
    """Holds the two streams of a client's connection, and can tell whether the client is still there."""

    writer: asyncio.StreamWriter

    def __init__(self) -> None:
        self.reader = asyncio.StreamReader()
        self._is_closed = False
        super().__init__(self.reader)

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_closed = True
        super().connection_lost(exc)

    def is_lost(self) -> bool:
        if self._is_closed:
            return True
        # While reading is paused, only the kernel knows of a reset. The first byte of TCP_INFO is the state.
        try:
            state = self.writer.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)
        except (OSError, AttributeError):
            return True
        return bool(state == _TCP_STATE_CLOSED)


class _Server:
    """Owns the accept loops, the sweep for lost clients, and one task for each connection."""

    def __init__(self, app: ASGIApp, tls: ssl.SSLContext) -> None:
        self._http = Http1Server(UnreadBodyMiddleware(app), MAX_HEADER_BYTES)
        self._tls = tls
        self._controllers = Controllers()
        self._free_slots = asyncio.Semaphore(MAX_CONNECTIONS)
        # Each of these tasks logs its own failure. They are not `BackgroundTasks`, because Hypercorn can swallow a
        # cancellation, and so the wait for a cancelled one must have a limit.
        self._connections: set[asyncio.Task[None]] = set()
        # A connection is here too once its handshake is over.
        self._clients: dict[asyncio.Task[None], _Client] = {}

    def start(self, listeners: Sequence[socket.socket]) -> None:
        self._controllers.run_until_done("look for lost clients", self._sweep_lost_clients)
        for listener in listeners:
            self._controllers.run_until_done("accept connections", partial(self._accept_connections, listener))

    async def stop(self) -> None:
        await self._controllers.stop()
        await self._http.begin_shutdown()
        # The first round lets replies finish, and the second lets the cancelled tasks clean up.
        for _ in range(2):
            if self._connections:
                await asyncio.wait(self._connections, timeout=_SHUTDOWN_GRACE_SECONDS)
            for connection in self._connections:
                connection.cancel()

    async def _accept_connections(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            await self._free_slots.acquire()
            try:
                accepted, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError as error:
                log.warning("Cannot accept a connection: %s", error)
                self._free_slots.release()
                await asyncio.sleep(0.1)
                continue
            except Exception:
                self._free_slots.release()  # This loop will be started again, and must not have lost a slot.
                raise
            connection = asyncio.create_task(self._serve_connection(accepted))
            self._connections.add(connection)
            connection.add_done_callback(self._connections.remove)

    async def _serve_connection(self, accepted: socket.socket) -> None:
        connection = cast(asyncio.Task[None], asyncio.current_task())
        try:
            client = await _open_streams(accepted, self._tls)
            self._clients[connection] = client
            try:
                await self._http.serve_connection(client.reader, client.writer)
            finally:
                del self._clients[connection]
                client.writer.transport.abort()
        except* OSError:
            accepted.close()
        except* Exception:
            log.exception("A connection failed")
        finally:
            self._free_slots.release()

    async def _sweep_lost_clients(self) -> None:
        """End the connections whose clients have gone.

        Hypercorn notices a lost client only while it reads, and back-pressure or pipelining stop it from reading.
        """
        lost: set[asyncio.Task[None]] = set()
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            # Those that were lost at the last sweep have had their chance to end by themselves.
            for connection in lost & self._clients.keys():
                self._clients[connection].writer.transport.abort()
                connection.cancel()
            lost = {connection for connection, client in self._clients.items() if client.is_lost()}


async def _open_streams(accepted: socket.socket, tls: ssl.SSLContext) -> _Client:
    """Wait for the client's first byte, and complete a TLS handshake if that begins one."""
    accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Keep-alives find clients that vanished without closing, such as behind a lost link.
    accepted.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 120)
    # This timeout finds clients that stay, but read nothing.
    accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALL_SECONDS * 1000)
    loop = asyncio.get_running_loop()
    client = _Client()
    async with asyncio.timeout(_HANDSHAKE_TIMEOUT_SECONDS):
        await readable(accepted)
        wants_tls = accepted.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE_BYTE
        transport, _ = await loop.connect_accepted_socket(lambda: client, accepted, ssl=tls if wants_tls else None)
    client.writer = asyncio.StreamWriter(transport, client, client.reader, loop)
    return client
