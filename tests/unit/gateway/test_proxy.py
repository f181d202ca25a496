"""A sandbox's listeners carry real HTTP/1.1, HTTP/2 and TCP between a client and a server, all on loopback."""

import asyncio
import base64
import hashlib
import json
import socket
import ssl
from contextlib import asynccontextmanager, closing
from datetime import timedelta
from ipaddress import IPv4Address
from types import SimpleNamespace

import dns.message
import dns.rrset
import h2.config
import h2.connection
import h2.events
import h11
import httpx
import pytest

from hullbox.config.settings import Settings
from hullbox.domain.network.credential import Binding, Scope
from hullbox.domain.network.egress import Grant, Injection, NetworkPolicy, ResolvedCredential
from hullbox.gateway.listeners import SandboxListeners
from hullbox.gateway.policy.enforcer import PolicyEnforcer, SharedServices
from hullbox.gateway.policy.rules import OperatorRules
from hullbox.gateway.proxy.leaf_certificates import LeafCertificateCache
from hullbox.gateway.proxy.redaction import SecretRedactor
from hullbox.gateway.proxy.upstream import UpstreamDialer
from hullbox.gateway.state import GatewayState
from hullbox.host import certificates

ADDRESS = "192.0.2.7"  # The policy sees this address. Every connection really goes to the test's own server.
AUTHORITY = certificates.new_authority(None)
SECRET = ResolvedCredential("id", "key", Scope.TEAM, 1, "canary-value", (Binding(("a.test",)),), {})
GRANT = Grant(
    "team",
    NetworkPolicy(internet=False, allow=("a.test", "a.test:5432")),
    credentials=(Injection("Authorization", "Bearer canary-value", (SECRET,)),),
)
WEBSOCKET_KEY = b"dGhlIHNhbXBsZSBub25jZQ=="
LARGE_BODY = bytes(range(256)) * 8192  # This is larger than an HTTP/2 stream's window.

both_http_versions = pytest.mark.parametrize("protocol", ["http/1.1", "h2"])


