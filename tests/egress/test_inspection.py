"""TLS termination, and the checks on each request."""

import hashlib
import os
import re
import socket
import ssl
from contextlib import suppress

import h2.errors
import pytest

from tests.harness.sealed.guest import Http2, begin, exchange, rest_of
from tests.harness.sealed.web import Reply
from tests.harness.sealed.world import BARE, SHARED, A, B

H2 = ("h2", "http/1.1")
WEBSOCKET = [
    "Connection: Upgrade",
    "Upgrade: websocket",
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==",
    "Sec-WebSocket-Version: 13",
]


def client_hello(context, name):
    incoming, outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
    tls = context.wrap_bio(incoming, outgoing, server_hostname=name)
    with pytest.raises(ssl.SSLWantReadError):
        tls.do_handshake()
    return tls, incoming, outgoing, outgoing.read()[5:]


def records(message, size):
    pieces = (message[start : start + size] for start in range(0, len(message), size))
    return [b"\x16\x03\x01" + len(piece).to_bytes(2) + piece for piece in pieces]


def with_extension(message, kind, content):
    """The hello with one more extension, before the others."""
    position = 4 + 2 + 32
    for length_bytes in (1, 2, 1):
        position += length_bytes + int.from_bytes(message[position : position + length_bytes])
    extensions = kind.to_bytes(2) + len(content).to_bytes(2) + content + message[position + 2 :]
    body = message[4:position] + len(extensions).to_bytes(2) + extensions
    return b"\1" + len(body).to_bytes(3) + body


def test_a_large_hello_in_many_pieces_works_and_one_with_two_names_does_not(guest, world):
    guest.allow("sa.test")
    guest.resolve("sa.test")
    tls, incoming, outgoing, hello = client_hello(
        guest.trust([f"padding-{n:0200}" for n in range(30)] + ["http/1.1"]), "sa.test"
    )
    assert len(hello) > 6000
    with guest.connect(SHARED, 443) as link:
        for record in records(hello, 333):
            link.sendall(record)
        while not tls.cipher() or not tls.version():
            incoming.write(link.recv(65536))
            with suppress(ssl.SSLWantReadError):
                tls.do_handshake()
            link.sendall(outgoing.read())
        assert tls.getpeercert()["subjectAltName"] == (("DNS", "sa.test"),)

    allowed, denied = (client_hello(guest.trust(), name)[3] for name in ("sa.test", "sb.test"))
    second_name = b"\0\x0a\0\0\7sb.test"
    after_a_key_share = with_extension(denied, 0x7777, bytes(3000))
    encrypted = with_extension(denied, 0xFE0D, b"\0 sa.test")
    assert guest.hears(SHARED, 443, b"".join(records(with_extension(allowed, 0, second_name), 16000))) == b""
    for hello in (after_a_key_share, encrypted):
        guest.hears(SHARED, 443, b"".join(records(hello, 16000)))
    assert guest.hears(SHARED, 443, b"".join(records(b"\1\xff\xff\xff" + bytes(70_000), 16000))) == b""
    assert [(record["host"], record["action"]) for record in guest.audit(kind="connection", limit=4)][1:3] == [
        ("sb.test", "deny")
    ] * 2
    assert (guest.https("sa.test").status, len(world.connections)) == (200, 1)


@pytest.mark.parametrize("allowed", [["sa.test"], ["sa.test", "sb.test"]])
def test_host_must_equal_sni_on_every_request(guest, world, allowed):
    guest.allow(*allowed)
    guest.resolve("sb.test")
    with guest.tls("sa.test") as tls:
        assert guest.is_terminated(tls)
        assert exchange(tls, "sa.test", "/one").status == 200
        refused = exchange(tls, "sb.test", "/two")
    assert (refused.status, b"names sb.test, on a connection to sa.test" in refused.body) == (421, True)
    with guest.connect(SHARED, 80) as link:
        link.sendall(
            b"".join(
                b"GET /%s HTTP/1.1\r\nHost: %s.test\r\n\r\n" % pair
                for pair in ((b"a", b"sa"), (b"b", b"sa"), (b"c", b"sb"))
            )
        )
        assert re.findall(rb"HTTP/1.1 (\d+)", rest_of(link)) == [b"200", b"200", b"421"]
    assert [(request.target, *request["host"]) for request in world.requests] == [
        ("/one", "sa.test"),
        ("/a", "sa.test"),
        ("/b", "sa.test"),
    ]


