"""Every attempt leaves an audit record, and one that was allowed is followed by its outcome."""

import asyncio
import socket
import ssl
from contextlib import closing

import dns.message
import h2.connection
import httpx
import pytest

from hullbox.domain.network.egress import Grant, NetworkPolicy
from hullbox.gateway.audit import Auditor
from hullbox.gateway.outcome import Outcome
from hullbox.gateway.proxy import sockets
from hullbox.gateway.state import GatewayState
from hullbox.host import certificates
from tests.harness.loopback_gateway import ADDRESS, AUTHORITY, GRANT, WEBSOCKET_KEY, post, recorded, records_of

OPEN = Grant("team", NetworkPolicy())
CLOSED = Grant("team", NetworkPolicy(internet=False))


@pytest.fixture
def runner():
    with asyncio.Runner() as runner:
        yield runner


def traffic(sandbox):
    return [(record["kind"], record["action"]) for record in records_of(sandbox) if record["kind"] != "dns"]


def trust(protocol):
    context = ssl.create_default_context(cadata=certificates.certificate_of(AUTHORITY))
    context.set_alpn_protocols([protocol])
    return context


async def look_up(sandbox, name="a.test"):
    await sandbox.listeners.enforcer.resolver.answer(dns.message.make_query(name, "A").to_wire(), 512)


@pytest.mark.parametrize("protocol", ["http/1.1", "h2"])
async def test_a_request_is_followed_by_its_status_bytes_and_duration(sandbox_for, protocol):
    async with sandbox_for(443, protocol) as sandbox:
        for size in (0, 1_000_000):
            await post(sandbox, b"x" * size)
        outcomes = await recorded(sandbox, 2, kind="outcome")
        decisions = await recorded(sandbox, 2, action="inject")
        await sandbox.listeners.close()
        assert traffic(sandbox) == [("request", "inject"), ("outcome", "complete")] * 2
    assert [(one["status"], one["bytes_sent"], one["bytes_received"]) for one in outcomes] == [
        (200, 0, 0),
        (200, 1_000_000, 1_000_000),
    ]
    assert [one["attempt_id"] for one in outcomes] == [one["attempt_id"] for one in decisions]
    assert outcomes[0]["attempt_id"] != outcomes[1]["attempt_id"]
    for outcome in outcomes:
        assert (outcome["host"], outcome["method"], outcome["path"], outcome["needs"]) == ("a.test", "POST", "/", None)
        assert outcome["duration_ms"] >= 0


async def test_a_relayed_connection_is_recorded_when_it_opens_and_measured_when_it_ends(sandbox_for):
    async with sandbox_for(5432, "tcp") as sandbox:
        reader, writer = await asyncio.open_connection(*sandbox.tcp_address)
        with closing(writer):
            writer.write(b"ping")
            await reader.readexactly(4)
            assert traffic(sandbox) == [("connection", "allow")]
            writer.write_eof()
            (outcome,) = await recorded(sandbox, kind="outcome")
    assert (outcome["action"], outcome["bytes_sent"], outcome["bytes_received"]) == ("complete", 4, 4)
    assert "status" not in outcome


async def test_a_websocket_counts_its_frames(sandbox_for):
    async with sandbox_for(80, "http/1.1") as sandbox:
        reader, writer = await asyncio.open_connection(*sandbox.tcp_address)
        with closing(writer):
            writer.write(b"GET / HTTP/1.1\r\nHost: a.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n")
            writer.write(b"Sec-WebSocket-Key: " + WEBSOCKET_KEY + b"\r\n\r\n")
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"frame")
            await reader.readexactly(5)
        (outcome,) = await recorded(sandbox, kind="outcome")
    assert (outcome["status"], outcome["bytes_sent"], outcome["bytes_received"]) == (101, 5, 5)


async def test_a_denial_has_the_status_that_the_guest_got_and_no_outcome(sandbox_for):
    async with sandbox_for(443, "http/1.1") as sandbox:
        statuses = [(await post(sandbox, host="b.test", server_name=name)).status_code for name in ("a.test", "b.test")]
        await sandbox.listeners.close()
        assert traffic(sandbox) == [("request", "deny"), ("connection", "deny")]
        assert [record["status"] for record in await recorded(sandbox, action="deny")] == statuses == [421, 403]
    async with sandbox_for(22, "tcp") as sandbox:
        with socket.create_connection(sandbox.tcp_address):
            assert "status" not in (await recorded(sandbox, action="deny"))[0]


