"""A sandbox's listeners carry real traffic to a named service, which is the test's own server on loopback."""

import asyncio
from contextlib import asynccontextmanager, closing
from dataclasses import replace
from ipaddress import IPv4Address

import dns.message
import dns.rcode
import pytest

from hullbox.domain.network.credential import Binding
from hullbox.domain.network.egress import EgressProxy, Grant, Injection, NetworkPolicy
from hullbox.domain.network.host_service import ServiceProtocol, ServiceTarget, virtual_address
from tests.harness.loopback_gateway import ADDRESS, SECRET, post, recorded, records_of

HOST = "llm.hullbox.internal"
CREDENTIAL = Injection("Authorization", "Bearer canary-value", (replace(SECRET, bindings=(Binding((HOST,)),)),))


@pytest.fixture
def runner():
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture
def sandbox_with_service(sandbox_for, monkeypatch):
    """The guest connects to `port` of the virtual address, or with None to the service's own port."""

    @asynccontextmanager
    async def serve(port, protocol, speaks="http/1.1", certified=HOST, **policy_fields):
        address = virtual_address(HOST)
        server_name = certified if protocol == "https" else ""
        async with sandbox_for(port, speaks, address=address, server_name=server_name) as sandbox:
            destination = (address, port or sandbox.server_port)
            monkeypatch.setattr("hullbox.gateway.proxy.tcp._original_destination", lambda _: destination)
            sandbox.service = ServiceTarget(
                "llm", IPv4Address("127.0.0.1"), sandbox.server_port, ServiceProtocol(protocol)
            )
            policy = NetworkPolicy(allow=(HOST,), **policy_fields)
            sandbox.grant = Grant("team", policy, credentials=(CREDENTIAL,), services=(sandbox.service,))
            await sandbox.listeners.update_grant(sandbox.grant)
            yield sandbox

    return serve


@pytest.mark.parametrize(
    ("port", "protocol", "speaks"),
    [
        (80, "http", "http/1.1"),
        (443, "http", "http/1.1"),
        (None, "http", "http/1.1"),
        (80, "https", "http/1.1"),
        (443, "https", "h2"),
    ],
)
async def test_a_service_gets_its_credential_and_its_echo_is_masked(sandbox_with_service, port, protocol, speaks):
    async with sandbox_with_service(port, protocol, speaks) as sandbox:
        authority = HOST if port else f"{HOST}:{sandbox.server_port}"
        response = await post(sandbox, b"prompt", authority, HOST)
        assert (response.content, response.headers["x-echo"]) == (b"prompt", "Bearer ************")
        (request,) = sandbox.server.requests
        assert request[b"authorization"] == b"Bearer canary-value"
        assert request.get(b"host", request.get(b":authority")) == authority.encode()
        await recorded(sandbox, kind="outcome", status=200, service="llm")
        (injection,) = await recorded(sandbox, action="inject")
        assert (injection["host"], injection["needs"], injection["service"]) == (HOST, HOST, "llm")
        assert "127.0.0.1" not in str(records_of(sandbox))


@pytest.mark.parametrize("protocol", ["http", "https"])
async def test_a_guest_that_half_closes_after_its_request_gets_the_reply(sandbox_with_service, protocol, caplog):
    async with sandbox_with_service(80, protocol) as sandbox:
        reader, writer = await asyncio.open_connection(*sandbox.tcp_address)
        with closing(writer):
            writer.write(f"POST / HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: 6\r\n\r\nprompt".encode())
            writer.write_eof()
            assert (await reader.read()).endswith(b"\r\nprompt\r\n0\r\n\r\n")
    assert "Traceback" not in caplog.text


async def test_a_service_with_tls_must_have_a_certificate_for_its_name(sandbox_with_service):
    async with sandbox_with_service(80, "https", certified="other.test") as sandbox:
        assert ((await post(sandbox, host=HOST)).status_code, sandbox.server.requests) == (502, [])


async def test_the_other_virtual_hosts_of_a_service_stay_closed(sandbox_with_service):
    async with sandbox_with_service(80, "http") as sandbox:
        hosts = ("localhost", "127.0.0.1", HOST, "admin.test")
        assert [(await post(sandbox, host=host)).status_code for host in hosts] == [403, 403, 200, 421]
        assert len(sandbox.server.requests) == 1


async def test_a_sandboxs_proxy_never_sees_a_services_traffic(sandbox_with_service):
    # The test's server does not speak SOCKS, so a connection that went through it would get a 502.
    async with sandbox_with_service(80, "http", proxy=EgressProxy(ADDRESS, 1080)) as sandbox:
        assert (await post(sandbox, host=HOST)).status_code == 200


@pytest.mark.parametrize("change", ["revoked", "moved"])
@pytest.mark.parametrize("protocol", ["tcp", "http"])
async def test_an_open_connection_is_reset_when_its_service_goes(sandbox_with_service, protocol, change):
    async with sandbox_with_service(None, protocol, "tcp" if protocol == "tcp" else "http/1.1") as sandbox:
        reader, writer = await asyncio.open_connection(*sandbox.tcp_address)
        with closing(writer):
            for _ in range(2):
                writer.write(f"GET / HTTP/1.1\r\nHost: {HOST}:{sandbox.server_port}\r\n\r\n".encode())
                assert b"canary" not in await reader.readuntil(b"\r\n\r\n" if protocol == "tcp" else b"0\r\n\r\n")
                await sandbox.listeners.update_grant(sandbox.grant)
            services = (replace(sandbox.service, address=IPv4Address("127.0.0.2")),) if change == "moved" else ()
            await sandbox.listeners.update_grant(replace(sandbox.grant, services=services))
            with pytest.raises(ConnectionResetError):
                await reader.read()
        assert (await recorded(sandbox, action="deny"))[0]["rule"] == ("update" if services else "service")


async def test_a_service_is_checked_again_each_time_that_it_is_dialled(sandbox_with_service, monkeypatch):
    async with sandbox_with_service(80, "http") as sandbox:
        sandbox.listeners.enforcer.services.operator.own_port = sandbox.server_port
        # The address becomes the host's between the moment of the connection and that of the dial.
        answers = iter([False, True])
        monkeypatch.setattr("hullbox.gateway.policy.enforcer.is_on_this_host", lambda address: next(answers))
        response = await post(sandbox, host=HOST)
        assert (response.status_code, response.json()["rule"], sandbox.server.requests) == (403, "host", [])
        assert [(record["action"], record["rule"]) for record in records_of(sandbox)] == [("deny", "host")]


async def test_no_name_under_the_services_domain_is_asked_of_the_upstream_resolver(sandbox_with_service, monkeypatch):
    async with sandbox_with_service(80, "http") as sandbox:
        enforcer = sandbox.listeners.enforcer
        monkeypatch.setattr(enforcer.services.dialer, "resolve", lambda *_, **__: pytest.fail("It was asked"))

        async def ask(name, kind="A"):
            query = dns.message.make_query(name, kind).to_wire()
            reply = dns.message.from_wire(await enforcer.resolver.answer(query, 512))
            return reply.rcode(), [str(record) for records in reply.answer for record in records]

        assert await ask("LLM.hullbox.internal.") == (dns.rcode.NOERROR, [str(virtual_address(HOST))])
        for kind in ("AAAA", "TXT"):
            assert await ask(HOST, kind) == (dns.rcode.NOERROR, [])
        for name, kind in (("db.hullbox.internal", "A"), (f"a.{HOST}", "A"), ("db.hullbox.internal", "TXT")):
            assert await ask(name, kind) == (dns.rcode.NXDOMAIN, [])
