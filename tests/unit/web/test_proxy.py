"""One request is forwarded to a scripted server at the other end of a socket pair."""

import asyncio
import socket
from contextlib import asynccontextmanager, closing

import pytest
from starlette.requests import ClientDisconnect

from hullbox.web.proxy import Exchange, UpstreamError, forwarded_headers
from hullbox.web.serving.upgrades import Upgrade

pytestmark = pytest.mark.usefixtures("runner")
SCOPE = {"method": "POST", "raw_path": b"/path", "query_string": b"a=1", "headers": []}
HOST = [(b"host", b"a.test")]


@pytest.fixture
def runner():
    with asyncio.Runner() as runner:
        yield runner


@asynccontextmanager
async def connected_streams():
    one, other = [await asyncio.open_connection(sock=end) for end in socket.socketpair()]
    with closing(one[1]), closing(other[1]):
        yield one, other


def start_exchange(streams, scope, *request_messages, was_reset=False):
    """Return the exchange's task, and the list that gets the response's ASGI messages."""
    reader, writer = streams
    reader.was_reset = was_reset
    received = asyncio.Queue()
    for message in request_messages:
        received.put_nowait({"type": "http.request", **message})
    sent = []

    async def send(message):
        sent.append(message)

    return asyncio.create_task(Exchange(reader, writer).run(scope, HOST, received.get, send)), sent


def test_headers_that_describe_one_hop_are_not_forwarded():
    dropped = [
        (b"Connection", b"Host, X-Hop"),
        (b"X-Hop", b"1"),
        (b"Trailer", b"X-Sum"),
        (b"Transfer-Encoding", b"chunked"),
        (b"Content-Length", b"5"),
        (b"Expect", b"100-continue"),
    ]
    assert forwarded_headers(dropped + HOST, b"expect") == HOST


async def test_a_chunked_request_and_its_response_are_forwarded():
    async with connected_streams() as (ours, (server_reader, server_writer)):
        scope = {**SCOPE, "headers": [(b"transfer-encoding", b"chunked")]}
        exchange, sent = start_exchange(ours, scope, {"body": b"up"})
        request = await server_reader.readuntil(b"0\r\n\r\n")
        server_writer.write(b"HTTP/1.1 200 OK\r\nDate: today\r\nContent-Length: 4\r\n\r\ndown")
        await exchange
    assert request.startswith(b"POST /path?a=1 HTTP/1.1\r\n")
    assert request.endswith(b"\r\n\r\n2\r\nup\r\n0\r\n\r\n")
    assert sent[0] == {"type": "http.response.start", "status": 200, "headers": [(b"Content-Length", b"4")]}
    assert [message.get("body") for message in sent[1:]] == [b"down", None]


async def test_a_reset_is_not_taken_for_the_end_of_a_body():
    async with connected_streams() as (ours, (_, server_writer)):
        exchange, _ = start_exchange(ours, SCOPE, {}, was_reset=True)
        server_writer.write(b"HTTP/1.1 200 OK\r\n\r\npart")
        server_writer.write_eof()
        with pytest.raises(UpstreamError, match="hung up"):
            await exchange


async def test_a_client_that_hangs_up_ends_the_exchange():
    async with connected_streams() as (ours, _):
        exchange, _ = start_exchange(ours, SCOPE, {"type": "http.disconnect"})
        with pytest.raises(ClientDisconnect):
            await exchange


async def test_an_upgraded_connection_carries_bytes_both_ways_and_a_half_close():
    switch = b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: echo\r\n\r\n"
    async with connected_streams() as (ours, server), connected_streams() as (accepted, client):
        server_reader, server_writer = server
        client_reader, client_writer = client
        extensions = {"hullbox.upgrade": Upgrade(*accepted, early_data=bytearray(b"early "))}
        exchange, _ = start_exchange(ours, {**SCOPE, "headers": [(b"upgrade", b"echo")], "extensions": extensions}, {})
        await server_reader.readuntil(b"\r\n\r\n")
        server_writer.write(switch + b"first ")
        client_writer.write(b"late")
        client_writer.write_eof()
        assert await server_reader.read() == b"early late"
        server_writer.write(b"last")
        server_writer.write_eof()
        assert await client_reader.read() == switch + b"first last"
        await exchange
