"""The native API's WebSockets, on a real port with the real client, in front of a service that the test chooses."""

import asyncio
import random
import socket
import struct
import subprocess
import sys
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from functools import partial
from types import SimpleNamespace

import asyncssh
import pytest
import uvloop
from starlette.requests import Request
from wsproto import ConnectionType, WSConnection, events

from hullbox.api import websockets
from hullbox.api.errors import error_response
from hullbox.api.request_checks import identify
from hullbox.api.ssh import server as ssh_server
from hullbox.client.api import ApiClient, ApiError
from hullbox.client.tunnels import open_tunnel
from hullbox.domain.access.rights import Role
from hullbox.domain.errors import SandboxNotFoundError, UnauthenticatedError
from hullbox.domain.team import ApiKey
from hullbox.host import certificates
from hullbox.http_proxy import tunnel as tunnels
from hullbox.http_proxy.websocket import SUBPROTOCOL
from hullbox.web.errors import ErrorMiddleware
from hullbox.web.rights.checks import authorise
from hullbox.web.serving.server import serving

KEY = "e2b_" + "0" * 40
NAMES = certificates.ServerNames("hullbox.localhost", "127.0.0.1")
AUTHORITY = certificates.new_authority(NAMES)
TLS = certificates.server_context(certificates.issue(AUTHORITY, NAMES))


@asynccontextmanager
async def front_end(serve, scheme="http"):
    """Serve a tunnel at every path. Yield its client, its port, and the valid keys' roles."""
    keys = {KEY: Role.MEMBER}

    async def check_key(secret):
        if secret not in keys:
            raise UnauthenticatedError("The key is not valid")
        return ApiKey("key_1", "team", "team", "", "0000", keys[secret], datetime.now(UTC))

    @asynccontextmanager
    async def service():
        yield serve

    async def app(scope, receive, send):
        scope["app"] = SimpleNamespace(state=SimpleNamespace(engine=SimpleNamespace(teams=teams)))
        request = Request(scope, receive)
        await authorise(None, request, "/v1/sandboxes/{id}/ssh", await identify(request))
        await websockets.TunnelResponse(request, service(), partial(asyncio.sleep, 0))(scope, receive, send)

    teams = SimpleNamespace(identify=check_key)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        async with asyncio.timeout(60), serving(ErrorMiddleware(app, error_response), [listener], TLS):
            yield SimpleNamespace(
                client=ApiClient(f"{scheme}://127.0.0.1:{port}", KEY, is_local=True), port=port, keys=keys
            )


def tcp_pair():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return socket.create_connection(listener.getsockname()), listener.accept()[0]


async def join_socket(end, tunnel):
    reader, writer = await asyncio.open_connection(sock=end)
    try:
        await tunnels.join(tunnel, reader, writer)
    finally:
        writer.close()


async def carry(client, end):
    async with open_tunnel(client, "/") as tunnel:
        await join_socket(end, tunnel)


@asynccontextmanager
async def connected_ends(serve=None, scheme="http"):
    """Yield the front end, the client's task, the socket that the client carries, and the server's."""
    (near, near_end), (far, far_end) = tcp_pair(), tcp_pair()
    with near, far, far_end:
        async with front_end(serve or partial(join_socket, far_end), scheme) as server:
            carrying = asyncio.create_task(carry(server.client, near_end))
            yield server, carrying, near, far
            carrying.cancel()
            await asyncio.gather(carrying, return_exceptions=True)


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("seed", range(6))
def test_both_directions_arrive_whole_whichever_ends_first(seed, scheme, tmp_path, monkeypatch):
    (tmp_path / "ca.pem").write_text(certificates.certificate_of(AUTHORITY))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    chance = random.Random(seed)

    async def talk(end, pieces, speaks_last):
        reader, writer = await asyncio.open_connection(sock=end)
        received = asyncio.create_task(reader.read())
        if speaks_last:
            await received
        for piece in pieces:
            writer.write(piece)
            await writer.drain()
        writer.write_eof()
        return await received, writer

    async def scenario():
        up, down = ([chance.randbytes(chance.choice([1, 126, 70_000, 900_000])) for _ in range(8)] for _ in range(2))
        async with connected_ends(scheme=scheme) as (_, carrying, near, far):
            ends = await asyncio.gather(talk(near, up, seed % 3 == 1), talk(far, down, seed % 3 == 2))
            assert [received for received, _ in ends] == [b"".join(down), b"".join(up)]
            await carrying
            for _, writer in ends:
                writer.close()

    uvloop.run(scenario())


def test_a_reset_is_not_passed_on_as_an_orderly_end():
    async def scenario():
        async with connected_ends() as (_, carrying, _, far):
            far.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            far.close()
            with pytest.raises(ConnectionResetError, match="reset"):
                await carrying

    uvloop.run(scenario())


def test_a_half_closed_connection_ends_after_a_silence(monkeypatch):
    monkeypatch.setattr(tunnels, "HALF_CLOSED_SECONDS", 0.05)

    async def scenario():
        async with connected_ends() as (_, carrying, near, _):
            near.shutdown(socket.SHUT_WR)
            with pytest.raises((TimeoutError, ConnectionResetError)):
                await carrying

    uvloop.run(scenario())


