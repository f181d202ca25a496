"""A sandbox's own SOCKS5 proxy carries what the policy allows, and nothing goes past it."""

import subprocess

import pytest

from hullbox.host import certificates
from tests.harness import conformance, identity
from tests.harness.sealed import socks
from tests.harness.sealed.guest import rest_of
from tests.harness.sealed.world import BANNED, BANNER_PORT, BARE, DNS, HOST, OTHER_DNS, PRIVATE, A, B

READY = b"220 ready\n"
RULES = {"allowOut": ["a.test", f"{A}:{BANNER_PORT}"], "denyOut": ["0.0.0.0/0"]}
PROXY = {"address": f"{socks.NAME}:{socks.PORT}", "username": socks.USER, "password": socks.PASSWORD}
NEWEST_SDK_PROGRAM = """
import sys
from e2b import ALL_TRAFFIC, Sandbox, Secret

address, username, password, ca_cert, audience = sys.argv[1:]
secret = Secret.create("key", "canary", randomized_placeholder=True)

def transform(context):
    return {"headers": {"Authorization": f"Bearer {context.iam.tokens['main']}", "X-Key": Secret.fill(secret)}}

network = {
    "allow_out": ["a.test"],
    "deny_out": [ALL_TRAFFIC],
    "rules": {"a.test": [{"transform": transform}]},
    "egress_proxy": {"address": address, "username": username, "password": password, "tls": {"ca_cert": ca_cert}},
}
iam = {"tokens": {"main": Secret.iam_token(audience=audience, token_type="JWT-SVID")}}
with Sandbox.create(network=network, iam=iam) as sandbox:
    assert sandbox.commands.run("curl -sS https://a.test").stdout == "ok"
    assert sandbox.get_info().network["egress_proxy"] == {"address": address, "username": username, "tls": {}}
    print(sandbox.sandbox_id)
"""


@pytest.fixture
def proxy(world, tmp_path):
    with socks.running(world, tmp_path) as running:
        yield running


@pytest.fixture(scope="module")
def newest_python():
    """This is set up before the test enters the sealed network, where nothing could be installed."""
    return conformance.python_of("python-latest")


def update(guest, **network):
    reply = guest.server.request("PUT", f"/sandboxes/{guest.id}/network", json=RULES | network)
    return reply.status_code, reply.text


@pytest.fixture
def guest(guest):
    yield guest
    update(guest)  # The native API, with which the next test begins, would keep the proxy.


@pytest.mark.parametrize("has_tls", [False, True])
def test_a_proxy_is_given_only_the_addresses_that_the_policy_allowed(server, guest, world, proxy, has_tls):
    with_tls = {"address": f"{BARE}:{socks.TLS_PORT}", "tls": {"enabled": True, "serverName": socks.NAME}}
    assert update(guest, egressProxy=PROXY | (with_tls if has_tls else {})) == (204, "")
    credential = server.add_credential("key", "a.test")
    assert guest.sh("curl -sS -w '%{http_version}' https://a.test") == "ok2"
    assert world.requests[0]["authorization"] == [f"Bearer {credential['value']}"]
    assert (guest.http("a.test").status, guest.hears(A, BANNER_PORT)) == (200, READY)

    assert (guest.https("b.test", address=B).status, guest.https("a.test", address=B).status) == (403, 403)
    assert (guest.hears(B, BANNER_PORT), guest.hears(BARE, socks.PORT, b"\5\1\2")) == (b"", b"")
    assert proxy.destinations() == [f"{A}:443", f"{A}:80", f"{A}:{BANNER_PORT}"]
    assert world.connections == [(A, 443), (A, 80), (A, BANNER_PORT)]