def test_passthrough_is_for_the_hosts_that_ask_for_it_and_carries_no_credential(server, guest, world):
    server.add_credential("key", "sa.test")
    guest.policy(allow=["sa.test", "a.test"], tls_passthrough=["sa.test", "sb.test"])
    with guest.tls("sa.test") as passed, guest.tls("a.test") as inspected:
        assert (guest.is_terminated(passed), guest.is_terminated(inspected)) == (False, True)
        assert exchange(passed, "sa.test").status == 200
    assert (guest.https("sa.test", address=B).status, guest.https("sb.test", address=SHARED).status) == (403, 403)
    assert ([request["authorization"] for request in world.requests], B in world.reached()) == ([[]], False)


def test_each_http2_stream_is_checked_and_fails_alone(guest, world):
    guest.allow("sa.test", "sb.test", "h1.test")
    world.pages["/large"] = large = os.urandom(3_000_000)
    with guest.tls("sa.test", protocols=H2) as tls:
        assert tls.getpeercert()["subjectAltName"] == (("DNS", "sa.test"),)
        client = Http2(tls)
        other, two_hosts, broken, upper, honest = client.finish(
            client.start("sb.test"),
            client.start("sa.test", "/", ("host", "sb.test")),
            client.start("sa.test", "/", ("x", "a\r\nhost: sb.test")),
            client.start("sa.test", "/ HTTP/1.1\r\nHost: sb.test"),
            client.start("sa.test", "/large"),
        )
    assert (other[":status"], honest[":status"], honest["body"] == large) == ("421", "200", True)
    assert [stream["reset"] for stream in (two_hosts, broken, upper)] == [h2.errors.ErrorCodes.PROTOCOL_ERROR] * 3
    assert [(request.version, request.target) for request in world.requests] == [("2", "/large")]
    with guest.tls("h1.test", protocols=H2) as tls:
        assert (tls.selected_alpn_protocol(), exchange(tls, "h1.test").status) == ("http/1.1", 200)
    with guest.tls("b.test", B, protocols=["h2"]) as tls:
        client = Http2(tls)
        assert "refused b.test" in client.finish(client.start("b.test"))[0]["x-hullbox-refusal"]
        rest_of(tls)  # It ends, or a pooled channel would be refused for good.


@pytest.mark.parametrize(
    "request_",
    [
        b"GET /\0 HTTP/1.1\r\nHost: sa.test\r\n\r\n",
        b"GET / HTTP/1.1 \r\nHost: sa.test\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: sa.test\r\nHost: sb.test\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost : sb.test\r\nHost: sa.test\r\n\r\n",
        b"GET https://sb.test/ HTTP/1.1\r\nHost: sa.test\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: sa.test:8443\r\n\r\n",
        b"POST / HTTP/1.1\r\nHost: sa.test\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        b"POST / HTTP/1.1\r\nHost: sa.test\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        b"POST / HTTP/1.1\r\nHost: sa.test\r\nTransfer-Encoding: xchunked\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: sa.test\r\nX: " + b"x" * 300_000 + b"\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"CONNECT sb.test:443 HTTP/1.1\r\nHost: sa.test\r\n\r\n",
        b"TRACE / HTTP/1.1\r\nHost: sa.test\r\n\r\n",
    ],
    ids=lambda request: request[:70].decode(),
)
def test_a_request_that_is_not_plain_is_refused_and_opens_no_tunnel(guest, world, request_):
    guest.allow("sa.test")
    with guest.tls("sa.test") as tls:
        tls.sendall(request_ + b"GET /smuggled HTTP/1.1\r\nHost: sb.test\r\n\r\n")
        assert re.match(rb"HTTP/1.1 (4..|501) Hullbox", tls.recv(65536))
    assert (guest.https("sa.test", "/honest").status, len(world.connections)) == (200, 1)
    assert [request.target for request in world.requests] == ["/honest"]


