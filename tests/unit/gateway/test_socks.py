"""A sandbox's connections go through its SOCKS5 proxy or nowhere. The proxy is the test's own, on loopback.

It is scripted, so that it can misbehave. tests/egress/test_egress_proxy.py uses a real one.
"""

import asyncio
import json
import socket
import ssl
import threading
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import replace
from datetime import timedelta
from ipaddress import IPv4Address
from types import SimpleNamespace

import dns.resolver
import dns.rrset
import pytest

from hullbox.config.settings import Settings
from hullbox.domain.network.egress import EgressProxy, Grant, NetworkPolicy, ProxyTls
from hullbox.gateway.listeners import SandboxListeners
from hullbox.gateway.policy.enforcer import PolicyEnforcer, SharedServices
from hullbox.gateway.policy.rules import Action, Attempt, CompiledPolicy, OperatorRules
from hullbox.gateway.proxy import sockets, socks
from hullbox.gateway.proxy.leaf_certificates import LeafCertificateCache
from hullbox.gateway.proxy.upstream import UpstreamDialer
from hullbox.gateway.state import GatewayState
from hullbox.host import certificates

# The policy sees these addresses. Only the proxy's can be dialled, and that leads to the test's own socket.
SERVER, PROXY_ADDRESS = "192.0.2.7", "192.0.2.80"
AUTHORITY = certificates.new_authority(None)
PROXY_CONTEXT = certificates.server_context(certificates.issue_for(AUTHORITY, ["proxy.test"], timedelta(days=2)))
TLS = ProxyTls(ca_certificates=certificates.certificate_of(AUTHORITY))
PROXY = EgressProxy("proxy.test", 1080, "me", "pässword")
CONNECTED = b"\5\0\0\1" + bytes(6)
ACCEPTING = [b"\5\2", b"\1\0", CONNECTED]
LARGE = bytes(range(256)) * 4096

with_and_without_tls = pytest.mark.parametrize("proxy", [PROXY, replace(PROXY, tls=TLS)], ids=["plain", "tls"])


class OwnProxyDialer(UpstreamDialer):
    """Resolves names from a table, and connects only to the test's proxy."""

    def __init__(self):
        super().__init__(Settings(egress_extra_roots_path=None, egress_proxy=None))
        self.resolver = self

    def reset(self, port=None):
        self.port, self.dialled, self.names = port, [], {"proxy.test.": [PROXY_ADDRESS]}

    async def resolve(self, name, record_type, **options):
        if str(name) not in self.names:
            raise dns.resolver.NXDOMAIN
        return SimpleNamespace(rrset=dns.rrset.from_text(name, 60, "IN", "A", *self.names[str(name)]))

    async def connect(self, address, port):
        self.dialled.append(str(address))
        assert (str(address), port) == (PROXY_ADDRESS, 1080)
        return await super().connect(IPv4Address("127.0.0.1"), self.port)


@pytest.fixture(scope="module")
def _dialer():
    return OwnProxyDialer()


@pytest.fixture
def dialer(_dialer, monkeypatch):
    for module in ("policy.enforcer", "proxy.socks"):
        monkeypatch.setattr(f"hullbox.gateway.{module}.is_on_this_host", lambda address: str(address) == "11.0.0.1")
    _dialer.reset()
    return _dialer


@pytest.fixture
def runner():
    with asyncio.Runner() as runner:
        yield runner


def grant_with(proxy, allow=(SERVER,)):
    return Grant("team", NetworkPolicy(internet=False, allow=allow, proxy=proxy))


def echo(connection):
    while data := connection.recv(65536):
        connection.sendall(data)