def test_a_revoked_key_ends_its_tunnel_and_opens_no_other(monkeypatch):
    monkeypatch.setattr(websockets, "HEARTBEAT_SECONDS", 0.01)

    async def scenario():
        async with front_end(lambda tunnel: tunnel.read()) as server:
            async with open_tunnel(server.client, "/") as tunnel:
                server.keys.clear()
                with pytest.raises(ConnectionResetError, match="The key is not valid"):
                    await tunnel.read()
            with pytest.raises(ApiError, match="The key is not valid"):
                await carry(server.client, None)

    uvloop.run(scenario())


def test_a_key_that_becomes_a_viewer_loses_its_tunnel_and_opens_no_other(monkeypatch):
    monkeypatch.setattr(websockets, "HEARTBEAT_SECONDS", 0.01)

    async def scenario():
        async with front_end(lambda tunnel: tunnel.read()) as server:
            async with open_tunnel(server.client, "/") as tunnel:
                server.keys[KEY] = Role.VIEWER
                with pytest.raises(ConnectionResetError, match="role or limits have changed"):
                    await tunnel.read()
            with pytest.raises(ApiError, match="needs a member's key"):
                await carry(server.client, None)

    uvloop.run(scenario())


@pytest.mark.parametrize(
    ("message", "status"),
    [(events.TextMessage("eof"), 1000), (events.TextMessage("hello"), 1011), (events.CloseConnection(1000), 1000)],
)
def test_a_browser_gives_its_key_as_a_subprotocol(message, status):
    async def echo(tunnel):
        while data := await tunnel.read():
            await tunnel.write(data)

    async def scenario():
        async with front_end(echo) as server:
            reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
            browser = WSConnection(ConnectionType.CLIENT)

            async def exchange(event):
                writer.write(browser.send(event))
                browser.receive_data(await reader.read(1000))
                return next(browser.events())

            request = events.Request("localhost", "/", subprotocols=[SUBPROTOCOL, f"hullbox.key.{KEY}"])
            assert (await exchange(request)).subprotocol == SUBPROTOCOL
            assert await exchange(events.Ping(b"there?")) == events.Pong(b"there?")
            assert (await exchange(events.BytesMessage(b"\xe2"))).data == b"\xe2"
            assert (await exchange(message)).code == status
            writer.close()

    uvloop.run(scenario())


def test_ssh_bounds_its_channels_and_listens_for_nobody(monkeypatch, tmp_path):
    monkeypatch.setattr(ssh_server, "MAX_CHANNELS", 2)
    deleted = asyncio.Event()
    waiting = asyncio.Queue()

    async def get(team_id, sandbox_id):
        waiting.put_nowait(sandbox_id)
        await deleted.wait()
        raise SandboxNotFoundError(sandbox_id)

    engine = SimpleNamespace(sandboxes=SimpleNamespace(get=get))
    serve = partial(ssh_server.serve_ssh, engine, SimpleNamespace(id="one", team_id="t"))
    client_options = {"config": None, "known_hosts": None, "client_keys": None, "agent_path": None, "username": "a"}

    async def scenario():
        async with connected_ends(serve) as (_, _, near, _), asyncssh.connect(sock=near, **client_options) as ssh:
            with pytest.raises(asyncssh.ChannelListenError):
                await ssh.forward_remote_port("127.0.0.1", 0, "127.0.0.1", 1)
            with pytest.raises(asyncssh.ChannelListenError):
                await ssh.forward_remote_path(str(tmp_path / "listener"), str(tmp_path / "target"))
            with pytest.raises(asyncssh.ChannelOpenError, match="70000 is not a port"):
                await ssh.open_connection("localhost", 70000)

            attempts = [asyncio.create_task(ssh.open_connection("localhost", 80)) for _ in range(2)]
            assert [await waiting.get() for _ in attempts] == ["one", "one"]
            with pytest.raises(asyncssh.ChannelOpenError, match="already has 2 channels"):
                await ssh.run("true")
            deleted.set()
            for attempt in (*attempts, ssh.open_connection("localhost", 80)):
                with pytest.raises(asyncssh.ChannelOpenError, match="'one' was not found"):
                    await attempt

    uvloop.run(scenario())


def test_loading_the_ssh_server_runs_no_program_and_needs_no_temporary_directory():
    program = """
import sys
sys.addaudithook(lambda event, details: event.startswith(("subprocess.", "tempfile.")) and print(event, details))
import hullbox.api.ssh.server
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == ""


@pytest.mark.parametrize("route", ["ssh", "ports/80/tunnel"])
async def test_a_plain_request_is_told_that_the_route_is_a_websocket(admin, route):
    sandbox = await admin.expect(201, "POST /v1/sandboxes")
    assert "only a WebSocket" in (await admin.expect(400, f"GET /v1/sandboxes/{sandbox['id']}/{route}"))["message"]


@pytest.mark.parametrize("port", ["0", "65536", "http"])
async def test_a_tunnel_needs_a_port(admin, port):
    sandbox = await admin.expect(201, "POST /v1/sandboxes")
    assert "port" in (await admin.expect(400, f"GET /v1/sandboxes/{sandbox['id']}/ports/{port}/tunnel"))["message"]
