"""Connections to a sandbox's port are kept for a client's next request, wherever that is safe.

The HTTP server, the proxy and TCP are real. A scripted server on loopback stands where the guest's would.
"""

import asyncio
import itertools
import socket
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress

import h11
import pytest

from hullbox.agent_client import kept_connections
from hullbox.domain.sandboxes.sandbox import Ingress
from hullbox.guest import protocol
from hullbox.http_proxy.http1 import Http1Peer
from hullbox.web.serving.hypercorn_adapter import Http1Server
from hullbox.web.serving.request_tracking import request_log_fields
from hullbox.web.serving.unread_body import UnreadBodyMiddleware
from tests.harness.asynchronous import entered
from tests.harness.in_memory.installation import TEAM


def reply(body, status=200):
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%b" % (status, len(body), body)


class GuestServer:
    """Answers each request with its connection's number, or with the next of `script`, where None hangs up."""

    def __init__(self):
        self.script = []
        self.requests = []
        self.writers = []
        self.one_at_a_time = None
        self._numbers = itertools.count(1)

    async def serve(self, reader, writer):
        number = next(self._numbers)
        self.writers.append(writer)
        async with self.one_at_a_time or asyncio.Lock():
            with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
                while True:
                    head = await reader.readuntil(b"\r\n\r\n")
                    self.requests.append((number, head.split()[0].decode()))
                    answer = self.script.pop(0) if self.script else reply(b"%d" % number)
                    if answer is None:
                        return
                    writer.write(answer)


class Site:
    """Holds a sandbox with that server, and makes clients for it."""

    def __init__(self, clock, app, undo):
        self.clock = clock
        self.guest = GuestServer()
        self.sandbox = self.port = None
        self.host_sockets = []
        self._server = Http1Server(UnreadBodyMiddleware(app), 1024)
        self._undo = undo

    @property
    def open_connections(self):
        return sum(end.fileno() != -1 for end in self.host_sockets)

    async def client(self):
        ours, theirs = [await asyncio.open_connection(sock=end) for end in socket.socketpair()]
        serving = asyncio.create_task(self._server.serve_connection(*theirs))
        self._undo.push_async_callback(asyncio.wait, [serving])
        self._undo.callback(ours[1].close)
        return Http1Peer(h11.CLIENT, *ours, max_header_bytes=1024, chunk_bytes=1024)

    async def send(self, client, method="GET", headers=()):
        host = ("host", f"{self.port}-{self.sandbox.id}.hullbox.test")
        await client.send(h11.Request(method=method, target="/", headers=[host, *headers]))
        await client.send(h11.EndOfMessage())

    async def receive(self, client):
        with self.clock.standing_still():
            status = (await client.receive()).status_code
            body = b""
            while isinstance(event := await client.receive(), h11.Data):
                body += event.data
        client.http.start_next_cycle()
        await self.clock.settle()
        return body.decode() if status == 200 else status

    async def ask(self, client, method="GET", headers=()):
        """Return the body of a 200, or else the status."""
        await self.send(client, method, headers)
        return await self.receive(client)


@pytest.fixture
def site(anonymous, installation, clock, runner, monkeypatch):
    async def dial(sandbox_id):
        site.host_sockets.append(socket.socket())
        return site.host_sockets[-1]

    @asynccontextmanager
    async def serving():
        async with AsyncExitStack() as undo:
            site = Site(clock, anonymous.app, undo)
            listener = socket.create_server(("127.0.0.1", 0))
            site.port = listener.getsockname()[1]
            undo.enter_context(closing(await asyncio.start_server(site.guest.serve, sock=listener)))
            site.sandbox = await installation.create()
            with monkeypatch.context() as patch:
                patch.setattr(protocol, "GUEST_ADDRESS", "127.0.0.1")
                patch.setattr(installation.engine.guests._workers, "dial", only_for_ports(dial))
                yield site
        await clock.settle()
        assert site.open_connections == 0

    def only_for_ports(dial):
        """Leave the engine's own requests to the worker, so that nothing connects to the agent's port here."""
        real_dial = installation.engine.guests._workers.dial
        return lambda sandbox_id: (dial if request_log_fields.get() else real_dial)(sandbox_id)

    with entered(runner, serving()) as site:
        yield site


async def test_a_clients_reads_share_a_connection_and_two_clients_do_not(site):
    first, second = await site.client(), await site.client()
    assert [await site.ask(client) for client in (first, second, first, second)] == ["1", "2", "1", "2"]


@pytest.mark.parametrize(("method", "headers"), [("POST", ()), ("DELETE", ()), ("GET", [("content-length", "0")])])
async def test_any_other_request_has_a_connection_to_itself(site, method, headers):
    client = await site.client()
    assert [await site.ask(client), await site.ask(client, method, headers)] == ["1", "2"]
    assert site.open_connections == 0