@pytest.fixture
def sandbox_with(runner, dialer, monkeypatch):
    """Serve a sandbox that has connected to `SERVER`. Its proxy gives the replies in turn, and then calls `then`."""
    monkeypatch.setattr("hullbox.gateway.proxy.tcp._original_destination", lambda _: (IPv4Address(SERVER), 5432))

    @asynccontextmanager
    async def serve(grant, replies=ACCEPTING, then=echo, *, speaks_tls=None):
        heard = []
        speaks_tls = bool(grant.policy.proxy.tls) if speaks_tls is None else speaks_tls

        def serve_proxy():
            with suppress(OSError), listener.accept()[0] as accepted:
                connection = PROXY_CONTEXT.wrap_socket(accepted, server_side=True) if speaks_tls else accepted
                with connection:
                    for reply in replies:
                        heard.append(connection.recv(4096))
                        connection.sendall(reply)
                    then(connection)

        listener = socket.create_server(("127.0.0.1", 0))
        dialer.port = listener.getsockname()[1]
        thread = threading.Thread(target=serve_proxy, daemon=True)
        thread.start()
        udp = socket.socket(type=socket.SOCK_DGRAM)
        own = [udp, socket.create_server(("127.0.0.1", 0)), socket.create_server(("127.0.0.1", 0))]
        tasks_before = asyncio.all_tasks()
        with listener, closing(GatewayState(":memory:")) as state:
            operator = OperatorRules(allow_private=["192.0.2.0/24"])
            services = SharedServices(operator, dialer, LeafCertificateCache(AUTHORITY), state, 2**30)
            listeners = SandboxListeners(PolicyEnforcer(services, "box", "", grant), own)
            reader, writer = await asyncio.open_connection(sock=socket.create_connection(own[2].getsockname()))

            def reasons():
                return [json.loads(record)["details"].get("reason") for _, record in state.next_records(0)]

            try:
                yield SimpleNamespace(reader=reader, writer=writer, heard=heard, listeners=listeners, reasons=reasons)
            finally:
                writer.close()
                await listeners.close()
                listener.shutdown(socket.SHUT_RDWR)
                # The proxy's thread ends only when the gateway has closed its connection.
                await asyncio.to_thread(thread.join)
        assert asyncio.all_tasks() == tasks_before

    return serve


@with_and_without_tls
async def test_the_proxy_gets_the_login_and_the_checked_address_and_carries_the_bytes(sandbox_with, dialer, proxy):
    async with sandbox_with(grant_with(proxy)) as sandbox:
        sandbox.writer.write(LARGE)
        assert await sandbox.reader.readexactly(len(LARGE)) == LARGE
        assert sandbox.heard == [
            b"\5\2\0\2",
            b"\1\2me\x09" + "pässword".encode(),
            b"\5\1\0\1" + bytes([192, 0, 2, 7]) + (5432).to_bytes(2),
        ]
    assert dialer.dialled == [PROXY_ADDRESS]


@pytest.mark.parametrize("bound_to", [b"\1" + bytes(4), b"\3\4name", b"\4" + bytes(16)])
async def test_a_greeting_that_comes_with_the_proxys_reply_reaches_the_guest(sandbox_with, bound_to):
    replies = [b"\5\0", b"\5\0\0" + bound_to + b"\0\0" + b"220 ready"]
    async with sandbox_with(grant_with(EgressProxy(PROXY_ADDRESS, 1080)), replies, lambda _: None) as sandbox:
        assert await sandbox.reader.read() == b"220 ready"
        assert sandbox.heard[0] == b"\5\1\0"


@with_and_without_tls
async def test_a_reply_that_follows_the_guests_half_close_arrives(sandbox_with, proxy):
    def count(connection):
        connection.sendall(b"%d" % sum(map(len, iter(lambda: connection.recv(65536), b""))))

    async with sandbox_with(grant_with(proxy), then=count) as sandbox:
        sandbox.writer.write(LARGE)
        sandbox.writer.write_eof()
        assert await sandbox.reader.read() == b"%d" % len(LARGE)


@with_and_without_tls
async def test_a_reset_from_the_proxy_is_not_taken_for_the_end_of_the_data(sandbox_with, proxy):
    def reset(connection):
        connection.recv(1)
        sockets.reset_on_close(connection)

    async with sandbox_with(grant_with(proxy), then=reset) as sandbox:
        sandbox.writer.write(b"x")
        with pytest.raises(ConnectionResetError):
            await sandbox.reader.read()


@pytest.mark.parametrize(
    ("replies", "cause"),
    [
        ([b"HTTP/1.1 400 Bad Request\r\n\r\n"], "it does not speak SOCKS5"),
        ([b"\5\xff"], "it takes no login with a password"),
        ([b"\5\2", b"\1\1"], "it refused the user name or the password"),
        ([b"\5\0", b"\5\2\0\1" + bytes(6)], "its rules do not allow the connection"),
        ([b"\5\0", b"\5\0\0\7"], "it does not speak SOCKS5"),
        ([b"\5\0", CONNECTED[:-1]], "it closed the connection"),
    ],
)
async def test_a_proxy_that_fails_is_audited_and_nothing_goes_direct(sandbox_with, dialer, replies, cause):
    async with sandbox_with(grant_with(PROXY), replies, lambda _: None) as sandbox:
        with pytest.raises(ConnectionResetError):
            await sandbox.reader.read()
        assert sandbox.reasons()[-1] == f"the sandbox's egress proxy failed ({cause})"
    assert dialer.dialled == [PROXY_ADDRESS]


