"""Ports are listed with the right URLs, and a link's ticket and cookie admit a browser to one private port only."""

import socket
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from starlette.responses import JSONResponse

from hullbox.agent_client.client import Agent
from hullbox.agent_client.connection import Dialer
from hullbox.config.address import Address
from hullbox.config.endpoint import Endpoint
from hullbox.domain.access.port_passes import PassKind, PortSigner
from hullbox.domain.sandboxes.lifecycle import OnTimeout
from hullbox.e2b import ports
from hullbox.guest import protocol
from tests.harness.local_agent import LocalAgent


@pytest.fixture
def private(admin, runner, monkeypatch):
    """This is a sandbox with private ports. They answer with the cookies that the guest would get."""

    async def forward(self, ingress, target, scope, receive, send):
        headers = ports._headers_for_guest(scope, ingress, target.port)
        await JSONResponse([value.decode() for name, value in headers if name == b"cookie"])(scope, receive, send)

    monkeypatch.setattr(ports.Ports, "_forward", forward)
    return runner.run(admin.expect(201, "POST /v1/sandboxes", json={"private_ports": True}))


def origin_of(sandbox, port=80, scheme="https"):
    return f"{scheme}://{port}-{sandbox['id']}.hullbox.test"


def signed(sandbox, kind, age_seconds=0):
    signer = PortSigner(sandbox["id"], 80, sandbox["ports_token"])
    return signer.issue(kind, datetime.now(UTC) - timedelta(seconds=age_seconds))[0]


@pytest.mark.parametrize("version", [protocol.VERSION, 3])
async def test_the_listening_ports_are_listed(admin, installation, clock, monkeypatch, version):
    sandbox = await installation.create()
    monkeypatch.setattr(installation.engine.guests, "agent", lambda *_, **__: Agent(Dialer(LocalAgent(version).socket)))
    with socket.create_server(("127.0.0.2", 0)) as first, clock.standing_still():
        port = first.getsockname()[1]
        with socket.create_server(("127.0.0.1", port)), socket.create_connection(("127.0.0.1", port)) as client:
            listed = (await admin.expect(200, f"GET /v1/sandboxes/{sandbox.id}/ports"))["ports"]
            by_number = {entry["port"]: entry for entry in listed}
            assert client.getsockname()[1] not in by_number
    assert list(by_number) == sorted(entry["port"] for entry in listed)
    assert by_number[port]["addresses"] == ["127.0.0.1", "127.0.0.2"]
    assert by_number[port]["process"] == (Path("/proc/self/comm").read_text().strip() if version > 3 else None)


async def test_listing_ports_wakes_no_sandbox(admin, installation):
    sandbox = await installation.create(wake_on_traffic=True, on_timeout=OnTimeout.SUSPEND)
    await installation.suspend(sandbox)
    assert (await installation.get(sandbox)).wakes_on_use
    await admin.expect(409, f"GET /v1/sandboxes/{sandbox.id}/ports")
    assert await installation.state(sandbox) == "suspended"


@pytest.mark.parametrize(
    ("listen", "public_url", "scheme", "expected"),
    [
        (4855, None, "http", "http://80-{}.hullbox.localhost:4855"),
        (4855, None, "https", "https://80-{}.hullbox.localhost:4855"),
        (443, None, "http", "http://80-{}.hullbox.localhost:443"),
        (4855, "https://boxes.example.com", "http", "https://80-{}.boxes.example.com"),
        (4855, "http://boxes.example.com", "https", "http://80-{}.boxes.example.com"),
        (4855, "http://localhost:9000", "http", "http://80-{}.hullbox.localhost:9000"),
    ],
)
async def test_a_public_ports_link_is_its_url(admin, request, monkeypatch, listen, public_url, scheme, expected):
    state = request.getfixturevalue("_native_app").state._state
    monkeypatch.setitem(state, "domain", Endpoint.of(Address("localhost", listen), public_url).domain)
    monkeypatch.setitem(state, "public_url", public_url)
    sandbox = await admin.expect(201, "POST /v1/sandboxes", json={"name": "web"})
    link = await admin.expect(200, f"POST {scheme}://hullbox.test/v1/sandboxes/web/ports/80/link")
    assert link == {"url": expected.format(sandbox["id"]), "expires_at": None}


