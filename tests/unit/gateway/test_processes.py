"""Several gateways behave as one, for the engine and behind a relay. Here they are real, but share this process."""

import asyncio
import itertools
import secrets
import socket
import ssl
from collections import Counter
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import replace
from datetime import timedelta
from ipaddress import IPv4Address
from unittest import mock

import dns.asyncquery
import dns.message
import dns.resolver
import grpc
import httpx
import pytest

from hullbox.config.endpoint import Endpoint
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import UnavailableError
from hullbox.domain.network.credential import RateLimit
from hullbox.domain.network.egress import Grant, Injection, NetworkPolicy
from hullbox.domain.network.host_service import ServiceProtocol, ServiceTarget
from hullbox.gateway import daemon
from hullbox.gateway.token_bucket import TokenBucket
from hullbox.host import certificates
from hullbox.relay.gateways import GatewayGroupService
from hullbox.rpc import handoff, wire
from hullbox.rpc.gateway import GatewayClient, local_gateway
from hullbox.rpc.gateway_group import GatewayGroup, local_channels, process_for
from hullbox.rpc.generated import gateway_pb2_grpc
from tests.harness.asynchronous import entered
from tests.harness.loopback_gateway import ADDRESS, AUTHORITY, GRANT, SECRET, EchoServer, LoopbackDialer
from tests.harness.waiting import PATIENCE_SECONDS

ENDPOINT = Endpoint(url="http://localhost:1", local_url="http://localhost:1", domain="localhost:1")
FIRST, SECOND = (next(name for name in map(str, itertools.count()) if process_for(name, 2) == n) for n in (0, 1))
BOTH = (FIRST, SECOND)


class Machine:
    """Starts and stops gateways, and stands in for the worker and the guests. Every connection is to port 443."""

    def __init__(self, directory, is_relayed):
        self.layout = Layout(directory)
        self.lease_guard = mock.AsyncMock()
        self._is_relayed = is_relayed
        self._roots = directory / "roots.pem"
        self._roots.write_text(certificates.certificate_of(AUTHORITY))
        self._gateways = {}
        self._listeners = {}
        self._callers = AsyncExitStack()

    @asynccontextmanager
    async def running(self):
        self.layout.gateway_state.mkdir()
        self.origin = EchoServer()
        tls = certificates.server_context(certificates.issue_for(AUTHORITY, ["a.test"], timedelta(days=2)), "http/1.1")
        async with (
            await asyncio.start_server(self.origin.serve_http1, "127.0.0.1", 0, ssl=tls) as server,
            handoff.serve(self.layout.listeners_socket, self._take_listeners),
        ):
            self._dialer = LoopbackDialer(self._roots, server.sockets[0].getsockname()[1])
            try:
                await self.restart_with(2)
                yield self
            finally:
                await self._stop_all()

    async def restart_with(self, count):
        await self._stop_all()
        self.settings = Settings(
            data_dir=self.layout.root, gateway_processes=count, egress_deny=(), egress_allow_private=(ADDRESS,)
        )
        for number in range(count):
            await self.start(number)
        self.gateway = await self.new_client()

    async def start(self, number):
        self._gateways[number] = stack = AsyncExitStack()
        running = daemon.running(self.settings, self._dialer, ENDPOINT, 1, AUTHORITY, in_cluster=False, number=number)
        await stack.enter_async_context(running)

    async def stop(self, number):
        await self._gateways.pop(number).aclose()
        for sandbox_id in list(self._listeners):
            if process_for(sandbox_id, self.settings.gateway_count) == number:
                del self._listeners[sandbox_id]

    async def new_client(self):
        if not self._is_relayed:
            return await self._callers.enter_async_context(local_gateway(self.settings))
        group = GatewayGroup(await self._callers.enter_async_context(local_channels(self.settings)))
        server = grpc.aio.server()
        gateway_pb2_grpc.add_GatewayServicer_to_server(GatewayGroupService(group, self.lease_guard), server)
        path = self.layout.root / secrets.token_hex(4)
        server.add_insecure_port(f"unix:{path}")
        await server.start()
        self._callers.push_async_callback(server.stop, None)
        return GatewayClient(await self._callers.enter_async_context(wire.local_channel(path)), is_local=False)

    async def look_up(self, sandbox_id, name="a.test"):
        query = dns.message.make_query(name, "A")
        await dns.asyncquery.udp(query, "127.0.0.1", PATIENCE_SECONDS, self._listeners[sandbox_id][0])

    async def post(self, sandbox_id, body=b""):
        """Return the status of a request to a.test."""
        async with httpx.AsyncClient(verify=ssl.create_default_context(cafile=self._roots), trust_env=False) as client:
            url = f"https://127.0.0.1:{self._listeners[sandbox_id][2]}/"
            options = {"headers": {"host": "a.test"}, "extensions": {"sni_hostname": "a.test"}}
            return (await client.post(url, content=body, timeout=PATIENCE_SECONDS, **options)).status_code

    async def records(self):
        found, through = await self.gateway.collect(0, with_summaries=True)
        while through:
            more, through = await self.gateway.collect(through, with_summaries=False)
            found += more
        return found

    async def sent_bytes(self):
        counts, through = await self.gateway.collect_traffic(0, up_to_now=True)
        assert await self.gateway.collect_traffic(through, up_to_now=False) == ([], 0)
        return sorted((count.sandbox_id, count.sent_bytes) for count in counts)

    def _take_listeners(self, sandbox_id):
        if sandbox_id in self._listeners:
            return []
        udp = socket.socket(type=socket.SOCK_DGRAM)
        udp.bind(("127.0.0.1", 0))
        sockets = [udp, socket.create_server(("127.0.0.1", 0)), socket.create_server(("127.0.0.1", 0))]
        self._listeners[sandbox_id] = [listener.getsockname()[1] for listener in sockets]
        return sockets

    async def _stop_all(self):
        await self._callers.aclose()
        for number in list(self._gateways):
            await self.stop(number)


