"""Runs an ASGI application on Hypercorn's HTTP/1.1, with an accept loop of our own."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any, cast

from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.asyncio.tcp_server import TCPServer
from hypercorn.asyncio.worker_context import WorkerContext
from hypercorn.config import Config
from hypercorn.typing import ASGIFramework
from starlette.types import ASGIApp

from hullbox.web.draining import Draining

log = logging.getLogger(__name__)
MAX_CONNECTIONS = 16_384
MAX_HEADER_BYTES = 128 * 1024
_GRACE_SECONDS = 3


def _config() -> Config:
    config = Config()
    # Clients keep idle connections for 300 s, and must not find them closed.
    config.keep_alive_timeout = 620
    config.keep_alive_max_requests = 2**31 - 1
    config.h11_max_incomplete_size = MAX_HEADER_BYTES
    config.include_server_header = False
    config.errorlog = log
    return config


class _Http1Connection(TCPServer):
    """Hypercorn's HTTP/2 has no back-pressure, and no setting turns off the ways into it from HTTP/1.1."""

    async def _read_data(self) -> None:
        async def stay_on_http1(request: object) -> None:
            pass

        cast(Any, self.protocol.protocol)._check_protocol = stay_on_http1
        await super()._read_data()


@asynccontextmanager
async def serving(app: ASGIApp, listeners: Sequence[socket.socket]) -> AsyncIterator[None]:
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
            reader, writer = await _streams(client)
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


async def _streams(client: socket.socket) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Finds clients that vanished without closing, such as behind a lost link.
    client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 120)
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(reader)
    transport, _ = await loop.connect_accepted_socket(lambda: protocol, client)
    return reader, asyncio.StreamWriter(transport, protocol, reader, loop)