@pytest.mark.parametrize("port", [0, 65536, "x", protocol.PORT])
async def test_what_is_no_port_has_no_link(admin, private, port):
    await admin.expect(400, f"POST /v1/sandboxes/{private['id']}/ports/{port}/link")


async def test_a_link_sets_a_cookie_that_the_guest_never_gets(admin, private):
    link = await admin.expect(200, f"POST https://hullbox.test/v1/sandboxes/{private['id']}/ports/80/link")
    assert 0 < (datetime.fromisoformat(link["expires_at"]) - datetime.now(UTC)).total_seconds() <= 60
    reply = await admin.http.get(link["url"])
    cookie, *attributes = reply.headers["set-cookie"].split("; ")
    assert (reply.status_code, reply.headers["location"]) == (303, "/")
    assert sorted(attributes) == ["HttpOnly", "Max-Age=28800", "Path=/", "SameSite=lax", "Secure"]
    assert private["ports_token"] not in link["url"] + cookie
    assert (await admin.http.get(origin_of(private))).json() == []
    with_others = {"cookie": f"hullbox_port=planted; a=1; {cookie}; b=hullbox_port"}
    for headers in (with_others, with_others | {ports.TOKEN_HEADER: private["ports_token"]}):
        assert (await admin.http.get(origin_of(private), headers=headers)).json() == ["a=1; b=hullbox_port"]


async def test_a_ticket_and_a_cookie_work_only_for_their_port_their_purpose_and_their_time(admin, private):
    other = await admin.expect(201, "POST /v1/sandboxes", json={"private_ports": True})

    async def admits(kind, value, origin=None, **headers):
        origin = origin or origin_of(private)
        if kind == PassKind.TICKET:
            reply = await admin.http.get(f"{origin}/.hullbox/open", params={"ticket": value}, headers=headers)
        else:
            reply = await admin.http.get(origin, headers={"cookie": f"hullbox_port={value}".encode(), **headers})
        admin.http.cookies.clear()
        assert reply.status_code in (200, 303, 403)
        return reply.status_code != 403

    routing = {"E2b-Sandbox-Id": private["id"], "E2b-Sandbox-Port": "80"}
    for kind, other_kind, lifetime in (PassKind.TICKET, PassKind.COOKIE, 60), (PassKind.COOKIE, PassKind.TICKET, 28800):
        value = signed(private, kind)
        assert await admits(kind, value)
        assert not await admits(kind, value, origin_of(private, 81))
        assert not await admits(kind, value, origin_of(other))
        assert not await admits(kind, value, "https://hullbox.test", **routing)
        prolonged = value.replace("v1.", "v1.9")
        for bad in (signed(private, other_kind), signed(private, kind, lifetime), prolonged, value[:-1], "", "é"):
            assert not await admits(kind, bad), bad


@pytest.mark.parametrize(
    ("scheme", "headers", "status"),
    [
        ("https", {"sec-fetch-site": "same-origin"}, 200),
        ("https", {"sec-fetch-site": "same-origin", "origin": "null"}, 200),
        ("https", {"sec-fetch-site": "none"}, 200),
        ("https", {"origin": "OWN"}, 200),
        ("https", {}, 200),
        ("https", {"sec-fetch-site": "same-site", "sec-fetch-mode": "navigate"}, 403),
        ("https", {"sec-fetch-site": "cross-site", "referer": "OWN/"}, 403),
        ("https", {"origin": "https://80-other.hullbox.test"}, 403),
        ("https", {"origin": "null"}, 403),
        ("https", {"sec-fetch-site": "same-origin", "service-worker": "script"}, 403),
        ("http", {"referer": "OWN/page"}, 200),
        ("http", {"referer": "OWN.evil.test/"}, 403),
        ("http", {}, 403),
        ("http", {"x-forwarded-proto": "https"}, 200),
    ],
)
async def test_the_cookie_counts_only_if_no_other_origin_made_the_request(admin, private, scheme, headers, status):
    origin = origin_of(private, scheme=scheme)
    headers = {name: value.replace("OWN", origin) for name, value in headers.items()}
    reply = await admin.http.get(
        origin, headers=headers | {"cookie": f"hullbox_port={signed(private, PassKind.COOKIE)}"}
    )
    assert reply.status_code == status