@pytest.fixture
def runner():
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture(params=["local", "relayed"])
def machine(request, runner, tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("rpc")
    monkeypatch.setattr(Layout, "runtime", directory)
    monkeypatch.setattr("hullbox.gateway.proxy.tcp._original_destination", lambda _: (IPv4Address(ADDRESS), 443))
    for module in ("policy.enforcer", "dns.resolver"):
        monkeypatch.setattr(f"hullbox.gateway.{module}.is_on_this_host", lambda address: False)
    with entered(runner, Machine(directory, request.param == "relayed").running()) as machine:
        yield machine


async def attach_both(machine, grant=GRANT):
    for sandbox_id in BOTH:
        await machine.gateway.attach(sandbox_id, "", grant)


def limited_to(requests):
    secret = replace(SECRET, limits={"id": RateLimit(requests, 3600)})
    return replace(GRANT, credentials=(Injection("Authorization", "Bearer canary-value", (secret,)),))


def test_sandboxes_are_divided_evenly():
    shares = Counter(process_for(f"i{number:020}", 8) for number in range(8000))
    assert (sorted(shares), min(shares.values()) > 900) == (list(range(8)), True)


async def test_any_caller_reaches_the_process_that_serves_a_sandbox(machine):
    await attach_both(machine)
    async with local_channels(machine.settings) as channels:
        assert [await GatewayClient(channel).sandbox_ids() for channel in channels] == [{FIRST}, {SECOND}]
    other = await machine.new_client()
    assert await other.sandbox_ids() == {FIRST, SECOND}
    await other.attach(SECOND, "", Grant("team", NetworkPolicy(internet=False)))
    assert [await machine.post(sandbox_id) for sandbox_id in BOTH] == [200, 403]
    await other.detach(SECOND)
    assert await machine.gateway.sandbox_ids() == {FIRST}


async def test_a_process_refuses_the_grant_of_another_ones_sandbox(machine):
    async with wire.local_channel(machine.layout.gateway_socket) as channel:
        with pytest.raises(UnavailableError):
            await GatewayClient(channel).attach(SECOND, "", GRANT)
    assert await machine.gateway.sandbox_ids() == set()


async def test_a_rate_limit_counts_the_requests_of_all_processes(machine):
    await attach_both(machine, limited_to(5))
    statuses = await asyncio.gather(*map(machine.post, BOTH * 4))
    assert (Counter(statuses), len(machine.origin.requests)) == ({200: 5, 429: 3}, 5)


async def test_a_teams_backlog_counts_the_records_of_all_processes(machine, monkeypatch):
    monkeypatch.setattr("hullbox.gateway.state._MAX_UNSENT_RECORDS_PER_TEAM", 3)
    await attach_both(machine)
    await machine.look_up(SECOND)
    for _ in range(3):
        await machine.look_up(FIRST)
    assert await machine.post(SECOND) == 503
    await machine.records()
    assert await machine.post(SECOND) == 200


async def test_a_fork_on_another_process_has_its_parents_answers(machine):
    await machine.gateway.attach(FIRST, "", GRANT)
    await machine.look_up(FIRST)
    await machine.gateway.attach(SECOND, FIRST, GRANT)
    with mock.patch.object(LoopbackDialer, "resolve", side_effect=dns.resolver.NXDOMAIN):
        assert await machine.post(SECOND) == 200


async def test_a_collection_has_what_every_process_is_still_counting(machine, monkeypatch):
    monkeypatch.setattr("hullbox.gateway.audit._SUMMARY_SECONDS", 3600)
    monkeypatch.setattr("hullbox.gateway.audit.TokenBucket", lambda *_, burst: TokenBucket(0.001, burst=1))
    await attach_both(machine)
    for sandbox_id in BOTH * 4:
        await machine.look_up(sandbox_id, "denied.test")
        await machine.post(sandbox_id, b"12345")
    denials = [(record.sandbox_id, record.count) for record in await machine.records() if record.action == "deny"]
    assert sorted(denials) == sorted(itertools.product(BOTH, [1, 3]))
    assert await machine.sent_bytes() == sorted([(FIRST, 20), (SECOND, 20)])


async def test_nothing_is_lost_doubled_or_refilled_when_the_number_of_processes_changes(machine):
    statuses = []
    for count in (3, 1, 2):
        await attach_both(machine, limited_to(5))
        statuses += [await machine.post(sandbox_id, b"12345") for sandbox_id in BOTH]
        await machine.restart_with(count)
    assert statuses == [200] * 5 + [429]
    requests = [(record.sandbox_id, record.action) for record in await machine.records() if record.kind == "request"]
    assert Counter(requests) == {(FIRST, "inject"): 3, (SECOND, "inject"): 2, (SECOND, "deny"): 1}
    assert await machine.sent_bytes() == sorted([(FIRST, 5)] * 3 + [(SECOND, 5)] * 2)


@pytest.mark.parametrize("victim", [0, 1])
async def test_a_watch_follows_every_process_and_the_others_work_while_one_is_down(machine, victim):
    await attach_both(machine)
    async with asyncio.timeout(PATIENCE_SECONDS), aclosing(machine.gateway.watch()) as watch:
        await anext(watch)
        await machine.look_up(BOTH[victim])
        await anext(watch)
        await machine.stop(victim)
        with pytest.raises(UnavailableError):
            async for _ in watch:
                pass
    assert [record.sandbox_id for record in await machine.records()] == [BOTH[victim]]
    assert await machine.post(BOTH[1 - victim]) == 200
    assert "private" in await machine.gateway.check_proxy("10.0.0.1", 1080)

    async with asyncio.timeout(PATIENCE_SECONDS), aclosing(machine.gateway.watch()) as watch:
        is_up = asyncio.ensure_future(anext(watch))
        await machine.gateway.attach(BOTH[1 - victim], "", GRANT)
        await machine.records()
        assert not is_up.done()
        await machine.start(victim)
        await is_up
    assert await machine.gateway.sandbox_ids() == {BOTH[1 - victim]}


@pytest.mark.parametrize("machine", ["relayed"], indirect=True)
async def test_the_relay_checks_the_lease_for_every_call(machine):
    async def refuse(context):
        await context.abort(grpc.StatusCode.UNAVAILABLE, "This worker does not hold that lease")

    machine.lease_guard.admit = refuse
    gateway = machine.gateway
    service = ServiceTarget(name="db", protocol=ServiceProtocol.TCP, address=IPv4Address(ADDRESS), port=5432)
    for call in (
        gateway.attach(FIRST, "", GRANT),
        gateway.detach(FIRST),
        gateway.sandbox_ids(),
        gateway.check_proxy(ADDRESS, 1080),
        gateway.check_service(service),
        gateway.collect(0, with_summaries=False),
        gateway.collect_traffic(0, up_to_now=False),
        anext(gateway.watch()),
    ):
        with pytest.raises(UnavailableError):
            await call