async def test_a_post_is_not_repeated_when_the_server_hangs_up(site):
    client = await site.client()
    await site.ask(client)
    site.guest.script = [None]
    assert await site.ask(client, "POST") == 502
    assert site.guest.requests == [(1, "GET"), (2, "POST")]


@pytest.mark.parametrize("answer", [None, reply(b"", 408), b"the rest of the last body\r\n\r\n"])
async def test_a_read_is_repeated_when_a_kept_connection_proves_unusable(site, answer):
    client = await site.client()
    await site.ask(client)
    site.guest.script = [answer]
    assert await site.ask(client) == "2"


async def test_a_read_is_repeated_only_once(site):
    client = await site.client()
    await site.ask(client)
    site.guest.script = [None, None]
    assert (await site.ask(client), len(site.guest.requests)) == (502, 3)


async def test_what_a_server_sends_unasked_is_never_taken_for_a_response(site, clock):
    client = await site.client()
    site.guest.script = [reply(b"asked") + reply(b"unasked")]
    assert [await site.ask(client), await site.ask(client)] == ["asked", "2"]
    site.guest.writers[-1].write(reply(b"unasked"))
    await clock.settle()
    assert await site.ask(client) == "3"


async def test_a_response_of_pythons_server_without_a_length_still_ends(site):
    site.guest.script = [b"HTTP/1.1 200 OK\r\nServer: BaseHTTP/0.6 Python/3.13.5\r\n\r\nall of it"]
    assert await site.ask(await site.client()) == "all of it"


async def test_a_stream_without_a_length_lasts_until_its_server_ends_it(site, clock):
    site.guest.script = [b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\nfirst, "]
    client = await site.client()
    await site.send(client)
    await clock.advance(2 * kept_connections.KEEP_SECONDS)
    (stream,) = site.guest.writers
    assert not stream.is_closing()
    stream.write(b"second")
    stream.close()
    assert await site.receive(client) == "first, second"


async def test_a_server_that_takes_one_connection_at_a_time_serves_two_clients(site, clock):
    site.guest.one_at_a_time = asyncio.Lock()
    first, second = await site.client(), await site.client()
    await site.ask(first)
    await site.send(second)
    await clock.advance(kept_connections.KEEP_SECONDS / 4)
    assert site.guest.requests == [(1, "GET"), (2, "GET")]
    assert await site.receive(second) == "2"


async def test_a_busy_client_keeps_its_connection_until_anothers_answer_is_overdue(site, clock):
    site.guest.one_at_a_time = asyncio.Lock()
    busy, waiting = await site.client(), await site.client()
    await site.ask(busy)
    await site.send(waiting)
    for _ in range(12):
        await clock.advance(0.04)
        assert await site.ask(busy) == "1"
    await clock.advance(0.04)
    assert site.guest.requests[-1] == (2, "GET")
    assert await site.receive(waiting) == "2"


async def test_a_kept_connection_ends_soon_or_with_its_client(site, clock):
    first, second = await site.client(), await site.client()
    await site.ask(first)
    await site.ask(second)
    second.writer.close()
    await clock.settle()
    assert site.open_connections == 1
    await clock.advance(kept_connections.KEEP_SECONDS)
    assert site.open_connections == 0


async def test_only_so_many_connections_are_kept(site, monkeypatch):
    monkeypatch.setattr(kept_connections, "MAX_KEPT", 2)
    for _ in range(3):
        await site.ask(await site.client())
    assert site.open_connections == 2


@pytest.mark.parametrize("change", ["Pause", "Suspend", "Snapshot", "Rollback", "Stop"])
async def test_no_connection_is_open_when_the_worker_changes_the_vm(site, installation, worker, monkeypatch, change):
    engine, sandbox = installation.engine, site.sandbox
    checkpoint = await engine.checkpoints.create(TEAM, sandbox.id, None)
    changes = {
        "Pause": lambda: installation.pause(sandbox),
        "Suspend": lambda: installation.suspend(sandbox),
        "Snapshot": lambda: engine.checkpoints.create(TEAM, sandbox.id, None),
        "Rollback": lambda: engine.checkpoints.roll_back(TEAM, sandbox.id, checkpoint.id),
        "Stop": lambda: engine.sandboxes.kill(TEAM, sandbox.id),
    }
    await site.ask(await site.client())
    assert site.open_connections == 1
    open_at_call = {}
    monkeypatch.setattr(worker, "on_call", lambda method: open_at_call.setdefault(method, site.open_connections))
    await changes[change]()
    assert open_at_call[change] == 0


async def test_each_request_on_a_kept_connection_needs_the_token(site, installation):
    site.sandbox = await installation.create(ingress=Ingress(token="secret"))
    client, token = await site.client(), [("e2b-traffic-access-token", "secret")]
    assert [await site.ask(client, headers=headers) for headers in (token, (), token)] == ["1", 403, "1"]
