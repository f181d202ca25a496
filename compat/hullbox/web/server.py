"""Runs an ASGI application on Hypercorn's HTTP/1.1, with plain HTTP and TLS on the same port.

Hypercorn binds TLS to a socket, so the accept loop is ours: it looks at the first byte, and hands over.
"""

import asyncio
import logging
import socket
import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, cast

import h11
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.asyncio.tcp_server import TCPServer
from hypercorn.asyncio.worker_context import WorkerContext
from hypercorn.config import Config
from hypercorn.typing import ASGIFramework
from starlette.types import ASGIApp

from hullbox.domain.tasks import readable
from hullbox.web import upgrades
from hullbox.web.draining import Draining

log = logging.getLogger(__name__)
MAX_CONNECTIONS = 16_384
MAX_HEADER_BYTES = 128 * 1024
_GRACE_SECONDS = 3
_GREETING_TIMEOUT_SECONDS = 30
_TLS_HANDSHAKE = b"\x16"


def _config() -> Config:
    config = Config()
    # Clients keep idle connections for 300 s, and must not find them closed.
    config.keep_alive_timeout = 620
    config.keep_alive_max_requests = 2**31 - 1
    config.h11_max_incomplete_size = MAX_HEADER_BYTES
    config.include_server_header = False
    config.errorlog = log
    return config


class _UpgradeAsked(Exception):  # noqa: N818
    def __init__(self, request: h11.Request) -> None:
        self.request = request


class _Http1Connection(TCPServer):
    """Replaces Hypercorn's handling of upgrades, for which it has no setting.

    That closes its ways into HTTP/2, where it has no back-pressure, and hands other upgrades to the application.
    """

    async def _read_data(self) -> None:
        async def divert_upgrades(request: h11.Request) -> None:
            if upgrades.asks_to_upgrade(request):
                raise _UpgradeAsked(request)

        http1 = cast(Any, self.protocol.protocol)
        http1._check_protocol = divert_upgrades
        try:
            await super()._read_data()
        except _UpgradeAsked as asked:
            app = cast(ASGIApp, cast(ASGIWrapper, self.app).app)
            await upgrades.serve(app, asked.request, http1.connection, self.reader, self.writer)
        else:
            # Otherwise a connection that its client has closed is held until the idle timeout.
            await self.idle_task.stop()


@asynccontextmanager
async def serving(app: ASGIApp, listeners: Sequence[socket.socket], tls: ssl.SSLContext) -> AsyncIterator[None]:
    loop, config, context = asyncio.get_running_loop(), _config(), WorkerContext(None)
    wrapped = ASGIWrapper(cast(ASGIFramework, Draining(app)))
    room = asyncio.Semaphore(MAX_CONNECTIONS)
    connections: set[asyncio.Task[None]] = set()

    async def accept(listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            await room.acquire()
            try:
                client, _ = await loop.sock_accept(listener)
            except OSError as error:
                log.warning("Cannot accept a connection: %s", error)
                room.release()
                await asyncio.sleep(0.1)
                continue
            connections.add(task := loop.create_task(serve(client)))
            task.add_done_callback(connections.remove)

    async def serve(client: socket.socket) -> None:
        try:
            reader, writer = await _streams(client, tls)
            try:
                await _Http1Connection(wrapped, loop, config, context, {}, reader, writer)
            finally:
                writer.transport.abort()
        except* OSError:
            client.close()
        except* Exception:
            log.exception("A connection failed")
        finally:
            room.release()

    acceptors = [loop.create_task(accept(listener)) for listener in listeners]
    try:
        yield
    finally:
        for acceptor in acceptors:
            acceptor.cancel()
        await context.terminated.set()
        for _ in range(2):
            if connections:
                await asyncio.wait(connections, timeout=_GRACE_SECONDS)
            for connection in connections:
                connection.cancel()


async def _streams(client: socket.socket, tls: ssl.SSLContext) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Finds clients that vanished without closing, such as behind a lost link.
    client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 120)
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(reader)
    async with asyncio.timeout(_GREETING_TIMEOUT_SECONDS):
        await readable(client)
        wants_tls = client.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE
        transport, _ = await loop.connect_accepted_socket(lambda: protocol, client, ssl=tls if wants_tls else None)
    return reader, asyncio.StreamWriter(transport, protocol, reader, loop)