def test_a_proxy_that_fails_never_leads_to_a_direct_connection(server, guest, world, proxy):
    stranger = certificates.certificate_of(certificates.new_authority(None))
    untrusted = {"address": f"{socks.NAME}:{socks.TLS_PORT}", "tls": {"enabled": True, "caCert": stranger}}
    for changes, cause in [
        ({"password": "wrong"}, b"refused the user name or the password"),
        (untrusted, b"its certificate is not valid"),
        ({"address": f"{B}:{BANNER_PORT}"}, b"does not speak SOCKS5"),
    ]:
        assert update(guest, egressProxy=PROXY | changes) == (204, "")
        reply = guest.https("a.test")
        assert (reply.status, cause in reply.body, guest.hears(A, BANNER_PORT)) == (502, True, b""), reply.body
    update(guest, egressProxy=PROXY)
    assert (guest.https("a.test").status, proxy.destinations()) == (200, [f"{A}:443"])
    proxy.stop()
    assert (guest.https("a.test").status, guest.hears(A, BANNER_PORT)) == (502, b"")
    assert [place for place in world.connections if place[0] == A] == [(A, 443)]
    assert guest.audit()[-1]["rule"] == "egress-proxy"

    replies = [server.request("GET", path).text for path in (f"/sandboxes/{guest.id}", "/v1/audit?limit=1000")]
    folders = (server.layout.state, server.layout.gateway_state)
    stored = b"".join(path.read_bytes() for folder in folders for path in folder.iterdir()).decode("latin-1")
    assert [socks.PASSWORD in text for text in (*replies, server.log, stored)] == [False] * 4
    assert PROXY["address"] in stored


def test_a_proxy_is_itself_checked_when_it_is_set_and_at_each_connection(server, guest, world, proxy):
    assert update(guest, egressProxy=PROXY) == (204, "")
    for address, cause in [
        (f"{PRIVATE}:80", "a private address"),
        ("private.test:80", "a private address"),
        ("host.test:80", "the host's own address"),
        (f"{HOST}:{server.port}", "the Hullbox server itself"),
        (f"{BANNED}:80", "operator has denied it"),
        ("unknown.test:80", "does not resolve"),
    ]:
        status, text = update(guest, egressProxy={"address": address})
        assert (status, "network.egressProxy.address" in text, cause in text) == (400, True, True), text
    assert (guest.hears(A, BANNER_PORT), proxy.destinations()) == (READY, [f"{A}:{BANNER_PORT}"])

    assert update(guest, egressProxy={"address": f"{socks.NAME}:{BANNER_PORT}"}) == (204, "")
    world.names[socks.NAME] = PRIVATE
    assert b"a private address" in guest.https("a.test").body
    assert world.connections == [(A, BANNER_PORT)]


def test_setting_a_proxy_closes_the_connections_that_go_past_it(guest, proxy):
    update(guest)
    with guest.connect(A, BANNER_PORT) as direct:
        assert direct.recv(100) == READY
        update(guest, egressProxy=PROXY)
        assert rest_of(direct) == b""
    with guest.connect(A, BANNER_PORT) as proxied:
        assert proxied.recv(100) == READY
        update(guest, egressProxy=PROXY, allowOut=[A])
        proxied.sendall(b"still open")
        assert proxied.recv(100) == b"still open"
    update(guest)
    assert (guest.hears(A, BANNER_PORT), len(proxy.destinations())) == (READY, 1)


def test_dns_servers_open_no_path(guest, world):
    assert update(guest, dnsServers=[OTHER_DNS, B]) == (204, "")
    assert guest.ask("a.test", server=OTHER_DNS).answer[0][0].address == A
    assert guest.ask("b.test", server=OTHER_DNS).answer == []
    assert (guest.hears(B, BANNER_PORT), guest.hears(B, 853), guest.datagram(B, 443, b"x")) == (b"", b"", b"")
    assert ({resolver for resolver, _ in world.queries}, world.asked()) == ({DNS}, ["a.test"])
    assert (world.connections, world.datagrams) == ([], [])


def test_the_newest_sdk_sends_a_token_and_a_randomized_secret_through_a_proxy(newest_python, server, world, proxy):
    address = f"{socks.NAME}:{socks.TLS_PORT}"
    arguments = [address, socks.USER, socks.PASSWORD, world.roots.read_text(), identity.AUDIENCE]
    done = subprocess.run(
        [newest_python, "-c", NEWEST_SDK_PROGRAM, *arguments], env=server.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert (proxy.destinations(), world.requests[0]["x-key"]) == ([f"{A}:443"], ["canary"])
    assert identity.verified(server, identity.last_token(world))["sandbox_id"] == done.stdout.strip()
