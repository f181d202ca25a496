"""Runs a sandbox's real listeners on loopback, between a test's client and its own server."""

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

from hullbox.config.settings import Settings
from hullbox.domain.network.credential import Binding, Scope
from hullbox.domain.network.egress import Grant, Injection, NetworkPolicy, ResolvedCredential
from hullbox.gateway.listeners import SandboxListeners
from hullbox.gateway.policy.enforcer import PolicyEnforcer, SharedServices
from hullbox.gateway.policy.rules import OperatorRules
from hullbox.gateway.proxy.leaf_certificates import LeafCertificateCache
from hullbox.gateway.proxy.upstream import UpstreamDialer
from hullbox.gateway.state import GatewayState
from hullbox.host import certificates
from tests.harness.waiting import PATIENCE_SECONDS

ADDRESS = "192.0.2.7"  # The policy sees this address. Every connection really goes to the test's own server.
AUTHORITY = certificates.new_authority(None)
SECRET = ResolvedCredential("id", "key", Scope.TEAM, 1, "canary-value", (Binding(("a.test",)),), {})
GRANT = Grant(
    "team",
    NetworkPolicy(internet=False, allow=("a.test", "a.test:5432")),
    credentials=(Injection("Authorization", "Bearer canary-value", (SECRET,)),),
)
WEBSOCKET_KEY = b"dGhlIHNhbXBsZSBub25jZQ=="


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


def sandbox_factory(tmp_path, monkeypatch):
    """Return a context manager that serves one sandbox, whose connections all count as made to one address and port.

    The test's server has TLS with a certificate for `server_name`. By default it has TLS only if the port is 443.
    """

    @asynccontextmanager
    async def serve(port, protocol, grant=GRANT, *, address=ADDRESS, server_name=None):
        monkeypatch.setattr("hullbox.gateway.proxy.tcp._original_destination", lambda _: (IPv4Address(address), port))
        for module in ("policy.enforcer", "dns.resolver"):
            monkeypatch.setattr(f"hullbox.gateway.{module}.is_on_this_host", lambda address: False)
        roots = tmp_path / "roots.pem"
        roots.write_text(certificates.certificate_of(AUTHORITY))
        echo = EchoServer()
        handler = {"tcp": echo.serve_bytes, "http/1.1": echo.serve_http1, "h2": echo.serve_http2}[protocol]
        if server_name is None:
            server_name = "a.test" if port == 443 else ""
        tls = None
        if server_name:
            pem = certificates.issue_for(AUTHORITY, [server_name], timedelta(days=2))
            tls = certificates.server_context(pem, protocol)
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
            base_url = f"{'https' if port == 443 else 'http'}://127.0.0.1:{sockets[2].getsockname()[1]}"
            try:
                async with httpx.AsyncClient(base_url=base_url, verify=trust, http2=True, trust_env=False) as client:
                    yield SimpleNamespace(
                        client=client,
                        listeners=listeners,
                        server=echo,
                        stop_server=server.close,
                        server_port=server.sockets[0].getsockname()[1],
                        udp_address=udp.getsockname(),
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


def records_of(sandbox):
    """Return the sandbox's audit records so far, each with its details among its fields."""
    sandbox.listeners.enforcer.auditor.flush()
    records = [json.loads(record) for _, record in sandbox.state.next_records(0)]
    return [record | record["details"] for record in records]


async def recorded(sandbox, count=1, **fields):
    """Wait until that many records have these fields, and return them."""
    async with asyncio.timeout(PATIENCE_SECONDS):
        while True:
            sandbox.state.has_new_records.clear()
            found = [record for record in records_of(sandbox) if fields.items() <= record.items()]
            if len(found) >= count:
                return found
            await sandbox.state.has_new_records.wait()