def test_the_only_upgrade_is_a_websocket_that_the_server_accepted(guest, world):
    guest.allow("sa.test")
    with guest.tls("sa.test") as tls:
        assert exchange(tls, "sa.test", "/missing", headers=WEBSOCKET).status == 404
        assert (
            exchange(
                tls, "sa.test", "/h2c", headers=["Connection: Upgrade", "Upgrade: h2c", "HTTP2-Settings: AA"]
            ).status
            == 200
        )
        assert exchange(tls, "sb.test").status == 421
    assert [request["upgrade"] for request in world.requests] == [["websocket"], []]
    with guest.tls("sa.test") as tls:
        assert exchange(tls, "sa.test", "/switch").status == 502
        assert rest_of(tls) == b""
    with guest.tls("sa.test") as tls:
        assert begin(tls, "sa.test", "/switch", headers=WEBSOCKET).status == 101
        tls.sendall(b"\x81\x82\0\0\0\0hi")
        assert tls.recv(100) == b"\x81\2hi"


def test_a_server_that_hangs_up_is_a_502_at_first_and_a_closed_connection_once_it_is_reused(guest, world):
    def hang_up(_):
        raise ConnectionResetError

    world.pages["/hang-up"] = hang_up
    guest.allow("a.test")
    assert guest.https("a.test", "/hang-up").status == 502
    with guest.tls("a.test") as tls:
        assert exchange(tls, "a.test").status == 200
        with pytest.raises(ConnectionError):
            exchange(tls, "a.test", "/hang-up")


@pytest.mark.parametrize("is_sized", [True, False])
def test_a_reply_arrives_whole_though_its_server_closes_while_the_guest_is_behind(guest, world, is_sized):
    large = os.urandom(12_000_000)
    world.pages["/large"] = lambda _: Reply(headers={"connection": "close"}, body=large if is_sized else [large])
    guest.allow("a.test")
    assert guest.sh("curl -fsS --http1.1 https://a.test/large | wc -c") == str(len(large))


def test_a_server_may_answer_before_the_body_and_give_up_on_an_idle_connection(guest, world):
    with world.outside.entered():
        listener = socket.create_server((BARE, 80))
    world.names["odd.test"] = BARE
    guest.allow("odd.test")
    with listener, guest.connect(guest.resolve("odd.test"), 80) as link:
        link.sendall(b"POST / HTTP/1.1\r\nHost: odd.test\r\nContent-Length: 4\r\n\r\n")
        with listener.accept()[0] as first:
            first.recv(1000)
            first.sendall(b"HTTP/1.1 204 \r\n\r\n")
            assert link.recv(1000).startswith(b"HTTP/1.1 204")
            link.sendall(b"body")
            assert first.recv(1000) == b"body"
            first.sendall(b"HTTP/1.1 408 \r\n\r\n")
        guest.audit()  # The gateway has been round its loop since.
        link.sendall(b"GET /next HTTP/1.1\r\nHost: odd.test\r\n\r\n")
        with listener.accept()[0] as second:
            assert second.recv(1000).startswith(b"GET /next")
            link.close()
            assert second.recv(1000) == b""


def test_unread_http2_streams_hold_up_no_other(guest, world):
    world.pages["/large"] = bytes(1_000_000)
    guest.allow("a.test")
    with guest.tls("a.test", protocols=H2) as tls:
        client = Http2(tls)
        client.h2.increment_flow_control_window(2**30)
        client.h2.acknowledge_received_data = lambda *_: None
        for _ in range(8):
            client.start("a.test", "/large")
        tls.sendall(client.h2.data_to_send())
        for _ in range(5):
            assert client.finish(client.start("a.test"))[0]["body"] == b"ok"


