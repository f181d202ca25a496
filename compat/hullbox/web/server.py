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

from hullbox.tasks.background import readable
from hullbox.web import upgrades
from hullbox.web.unread_body import Draining

log = logging.getLogger(__name__)
MAX_CONNECTIONS = 16_384
MAX_HEADER_BYTES = 128 * 1024
STALL_SECONDS = 3600
SWEEP_SECONDS = 2.0
_TCP_CLOSED = b"\x07"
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


class _Client(asyncio.StreamReaderProtocol):
    writer: asyncio.StreamWriter

    def __init__(self) -> None:
        self.reader = asyncio.StreamReader()
        self._is_closed = False
        super().__init__(self.reader)

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_closed = True
        super().connection_lost(exc)

    def is_lost(self) -> bool:
        """While reading is paused, only the kernel knows of a reset."""
        if self._is_closed:
            return True
        try:
            state = self.writer.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)
        except (OSError, AttributeError):
            return True
        return bool(state == _TCP_CLOSED)


@asynccontextmanager
async def serving(app: ASGIApp, listeners: Sequence[socket.socket], tls: ssl.SSLContext) -> AsyncIterator[None]:
    loop, config, context = asyncio.get_running_loop(), _config(), WorkerContext(None)
    wrapped = ASGIWrapper(cast(ASGIFramework, Draining(app)))
    room = asyncio.Semaphore(MAX_CONNECTIONS)
    connections: set[asyncio.Task[None]] = set()
    clients: dict[asyncio.Task[None], _Client] = {}

    async def sweep() -> None:
        """Hypercorn notices a lost client only while it reads, and back-pressure or pipelining stop that."""
        lost: set[asyncio.Task[None]] = set()
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            # Those seen last time have had their chance to end by themselves.
            for task in lost & clients.keys():
                clients[task].writer.transport.abort()
                task.cancel()
            lost = {task for task, client in clients.items() if client.is_lost()}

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

    async def serve(accepted: socket.socket) -> None:
        try:
            client = await _greet(accepted, tls)
            clients[task := cast(asyncio.Task[None], asyncio.current_task())] = client
            try:
                await _Http1Connection(wrapped, loop, config, context, {}, client.reader, client.writer)
            finally:
                del clients[task]
                client.writer.transport.abort()
        except* OSError:
            accepted.close()
        except* Exception:
            log.exception("A connection failed")
        finally:
            room.release()

    chores = [loop.create_task(chore) for chore in (sweep(), *map(accept, listeners))]
    try:
        yield
    finally:
        for chore in chores:
            chore.cancel()
        await context.terminated.set()
        for _ in range(2):
            if connections:
                await asyncio.wait(connections, timeout=_GRACE_SECONDS)
            for connection in connections:
                connection.cancel()


async def _greet(client: socket.socket, tls: ssl.SSLContext) -> _Client:
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Finds clients that vanished without closing, such as behind a lost link.
    client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 120)
    # And those that stay, but read nothing.
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALL_SECONDS * 1000)
    loop, protocol = asyncio.get_running_loop(), _Client()
    async with asyncio.timeout(_GREETING_TIMEOUT_SECONDS):
        await readable(client)
        wants_tls = client.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE
        transport, _ = await loop.connect_accepted_socket(lambda: protocol, client, ssl=tls if wants_tls else None)
    protocol.writer = asyncio.StreamWriter(transport, protocol, protocol.reader, loop)
    return protocol
