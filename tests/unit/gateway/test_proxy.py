"""A sandbox's listeners carry real HTTP/1.1, HTTP/2 and TCP between a client and a server, all on loopback."""

import asyncio
import json
import ssl
from contextlib import closing

import dns.message
import dns.rrset
import h2.config
import h2.connection
import h2.events
import httpx
import pytest

from hullbox.domain.network.egress import Grant, NetworkPolicy
from hullbox.gateway.proxy.redaction import SecretRedactor
from hullbox.host import certificates
from tests.harness.loopback_gateway import ADDRESS, AUTHORITY, GRANT, SECRET, WEBSOCKET_KEY, post

LARGE_BODY = bytes(range(256)) * 8192  # This is larger than an HTTP/2 stream's window.

both_http_versions = pytest.mark.parametrize("protocol", ["http/1.1", "h2"])


@pytest.fixture
def runner():
    with asyncio.Runner() as runner:
        yield runner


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