@pytest.mark.parametrize("is_reset", [False, True])
@pytest.mark.parametrize(
    ("port", "sent"), [(80, b""), (80, b"GET / HT"), (443, b""), (443, b"\x16\x03\x01\x02\x00\x01"), (5432, b"")]
)
@pytest.mark.parametrize("grant", [GRANT, OPEN, CLOSED], ids=["allowlist", "open", "closed"])
async def test_a_connection_that_ends_before_its_first_message_is_recorded(sandbox_for, grant, port, sent, is_reset):
    async with sandbox_for(port, "tcp", grant) as sandbox:
        await look_up(sandbox)
        with socket.create_connection(sandbox.tcp_address) as guest:
            guest.sendall(sent)
            if is_reset:
                sockets.reset_on_close(guest)
        (decision,) = await recorded(sandbox, kind="connection")
        if grant is CLOSED:
            assert (decision["action"], decision["needs"]) == ("deny", f"{ADDRESS}:{port}")
        else:
            (outcome,) = await recorded(sandbox, kind="outcome", attempt_id=decision["attempt_id"])
            assert (decision["action"], decision["host"], decision["port"]) == ("allow", "a.test", port)
            assert decision["needs"] == ("a.test:5432" if port == 5432 else "a.test")
            assert outcome["action"] == ("complete" if port == 5432 and not is_reset else "fail")
        await sandbox.listeners.close()
        assert len(traffic(sandbox)) == (1 if grant is CLOSED else 2)


async def test_a_guest_that_does_not_trust_the_gateway_is_recorded(sandbox_for):
    async with sandbox_for(443, "http/1.1") as sandbox:
        with pytest.raises(ssl.SSLCertVerificationError):
            await asyncio.open_connection(
                *sandbox.tcp_address, ssl=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), server_hostname="a.test"
            )
        (outcome,) = await recorded(sandbox, kind="outcome")
        assert traffic(sandbox) == [("connection", "allow"), ("outcome", "fail")]
    assert "may not trust the gateway's certificate" in outcome["reason"]


@pytest.mark.parametrize("grant", [GRANT, OPEN], ids=["inspected", "not yet decided"])
async def test_an_unused_connection_that_has_reached_its_server_shows_while_it_is_open(sandbox_for, monkeypatch, grant):
    monkeypatch.setattr("hullbox.gateway.proxy.connection_audit.UNUSED_SECONDS", 0)
    monkeypatch.setattr("hullbox.gateway.proxy.tcp._FIRST_BYTE_SECONDS", 0)
    tls = {"ssl": trust("h2"), "server_hostname": "a.test"} if grant is GRANT else {}
    async with sandbox_for(443, "h2", grant) as sandbox:
        _, writer = await asyncio.open_connection(*sandbox.tcp_address, **tls)
        with closing(writer):
            await recorded(sandbox, kind="connection")
            assert traffic(sandbox) == [("connection", "allow")]
        await recorded(sandbox, kind="outcome")


@pytest.mark.parametrize(("port", "status"), [(5432, None), (80, 502), (443, 502)])
async def test_a_dial_that_fails_says_why(sandbox_for, port, status):
    async with sandbox_for(port, "http/1.1") as sandbox:
        sandbox.stop_server()
        if status:
            assert (await post(sandbox)).status_code == status
        else:
            with pytest.raises(httpx.TransportError):
                await post(sandbox)
        (outcome,) = await recorded(sandbox, kind="outcome")
        await sandbox.listeners.close()
        assert traffic(sandbox) == [("connection", "allow"), ("outcome", "fail")]
    assert (outcome.get("status"), outcome["rule"]) == (status, "upstream")
    assert outcome["reason"] == "the connection failed (Connection refused)"


async def test_a_request_that_is_cut_off_has_what_it_had_sent(sandbox_for):
    async with sandbox_for(80, "http/1.1") as sandbox:
        with socket.create_connection(sandbox.tcp_address) as guest:
            guest.sendall(b"PUT /big?token=hidden HTTP/1.1\r\nHost: a.test\r\nContent-Length: 100\r\n\r\nabc")
            await recorded(sandbox, kind="request")
        (outcome,) = await recorded(sandbox, kind="outcome")
    assert (outcome["action"], outcome["path"], outcome["bytes_sent"]) == ("fail", "/big", 3)


