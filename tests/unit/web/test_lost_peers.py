"""A peer may reset its connection at any moment, and that is never reported as a bug.

These tests run on uvloop, as the server does. Unlike asyncio, it raises RuntimeError when a lost connection is used.
"""

import asyncio
import os
import random
import socket
import ssl
import struct
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from unittest import mock

import pytest
import uvloop
from starlette.requests import Request
from starlette.responses import PlainTextResponse, StreamingResponse

from hullbox.agent_client.connection import Reader
from hullbox.api.errors import error_response
from hullbox.api.websockets import TunnelResponse
from hullbox.host import certificates
from hullbox.http_proxy import tunnel as tunnels
from hullbox.web.errors import ErrorMiddleware
from hullbox.web.proxy import Exchange
from hullbox.web.serving import server
from hullbox.web.serving.upgrades import Upgrade, upgrade_of

NAMES = certificates.ServerNames("hullbox.localhost", "127.0.0.1")
AUTHORITY = certificates.new_authority(NAMES)
TLS = certificates.server_context(certificates.issue(AUTHORITY, NAMES))
GET = b"GET %s HTTP/1.1\r\nHost: x\r\n\r\n"
HANDSHAKE = (
    b"GET %s HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Key: a2V5\r\nSec-WebSocket-Version: 13\r\n\r\n"
)
SWITCH = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: echo\r\n\r\n"


def reset(writer):
    if not writer.is_closing():
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        writer.transport.abort()


async def until_lost(writer):
    with suppress(OSError):
        await writer.wait_closed()


@asynccontextmanager
async def tcp_streams():
    """Yield the streams of our end of a connection, as the server has them for a guest, and those of the peer's."""
    loop = asyncio.get_running_loop()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        peer = await asyncio.open_connection(*listener.getsockname())
        reader = Reader()
        protocol = asyncio.StreamReaderProtocol(reader)
        transport, _ = await loop.create_connection(lambda: protocol, sock=listener.accept()[0])
    writer = asyncio.StreamWriter(transport, protocol, reader, loop)
    with closing(writer), closing(peer[1]):
        async with asyncio.timeout(60):
            yield (reader, writer), peer


async def accept_websocket(scope, receive, send):
    @asynccontextmanager
    async def service():
        yield lambda tunnel: tunnel.read()

    await TunnelResponse(Request(scope, receive), service())(scope, receive, send)


async def refuse(scope, receive, send):
    await PlainTextResponse("refused", 409)(scope, receive, send)


async def stream(scope, receive, send, chunk=b"tick"):
    async def endless():
        while True:
            yield chunk
            await asyncio.sleep(0)

    await StreamingResponse(endless())(scope, receive, send)


async def wait_for_disconnect(scope, receive, send):
    await receive()
    assert await receive() == {"type": "http.disconnect"}


ANSWERS = {f"/{answer.__name__}": answer for answer in (accept_websocket, refuse, stream, wait_for_disconnect)}


@asynccontextmanager
async def front_end(app, scheme):
    """Yield a function that connects to the application."""
    trust = ssl.create_default_context(cadata=certificates.certificate_of(AUTHORITY)) if scheme == "https" else None
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with asyncio.timeout(60), server.serving(ErrorMiddleware(app, error_response), [listener], TLS):
            yield partial(asyncio.open_connection, *listener.getsockname(), ssl=trust)


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("path", ANSWERS)
def test_a_client_that_is_gone_before_its_upgrade_is_answered_ends_the_request_quietly(path, scheme, caplog):
    async def scenario():
        has_arrived, has_ended = asyncio.Event(), asyncio.Event()

        async def app(scope, receive, send):
            has_arrived.set()
            try:
                await until_lost(upgrade_of(scope).writer)
                await ANSWERS[path](scope, receive, send)
            finally:
                has_ended.set()

        async with front_end(app, scheme) as connect:
            _, writer = await connect()
            writer.write(HANDSHAKE % path.encode())
            await has_arrived.wait()
            reset(writer)
            await has_ended.wait()

    uvloop.run(scenario())
    assert caplog.text == ""


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("seed", range(3))
def test_clients_that_reset_at_any_moment_leave_the_log_empty_and_the_server_answering(seed, scheme, caplog):
    chance = random.Random(seed)

    async def pass_some_turns():
        for _ in range(chance.randrange(12)):
            await asyncio.sleep(0)

    async def app(scope, receive, send):
        await pass_some_turns()
        await ANSWERS[scope["path"]](scope, receive, send)

    async def scenario():
        async with front_end(app, scheme) as connect:
            for _ in range(100):
                _, writer = await connect()
                writer.write(chance.choice([HANDSHAKE, GET]) % chance.choice(list(ANSWERS)).encode())
                await pass_some_turns()
                reset(writer)
            reader, writer = await connect()
            with closing(writer):
                writer.write(HANDSHAKE % b"/refuse")
                assert await reader.readexactly(12) == b"HTTP/1.1 409"

    uvloop.run(scenario())
    assert caplog.text == ""


