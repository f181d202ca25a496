"""Hypercorn's internals are what `hypercorn_adapter` expects, and no other module uses them.

If an upgrade of Hypercorn fails a test here, read what has changed, adapt that module, and then record the new digest.
"""

import asyncio
import hashlib
import inspect
import re
import socket
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.asyncio.tcp_server import TCPServer
from hypercorn.asyncio.worker_context import WorkerContext
from hypercorn.config import Config
from hypercorn.protocol import ProtocolWrapper
from hypercorn.protocol.h11 import H11Protocol
from starlette.responses import PlainTextResponse

from hullbox.web.serving.hypercorn_adapter import Http1Server
from hullbox.web.serving.upgrades import upgrade_of

REPOSITORY = Path(__file__).parents[3]
SOURCE_DIGESTS = {
    ASGIWrapper: "8670a23eb46059a3",
    TCPServer: "3bfa72b319509f2b",
    WorkerContext: "6eeeae02ae174a68",
    ProtocolWrapper: "caf949187e9b4a81",
    H11Protocol: "b32a61e0a8ca2127",
}


@pytest.mark.parametrize("internal", SOURCE_DIGESTS)
def test_an_internal_class_that_we_use_has_not_changed(internal):
    assert hashlib.sha256(inspect.getsource(internal).encode()).hexdigest()[:16] == SOURCE_DIGESTS[internal]


def test_hypercorn_has_every_setting_that_we_set():
    """Hypercorn would silently accept any other name."""
    ours = vars(Http1Server(app, max_header_bytes=1024)._config).keys() - vars(Config()).keys()
    assert "keep_alive_timeout" in ours
    assert [name for name in ours if not hasattr(Config, name)] == []


def test_no_other_module_imports_hypercorn():
    sources = [*REPOSITORY.glob("core/**/*.py"), *REPOSITORY.glob("compat/**/*.py")]
    importers = [path.name for path in sources if re.search(r"(from|import) hypercorn\b", path.read_text())]
    # The benchmark's floor is a plain Hypercorn server, which uses none of the internals.
    assert sorted(importers) == ["floor_server.py", "hypercorn_adapter.py"]


async def app(scope, receive, send):
    if upgrade := upgrade_of(scope):
        upgrade.writer.write(b"taken over with " + upgrade.early_data)
    else:
        await PlainTextResponse("plain")(scope, receive, send)


@asynccontextmanager
async def connected():
    """Yield a server and a client's streams to it. The server must have finished with the connection at the end."""
    server = Http1Server(app, max_header_bytes=1024)
    server_socket, client_socket = socket.socketpair()
    reader, writer = await asyncio.open_connection(sock=client_socket)
    async with asyncio.timeout(60), asyncio.TaskGroup() as tasks:
        tasks.create_task(server.serve_connection(*await asyncio.open_connection(sock=server_socket)))
        yield server, reader, writer
        writer.close()


@pytest.mark.parametrize(
    ("request_bytes", "reply"),
    [
        (b"GET / HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nit", b"taken over with it"),
        (b"GET / HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n", b"HTTP/1.1 200"),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"HTTP/1.1 200"),
        (b"GET / HTTP/1.1\r\nHost: " + b"x" * 2000, b"HTTP/1.1 431"),
    ],
    ids=["websocket", "h2c", "http2", "long header"],
)
def test_only_the_application_can_change_a_connections_protocol(request_bytes, reply):
    async def run():
        async with connected() as (_, reader, writer):
            writer.write(request_bytes)
            assert await reader.readexactly(len(reply)) == reply

    asyncio.run(run())


def test_a_shutdown_closes_an_idle_connection():
    async def run():
        async with connected() as (server, reader, writer):
            writer.write(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
            await reader.readuntil(b"\r\n\r\nplain")
            await server.begin_shutdown()
            assert await reader.read() == b""

    asyncio.run(run())
