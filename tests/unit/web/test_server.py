"""The accept loop, with a small application behind it."""

import asyncio
import socket

import pytest
import uvloop
from starlette.responses import PlainTextResponse, StreamingResponse

from hullbox.host import certificates
from hullbox.tasks import controllers
from hullbox.web.serving import server, unread_body
from hullbox.web.serving.upgrades import upgrade_of

NAMES = certificates.ServerNames("hullbox.localhost", "localhost")
TLS = certificates.server_context(certificates.issue(certificates.new_authority(NAMES), NAMES))
GET = b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"
WEBSOCKET = b"GET / HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"


async def endless():
    while True:
        yield b"tick"
        await asyncio.sleep(0.01)


async def app(scope, receive, send):
    if upgrade := upgrade_of(scope):
        await receive()
        upgrade.writer.write(b"ready")
        await receive()
        upgrade.writer.write(upgrade.early_data)
    elif scope["path"] == "/refused":
        await PlainTextResponse("refused", 409)(scope, receive, send)
    else:
        await StreamingResponse(endless())(scope, receive, send)


def with_one_slot(monkeypatch, client):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 1)
    monkeypatch.setattr(server, "SWEEP_SECONDS", 0.05)

    async def run():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            async with server.serving(app, [listener], TLS), asyncio.timeout(60):
                await client(lambda: asyncio.open_connection(*listener.getsockname()))

    uvloop.run(run())


@pytest.mark.parametrize(
    "request_bytes",
    [
        GET,
        GET + GET,
        b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 99\r\n\r\nunfinished",
        WEBSOCKET + b"Content-Length: 1\r\n\r\nx",
        b"not HTTP\r\n\r\n",
    ],
)
def test_a_client_that_leaves_gives_its_slot_back(monkeypatch, caplog, request_bytes):
    async def client(connect):
        for _ in range(3):
            reader, writer = await connect()
            writer.write(request_bytes)
            assert await reader.readexactly(9) == b"HTTP/1.1 "
            writer.close()

    with_one_slot(monkeypatch, client)
    assert "Traceback" not in caplog.text


def test_an_error_arrives_whole_while_the_body_is_outstanding_and_the_connection_stays_usable(monkeypatch):
    async def client(connect):
        reader, writer = await connect()
        for _ in range(2):
            writer.write(b"PUT /refused HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\nhalf")
            assert (await reader.readuntil(b"\r\n\r\nrefused")).startswith(b"HTTP/1.1 409")
            writer.write(b" rest")
        writer.close()

    monkeypatch.setattr(unread_body, "MAX_READ_REST_SECONDS", 3600)
    with_one_slot(monkeypatch, client)


def test_bytes_sent_before_an_upgrade_is_answered_are_kept(monkeypatch):
    async def client(connect):
        reader, writer = await connect()
        writer.write(WEBSOCKET + b"\r\nwith the request, ")
        assert await reader.readexactly(5) == b"ready"
        writer.write(b"and later")
        writer.write_eof()
        assert await reader.read() == b"with the request, and later"
        writer.close()

    with_one_slot(monkeypatch, client)


def test_an_accept_loop_that_fails_is_logged_and_started_again(monkeypatch, caplog):
    class FailsOnce(socket.socket):
        has_failed = False

        def accept(self):
            if not self.has_failed:
                self.has_failed = True
                raise RuntimeError("a bug")
            return super().accept()

    async def run():
        with FailsOnce(fileno=socket.create_server(("127.0.0.1", 0)).detach()) as listener:
            async with server.serving(app, [listener], TLS), asyncio.timeout(60):
                reader, writer = await asyncio.open_connection(*listener.getsockname())
                writer.write(GET)
                assert await reader.readexactly(12) == b"HTTP/1.1 200"
                writer.close()

    monkeypatch.setattr(server, "MAX_CONNECTIONS", 1)
    monkeypatch.setattr(controllers, "RETRY_SECONDS", 0)
    uvloop.run(run())
    assert "Will accept connections again: a bug" in caplog.text