@pytest.mark.parametrize(("scheme", "fault"), [("http", "stall"), ("https", "stall"), ("https", "damaged record")])
def test_a_download_that_breaks_without_a_reset_ends_quietly(scheme, fault, monkeypatch, caplog):
    if fault == "stall":
        monkeypatch.setattr(server, "STALL_SECONDS", 1)

    async def scenario():
        has_ended = asyncio.Event()

        async def app(scope, receive, send):
            try:
                await stream(scope, receive, send, bytes(1024 * 1024))
            finally:
                has_ended.set()

        async with front_end(app, scheme) as connect:
            reader, writer = await connect()
            writer.write(GET % b"/")
            assert await reader.readexactly(12) == b"HTTP/1.1 200"
            if fault == "damaged record":
                os.write(writer.get_extra_info("socket").fileno(), b"\x17\x03\x03\x00\x20" + bytes(32))
            await has_ended.wait()
            reset(writer)

    uvloop.run(scenario())
    assert caplog.text == ""


def start_proxied_upgrade(to_guest, to_client):
    upgrade = Upgrade(*to_client, early_data=bytearray(b"early"))
    scope = {"method": "GET", "raw_path": b"/", "query_string": b"", "headers": [(b"upgrade", b"echo")]}
    messages = asyncio.Queue()
    messages.put_nowait({"type": "http.request"})
    run = Exchange(*to_guest).run(
        {**scope, "extensions": {"hullbox.upgrade": upgrade}}, [("host", "x")], messages.get, None
    )
    return asyncio.create_task(run)


def test_what_a_guest_sent_with_its_101_arrives_although_its_connection_is_lost():
    async def scenario():
        async with tcp_streams() as (to_guest, guest), tcp_streams() as (to_client, client):
            exchange = start_proxied_upgrade(to_guest, to_client)
            await guest[0].readuntil(b"\r\n\r\n")
            # The answer and the loss of the connection come in the same turn of the event loop.
            to_guest[0].feed_data(SWITCH + b"goodbye")
            to_guest[1].transport.abort()
            assert await client[0].readexactly(len(SWITCH) + 7) == SWITCH + b"goodbye"
            client[1].close()
            await exchange

    uvloop.run(scenario())


def test_a_slow_client_that_writes_to_a_lost_guest_still_gets_all_that_the_guest_sent():
    farewell = random.Random(0).randbytes(2 * 1024 * 1024)

    async def scenario():
        async with tcp_streams() as (to_guest, guest), tcp_streams() as (to_client, client):
            to_client[1].get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
            exchange = start_proxied_upgrade(to_guest, to_client)
            exchange.add_done_callback(lambda _: to_client[1].close())
            await guest[0].readuntil(b"\r\n\r\n")
            to_guest[0].feed_data(SWITCH + farewell)
            to_guest[1].transport.abort()
            to_client[0].feed_data(b"ping")
            assert await client[0].read() == SWITCH + farewell
            await exchange

    uvloop.run(scenario())


def test_a_client_that_is_gone_when_a_guest_answers_101_ends_the_exchange():
    async def scenario():
        async with tcp_streams() as (to_guest, guest), tcp_streams() as (to_client, client):
            exchange = start_proxied_upgrade(to_guest, to_client)
            await guest[0].readuntil(b"\r\n\r\n")
            reset(client[1])
            await until_lost(to_client[1])
            guest[1].write(SWITCH)
            assert await guest[0].read() == b"early"
            guest[1].close()
            await exchange

    uvloop.run(scenario())


def test_a_forwarded_port_that_was_reset_before_the_tunnel_began_delivers_its_data_and_then_the_reset():
    async def scenario():
        tunnel = mock.AsyncMock(read=asyncio.Queue().get)
        async with tcp_streams() as (to_guest, guest):
            reset(guest[1])
            to_guest[0].feed_data(b"too busy")
            await until_lost(to_guest[1])
            with pytest.raises(ConnectionResetError, match="reset the connection"):
                await tunnels.join(tunnel, *to_guest)
        tunnel.write.assert_awaited_once_with(b"too busy")

    uvloop.run(scenario())