async def test_a_later_request_whose_head_never_ends_is_recorded(sandbox_for, monkeypatch):
    async with sandbox_for(80, "http/1.1") as sandbox:
        reader, writer = await asyncio.open_connection(*sandbox.tcp_address)
        with closing(writer):
            writer.write(b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n")
            await reader.readuntil(b"0\r\n\r\n")
            monkeypatch.setattr("hullbox.gateway.proxy.http1.HEAD_SECONDS", 0.01)
            writer.write(b"GET / HT")
            assert "head took over" in (await recorded(sandbox, action="deny"))[0]["reason"]


async def test_a_stream_that_is_reset_at_once_is_recorded(sandbox_for):
    async with sandbox_for(443, "h2") as sandbox:
        _, writer = await asyncio.open_connection(*sandbox.tcp_address, ssl=trust("h2"), server_hostname="a.test")
        with closing(writer):
            http = h2.connection.H2Connection()
            http.initiate_connection()
            http.send_headers(1, [(":method", "GET"), (":scheme", "https"), (":authority", "a.test"), (":path", "/x")])
            http.reset_stream(1)
            writer.write(http.data_to_send())
            (outcome,) = await recorded(sandbox, kind="outcome")
        assert sandbox.server.requests == []
    assert (outcome["action"], outcome["path"], outcome["reason"]) == ("fail", "/x", "its stream was reset")


async def test_a_connection_that_the_gateway_closes_says_why(sandbox_for):
    async def ended_by(end):
        async with sandbox_for(5432, "tcp") as sandbox:
            with socket.create_connection(sandbox.tcp_address):
                await recorded(sandbox, kind="connection")
                await end(sandbox.listeners)
                return records_of(sandbox)[-1]["reason"]

    assert await ended_by(lambda listeners: listeners.update_grant(CLOSED)) == "it is not on the sandbox's allowlist"
    assert await ended_by(lambda listeners: listeners.close()) == "the gateway closed it"


async def test_a_connection_whose_destination_is_unknown_is_recorded(sandbox_for, monkeypatch):
    def fail(guest):
        raise FileNotFoundError

    async with sandbox_for(80, "tcp") as sandbox:
        monkeypatch.setattr("hullbox.gateway.proxy.tcp._original_destination", fail)
        with socket.create_connection(sandbox.tcp_address):
            assert "destination could not be read" in (await recorded(sandbox, action="deny"))[0]["reason"]


async def test_lookups_that_get_no_answer_are_recorded(sandbox_for, monkeypatch):
    async with sandbox_for(80, "tcp") as sandbox:
        with socket.socket(type=socket.SOCK_DGRAM) as guest:
            guest.sendto(b"not DNS", sandbox.udp_address)
            await recorded(sandbox, kind="dns", reason="it is not a DNS query")
            socket.create_connection(sandbox.dns_address).close()
            await recorded(sandbox, kind="dns", reason="a connection to port 53 ended without a valid query")
            monkeypatch.setattr("hullbox.gateway.listeners._MAX_DNS_TASKS", 0)
            guest.sendto(dns.message.make_query("a.test", "A").to_wire(), sandbox.udp_address)
            socket.create_connection(sandbox.dns_address).close()
            await recorded(sandbox, 2, kind="dns", rule="limit")
        assert [record["action"] for record in records_of(sandbox)] == ["deny"] * 4


async def test_a_flood_of_outcomes_is_summarised_with_its_totals(runner, monkeypatch):
    written = []
    with closing(GatewayState(":memory:")) as state:
        monkeypatch.setattr(state, "write_records", written.extend)
        auditor = Auditor(state, "box", OPEN)
        for number in range(6000):
            host = f"{number % 300}.test"
            outcome = Outcome(auditor, host, {})
            if number % 2:
                is_listed = auditor.record("connection", "allow", host, host, {"attempt_id": outcome.attempt_id})
                outcome.follow(host, {}, is_listed=is_listed)
            outcome.bytes.sent = 7
            outcome.end()
        auditor.flush()
    outcomes = [record for record in written if record.kind == "outcome"]
    assert sum(record.count for record in outcomes) == 6000
    assert sum(record.details["bytes_sent"] for record in outcomes) == 7 * 6000
    assert len(outcomes) < 3000
    decided = {record.details.get("attempt_id") for record in written if record.kind == "connection"}
    assert decided <= {record.details.get("attempt_id") for record in outcomes}
    assert [record for record in written if record.count > 1 and "attempt_id" in record.details] == []