class EchoServer:
    """Answers each request with its own body, and with its Authorization header as X-Echo."""

    def __init__(self):
        self.requests = []

    async def serve_bytes(self, reader, writer):
        with closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def serve_http1(self, reader, writer):
        http = h11.Connection(h11.SERVER)
        body = b""
        with closing(writer):
            while not isinstance(event := http.next_event(), h11.ConnectionClosed):
                if event is h11.NEED_DATA:
                    http.receive_data(await reader.read(65536))
                elif isinstance(event, h11.Request):
                    headers = dict(event.headers)
                    self.requests.append(headers)
                    body = b""
                elif isinstance(event, h11.Data):
                    body += event.data
                elif b"upgrade" in headers:
                    digest = hashlib.sha1(WEBSOCKET_KEY + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest()
                    accepted = [("upgrade", "websocket"), ("sec-websocket-accept", base64.b64encode(digest))]
                    writer.write(http.send(h11.InformationalResponse(status_code=101, headers=accepted)))
                    await self.serve_bytes(reader, writer)
                    return
                else:
                    echo = [("x-echo", headers.get(b"authorization", b"none")), ("alt-svc", "h3")]
                    for reply in (h11.Response(status_code=200, headers=echo), h11.Data(body), h11.EndOfMessage()):
                        writer.write(http.send(reply))
                    http.start_next_cycle()

    async def serve_http2(self, reader, writer):
        http = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
        http.initiate_connection()
        uploads = {}
        unsent = {}
        with closing(writer):
            while data := await reader.read(65536):
                for event in http.receive_data(data):
                    if isinstance(event, h2.events.RequestReceived):
                        self.requests.append(dict(event.headers))
                        uploads[event.stream_id] = bytearray()
                    elif isinstance(event, h2.events.DataReceived):
                        uploads[event.stream_id] += event.data
                        http.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                    elif isinstance(event, h2.events.StreamEnded):
                        echo = self.requests[-1].get(b"authorization", b"none")
                        http.send_headers(event.stream_id, [(":status", "200"), ("x-echo", echo), ("alt-svc", "h3")])
                        unsent[event.stream_id] = uploads.pop(event.stream_id)
                    elif isinstance(event, h2.events.StreamReset):
                        unsent.pop(event.stream_id, None)
                for stream_id, body in list(unsent.items()):
                    while size := min(len(body), http.local_flow_control_window(stream_id), 16384):
                        http.send_data(stream_id, bytes(body[:size]))
                        del body[:size]
                    if not body:
                        http.end_stream(stream_id)
                        del unsent[stream_id]
                writer.write(http.data_to_send())


class LoopbackDialer(UpstreamDialer):
    """Resolves every name to `ADDRESS`, and connects only to the test's server."""

    def __init__(self, roots_path, server_port):
        super().__init__(Settings(egress_extra_roots_path=roots_path, egress_proxy=None))
        self.resolver = self
        self._server_port = server_port

    async def resolve(self, name, record_type, **options):
        return SimpleNamespace(rrset=dns.rrset.from_text(name, 60, "IN", "A", ADDRESS))

    async def connect(self, address, port):
        assert str(address) == ADDRESS
        return await super().connect(IPv4Address("127.0.0.1"), self._server_port)


@pytest.fixture
def runner():
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture
def sandbox_for(runner, tmp_path, monkeypatch):
    """Serve one sandbox, whose connections all count as made to `ADDRESS` at that port."""

    @asynccontextmanager
    async def serve(port, protocol, grant=GRANT):
        monkeypatch.setattr("hullbox.gateway.proxy.tcp._original_destination", lambda _: (IPv4Address(ADDRESS), port))
        for module in ("policy.enforcer", "dns.resolver"):
            monkeypatch.setattr(f"hullbox.gateway.{module}.is_on_this_host", lambda address: False)
        roots = tmp_path / "roots.pem"
        roots.write_text(certificates.certificate_of(AUTHORITY))
        echo = EchoServer()
        handler = {"tcp": echo.serve_bytes, "http/1.1": echo.serve_http1, "h2": echo.serve_http2}[protocol]
        pem = certificates.issue_for(AUTHORITY, ["a.test"], timedelta(days=2))
        tls = certificates.server_context(pem, protocol) if port == 443 else None
        server = await asyncio.start_server(handler, "127.0.0.1", 0, ssl=tls)
        udp = socket.socket(type=socket.SOCK_DGRAM)
        udp.bind(("127.0.0.1", 0))
        sockets = [udp, socket.create_server(("127.0.0.1", 0)), socket.create_server(("127.0.0.1", 0))]
        with closing(server), closing(GatewayState(":memory:")) as state:
            dialer = LoopbackDialer(roots, server.sockets[0].getsockname()[1])
            operator = OperatorRules(allow_private=[ADDRESS])
            services = SharedServices(operator, dialer, LeafCertificateCache(AUTHORITY), state, 2**30)
            listeners = SandboxListeners(PolicyEnforcer(services, "box", "", grant), sockets)
            trust = ssl.create_default_context(cafile=roots)
            base_url = f"{'https' if tls else 'http'}://127.0.0.1:{sockets[2].getsockname()[1]}"
            try:
                async with httpx.AsyncClient(base_url=base_url, verify=trust, http2=True, trust_env=False) as client:
                    yield SimpleNamespace(
                        client=client,
                        listeners=listeners,
                        server=echo,
                        state=state,
                        dns_address=sockets[1].getsockname(),
                        tcp_address=sockets[2].getsockname(),
                    )
            finally:
                await listeners.close()
            assert listeners.enforcer.http2_connections == 0
            assert listeners.enforcer.http2_buffered_bytes == 0

    return serve


async def post(sandbox, body=b"", host="a.test", server_name="a.test"):
    headers = {"host": host, "authorization": "the guest's own"}
    return await sandbox.client.post("/", content=body, headers=headers, extensions={"sni_hostname": server_name})


def audited(sandbox):
    records = [json.loads(record) for _, record in sandbox.state.next_records(0)]
    return [(record["action"], record["host"]) for record in records if record["kind"] not in ("dns", "outcome")]


@both_http_versions
async def test_a_credential_is_injected_and_its_echo_is_masked(sandbox_for, protocol):
    async with sandbox_for(443, protocol) as sandbox:
        for body in (b"", LARGE_BODY):
            response = await post(sandbox, body)
            assert response.content == body
        assert response.http_version == {"http/1.1": "HTTP/1.1", "h2": "HTTP/2"}[protocol]
        assert response.headers["x-echo"] == "Bearer ************"
        assert "alt-svc" not in response.headers
        assert [headers[b"authorization"] for headers in sandbox.server.requests] == [b"Bearer canary-value"] * 2
        assert audited(sandbox) == [("inject", "a.test")] * 2


@both_http_versions
async def test_a_request_for_another_host_than_its_connection_is_refused(sandbox_for, protocol):
    async with sandbox_for(443, protocol) as sandbox:
        assert (await post(sandbox, host="b.test")).status_code == 421
        assert sandbox.server.requests == []
        assert (await post(sandbox)).status_code == 200


@pytest.mark.parametrize("port", [80, 443])
async def test_a_denied_host_is_told_why(sandbox_for, port):
    async with sandbox_for(port, "http/1.1") as sandbox:
        response = await post(sandbox, host="b.test", server_name="b.test")
        assert response.status_code == 403
        assert response.json()["error"] == "Hullbox refused b.test: it is not on the sandbox's allowlist"
        assert audited(sandbox) == [("deny", "b.test")]


async def test_a_client_that_speaks_only_http2_is_told_why_and_sent_away(sandbox_for):
    async with sandbox_for(443, "h2") as sandbox:
        trust = ssl.create_default_context(cadata=certificates.certificate_of(AUTHORITY))
        trust.set_alpn_protocols(["h2"])
        reader, writer = await asyncio.open_connection(*sandbox.tcp_address, ssl=trust, server_hostname="b.test")
        with closing(writer):
            http = h2.connection.H2Connection()
            http.initiate_connection()
            request = [(":method", "GET"), (":scheme", "https"), (":authority", "b.test"), (":path", "/")]
            http.send_headers(1, request, end_stream=True)
            writer.write(http.data_to_send())
            events = http.receive_data(await reader.read())
        (response,) = [event for event in events if isinstance(event, h2.events.ResponseReceived)]
        assert dict(response.headers)[b":status"] == b"403"
        assert isinstance(events[-1], h2.events.ConnectionTerminated)


async def test_plain_http_gets_no_credential(sandbox_for):
    async with sandbox_for(80, "http/1.1") as sandbox:
        assert (await post(sandbox)).headers["x-echo"] == "none"


async def test_a_websocket_that_the_server_accepts_is_relayed(sandbox_for):
    async with sandbox_for(80, "http/1.1") as sandbox:
        reader, writer = await asyncio.open_connection(*sandbox.tcp_address)
        with closing(writer):
            writer.write(b"GET / HTTP/1.1\r\nHost: a.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n")
            writer.write(b"Sec-WebSocket-Key: " + WEBSOCKET_KEY + b"\r\n\r\n")
            assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 101 ")
            writer.write(b"frame")
            assert await reader.readexactly(5) == b"frame"


async def test_a_relayed_connection_is_reset_only_by_a_grant_that_forbids_it(sandbox_for):
    async with sandbox_for(5432, "tcp") as sandbox:
        reader, writer = await asyncio.open_connection(*sandbox.tcp_address)
        with closing(writer):
            for _ in range(2):
                writer.write(b"ping")
                assert await reader.readexactly(4) == b"ping"
                await sandbox.listeners.update_grant(GRANT)
            await sandbox.listeners.update_grant(Grant("team", NetworkPolicy(internet=False)))
            with pytest.raises(ConnectionResetError):
                await reader.read()


async def test_dns_is_answered_over_tcp(sandbox_for):
    async with sandbox_for(80, "tcp") as sandbox:
        reader, writer = await asyncio.open_connection(*sandbox.dns_address)
        with closing(writer):
            writer.write(dns.message.make_query("a.test", "A").to_wire(prepend_length=True))
            length = int.from_bytes(await reader.readexactly(2))
            reply = dns.message.from_wire(await reader.readexactly(length))
        assert [record.address for record in reply.answer[0]] == [ADDRESS]


@both_http_versions
async def test_a_bug_in_one_request_is_logged_without_its_message(sandbox_for, protocol, monkeypatch, caplog):
    def fail(*arguments):
        raise ValueError(SECRET.value)

    async with sandbox_for(443, protocol) as sandbox:
        with monkeypatch.context() as patch:
            patch.setattr(SecretRedactor, "begin_response", fail)
            with pytest.raises(httpx.TransportError):
                await post(sandbox)
        assert (await post(sandbox)).status_code == 200
    assert caplog.text.count("Traceback of a ValueError in the gateway") == 1
    assert SECRET.value not in caplog.text