async def test_a_silent_proxy_is_given_up(sandbox_with, monkeypatch):
    monkeypatch.setattr(socks, "_CONNECT_SECONDS", 0.01)
    async with sandbox_with(grant_with(PROXY), [b""]) as sandbox:
        with pytest.raises(ConnectionResetError):
            await sandbox.reader.read()
        assert sandbox.reasons()[-1].endswith("(it did not answer in time)")


@pytest.mark.parametrize(
    "tls",
    [
        ProxyTls(),
        ProxyTls(ca_certificates=certificates.certificate_of(certificates.new_authority(None))),
        replace(TLS, server_name="other.test"),
    ],
    ids=["system roots", "other authority", "other name"],
)
async def test_a_proxy_with_a_bad_certificate_is_sent_nothing(sandbox_with, tls):
    async with sandbox_with(grant_with(replace(PROXY, tls=tls))) as sandbox:
        with pytest.raises(ConnectionResetError):
            await sandbox.reader.read()
        assert "its certificate is not valid" in sandbox.reasons()[-1]
        assert ".test" not in sandbox.reasons()[-1]
    assert sandbox.heard == []


async def test_tls_never_falls_back_to_plain_text(sandbox_with, dialer):
    async with sandbox_with(grant_with(replace(PROXY, tls=TLS)), [CONNECTED], speaks_tls=False) as sandbox:
        with pytest.raises(ConnectionResetError):
            await sandbox.reader.read()
        assert sandbox.reasons()[-1].endswith("(its TLS handshake failed)")
    assert dialer.dialled == [PROXY_ADDRESS]
    for trusted in ("", TLS.ca_certificates):
        assert dialer.proxy_tls_context(trusted).minimum_version >= ssl.TLSVersion.TLSv1_2


async def test_a_denied_connection_never_reaches_the_proxy(sandbox_with, dialer):
    async with sandbox_with(grant_with(PROXY, allow=())) as sandbox:
        with pytest.raises(ConnectionResetError):
            await sandbox.reader.read()
    assert dialer.dialled == []


@pytest.mark.parametrize("changed", [None, replace(PROXY, password="new")])
@with_and_without_tls
async def test_a_connection_is_reset_only_when_its_proxy_changes(sandbox_with, proxy, changed):
    async with sandbox_with(grant_with(proxy)) as sandbox:
        for _ in range(2):
            sandbox.writer.write(b"ping")
            assert await sandbox.reader.readexactly(4) == b"ping"
            await sandbox.listeners.update_grant(grant_with(replace(proxy)))
        await sandbox.listeners.update_grant(grant_with(changed))
        with pytest.raises(ConnectionResetError):
            await sandbox.reader.read()


@pytest.mark.parametrize(
    ("host", "resolves_to", "cause"),
    [
        ("10.1.2.3", [], "a private address"),
        ("127.0.0.1", [], "a loopback address"),
        ("169.254.169.254", [], "a link-local address"),
        ("11.0.0.1", [], "the host's own address"),
        ("11.0.0.9", [], "operator has denied it"),
        ("proxy.test", ["11.0.0.2", "10.1.2.3"], "a private address"),
        ("banned.test", ["11.0.0.2"], "operator has denied it"),
        ("1080-box.hullbox.test", ["11.0.0.2"], "the Hullbox server itself"),
        ("unknown.test", [], "does not resolve"),
    ],
)
async def test_a_proxy_is_checked_as_a_destination(runner, dialer, host, resolves_to, cause):
    """This only asks for a decision. Nothing is dialled."""
    dialer.names = {f"{host}.": resolves_to} if resolves_to else {}
    operator = OperatorRules(deny=["11.0.0.9", "banned.test"], own_names=["*.hullbox.test"])
    policy = CompiledPolicy(operator, grant_with(None, allow=(host,)))
    with pytest.raises(socks.ProxyError, match=cause):
        await socks.allowed_addresses(dialer, policy, host, 1080)
    assert await socks.allowed_addresses(dialer, policy, "11.0.0.2", 1080) == [IPv4Address("11.0.0.2")]


@pytest.mark.parametrize("dns_servers", [None, ("11.0.0.53",)])
def test_neither_dns_servers_nor_a_proxy_opens_an_address_to_the_guest(dns_servers):
    proxy = EgressProxy("11.0.0.80", 1080)
    policy = NetworkPolicy(allow=("a.test",), deny=("0.0.0.0/0",), dns_servers=dns_servers, proxy=proxy)
    compiled = CompiledPolicy(OperatorRules(), Grant("team", policy))
    attempts = [
        Attempt(IPv4Address(address), port, is_on_host=False)
        for address in ("8.8.8.8", "11.0.0.53", proxy.host)
        for port in (53, 443, 853, 1080)
    ]
    assert {compiled.decide_connection(attempt).action for attempt in attempts} == {Action.DENY}