def test_paths_arrive_as_they_were_sent_and_overrides_do_not_arrive(server, guest, world):
    value = server.add_credential("key", "a.test", paths=["/ok", "/@scope%2fpkg"], methods=["get"])["value"]
    guest.allow("a.test")
    for target in ("/ok/../admin", "/ok/%2e%2E/admin", "/ok/..%2fadmin", "/ok/..;/admin", "/ok\\..\\admin"):
        assert guest.https("a.test", target).status == 400, target
    overrides = [
        f"{name}: b.test"
        for name in ("X-Forwarded-Host", "X_Forwarded_Host", "Forwarded", "X-HTTP-Method-Override", "X-Original-URL")
    ]
    assert guest.https("a.test", "/@scope%2fpkg?a=%2F", headers=[*overrides, "X-Kept: 1"]).status == 200
    (request,) = world.requests
    assert (request.target, request["authorization"]) == ("/@scope%2fpkg?a=%2F", [f"Bearer {value}"])
    assert {name.lower() for name, _ in request.headers} == {"host", "x-kept", "authorization", "accept-encoding"}


@pytest.mark.parametrize("protocols", [["http/1.1"], H2])
def test_a_server_with_a_bad_certificate_is_sent_nothing(guest, world, protocols):
    guest.allow("*.test")
    for name, cause in (("wrong-name", "mismatch"), ("expired", "expired"), ("self-signed", "issuer")):
        with guest.tls(f"{name}.test", protocols=protocols) as tls:
            refused = exchange(tls, f"{name}.test")
        assert (refused.status, cause in refused.reason) == (502, True), refused.reason
    assert (guest.https("a.test").status, len(world.requests)) == (200, 1)


def test_the_authoritys_key_is_not_in_the_guest(server, guest):
    found = guest.sh("cat $NODE_EXTRA_CA_CERTS; grep -c PRIVATE $SSL_CERT_FILE || true")
    assert (found.count("BEGIN"), found.endswith("\n0")) == (1, True)
    assert (server.layout.tls / "egress-authority-v1.pem").stat().st_mode & 0o077 == 0


def test_a_redirect_is_the_guests_to_follow(server, guest, world):
    value = server.add_credential("key", "a.test")["value"]
    world.pages |= {
        f"/to-{name}": lambda _, name=name: Reply(302, {"location": f"https://{name}.test/"}) for name in "be"
    }
    guest.allow("a.test", "e.test")
    assert (guest.https("a.test", "/to-b").status, len(world.requests)) == (302, 1)
    followed = guest.sh(
        "for to in b e; do curl -sL --resolve b.test:443:"
        + B
        + " -o /dev/null -w '%{http_code} ' https://a.test/to-$to; done"
    )
    assert (followed, B in world.reached()) == ("403 200", False)
    assert [(request.address == A, request["authorization"]) for request in world.requests[-2:]] == [
        (True, [f"Bearer {value}"]),
        (False, []),
    ]


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_curl_uploads_downloads_and_asks_for_heads(guest, world, version):
    guest.allow("a.test")
    world.pages["/large"] = large = os.urandom(3_000_000)
    script = f"""
        set -e; get() {{ curl -fsS {version} "$@"; }}
        get -o large -w '%{{http_version}}\\n' https://a.test/large; md5sum <large
        get -I https://a.test/missing -o /dev/null || echo missing
        get -H 'Expect: 100-continue' --data-binary @large https://a.test/sized
        get -T - https://a.test/chunked <large
    """
    assert guest.sh(script).split() == [version[6:], hashlib.md5(large).hexdigest(), "-", "missing", "okok"]
    assert [request.body == large for request in world.requests[2:]] == [True, True]
