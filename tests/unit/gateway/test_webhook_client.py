"""A webhook reaches only what the operator allows, and its receiver cannot hold or fill the server.

Special addresses are checked on the policy alone. Every packet here goes to a server on loopback that the test starts.
"""

import asyncio
import itertools
import json
import socketserver
import ssl
import threading
from datetime import timedelta
from ipaddress import IPv4Address
from unittest import mock

import dns.message
import dns.rcode
import dns.rrset
import pytest

from hullbox.config.settings import Settings
from hullbox.domain.errors import InvalidError
from hullbox.domain.events.url import parse_webhook_url
from hullbox.domain.events.webhook import Failure
from hullbox.gateway.webhooks.client import MAX_KEPT_BYTES, WebhookClient
from hullbox.gateway.webhooks.policy import WebhookPolicy
from hullbox.host import certificates
from hullbox.server.webhooks import E2bWebhookSender
from tests.harness.receiver import OK, receiving

OWN_PORT = 4855
PUBLIC = "11.0.0.2"


def why_refused(address, *, deny=(), allow=(), host="hook.test", port=443, is_on_host=False):
    return WebhookPolicy(deny, allow, OWN_PORT).why_refused(host, IPv4Address(address), port, is_on_host=is_on_host)


def test_only_public_addresses_are_reached_by_default():
    special = (
        "0.0.0.0 127.0.0.1 10.1.2.3 172.16.0.1 192.168.1.1 100.100.100.200 169.254.169.254 168.63.129.16 224.0.0.1"
    )
    assert [address for address in special.split() if why_refused(address) is None] == []
    assert why_refused(PUBLIC) is None
    assert "the host's own" in why_refused(PUBLIC, is_on_host=True)


def test_the_operator_opens_addresses_and_ports_but_never_the_servers_own():
    assert why_refused("10.1.2.3", allow=["10.1.0.0/16:443"]) is None
    assert "webhook_allow_private" in why_refused("10.1.2.3", allow=["10.1.0.0/16:443"], port=5432)
    assert "webhook_allow_private" in why_refused("10.2.2.3", allow=["10.1.0.0/16:443"])
    assert why_refused("127.0.0.1", allow=["0.0.0.0/0"], is_on_host=True) is None
    assert "server itself" in why_refused("127.0.0.1", allow=["0.0.0.0/0"], port=OWN_PORT, is_on_host=True)


def test_the_operators_deny_list_applies_to_every_address_that_is_not_opened():
    assert "operator has denied" in why_refused(PUBLIC, deny=["11.0.0.0/8"])
    assert "operator has denied" in why_refused(PUBLIC, deny=["*.test"])
    assert why_refused(PUBLIC, deny=["*.test:80", "other.test"]) is None
    assert why_refused("10.1.2.3", deny=["0.0.0.0/0", "*"], allow=["10.1.2.3"]) is None


class NameServer(socketserver.UDPServer):
    """Answers lookups from `addresses`, which maps a name to a list."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), None)
        self.addresses = {}
        self.asked = []

    def finish_request(self, request, client_address):
        wire, listener = request
        query = dns.message.from_wire(wire)
        reply = dns.message.make_response(query)
        name = query.question[0].name.to_text(omit_final_dot=True)
        self.asked.append(name)
        if name in self.addresses:
            reply.answer.append(dns.rrset.from_text_list(f"{name}.", 3600, "IN", "A", self.addresses[name]))
        else:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        listener.sendto(reply.to_wire(want_shuffle=False), client_address)


@pytest.fixture
def names():
    with NameServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def settings(names):
    """Return a function that makes settings which open only 127.0.0.1, and whose only DNS server is the test's."""

    def make(**changes):
        resolver = f"127.0.0.1:{names.server_address[1]}"
        values = {"webhook_allow_private": "127.0.0.1", "egress_deny": (), "egress_resolvers": resolver}
        return Settings(**values | changes)

    # Loading the system's certificate authorities would take most of these tests' time.
    with mock.patch.object(ssl.SSLContext, "load_default_certs"):
        yield make


@pytest.fixture
def receiver():
    with receiving() as server:
        yield server


def post(client, url):
    return asyncio.run(client.post(parse_webhook_url(url), {"x-test": "1"}, b"{}"))


def test_a_request_arrives_whole_and_its_reply_is_kept(settings, receiver):
    receiver.reply = lambda request: [b"HTTP/1.1 100 Continue\r\n\r\n", OK]
    outcome = post(WebhookClient(settings(), OWN_PORT), f"http://LOCALHOST:{receiver.port}/é?a=b#c")
    (request,) = receiver.requests
    assert (request.path, request.body) == ("/%C3%A9?a=b", b"{}")
    assert (request.headers["Host"], request.headers["x-test"]) == (f"localhost:{receiver.port}", "1")
    assert (outcome.failure, outcome.status, outcome.body) == (None, 200, "thanks")
    assert outcome.headers == {"content-length": "6"}


def test_a_name_is_checked_at_every_attempt_and_a_redirect_is_not_followed(settings, names, receiver):
    client = WebhookClient(settings(), OWN_PORT)
    url = f"http://hook.test:{receiver.port}"
    with receiving("127.0.0.2", receiver.port) as closed:
        receiver.reply = lambda request: [f"HTTP/1.1 307 Moved\r\nLocation: {closed.url}\r\n\r\n".encode()]
        names.addresses["hook.test"] = ["127.0.0.1"]
        redirected = post(client, url)
        assert (redirected.failure, redirected.status) == (Failure.STATUS, 307)
        assert names.asked == ["hook.test"]  # The connection made no second lookup.

        for addresses in (["127.0.0.2"], ["127.0.0.1", "127.0.0.2"]):
            names.addresses["hook.test"] = addresses
            assert post(client, url).failure == Failure.REFUSED
        assert post(client, closed.url).failure == Failure.REFUSED
        assert (len(receiver.requests), closed.requests) == (1, [])
    assert post(client, f"http://unknown.test:{receiver.port}").failure == Failure.LOOKUP


def test_a_reply_is_bounded_in_size_and_in_time(settings, receiver):
    def outcome_of(chunks, timeout_seconds=60):
        receiver.reply = lambda request: chunks
        return post(WebhookClient(settings(), OWN_PORT, timeout_seconds), receiver.url)

    def endless(start, repeated):
        return itertools.chain([start], itertools.repeat(repeated))

    def silence():
        receiver.closed.wait()
        yield b""

    long_body = outcome_of(endless(b"HTTP/1.1 200 OK\r\nA: " + b"a" * 9000 + b"\r\n\r\n", b"\0" * 1000))
    assert (long_body.failure, long_body.headers) == (None, {})
    assert MAX_KEPT_BYTES // 2 < len(json.dumps(long_body.body)) - len('""') <= MAX_KEPT_BYTES
    for chunks in (
        endless(b"HTTP/1.1 200 OK\r\n", b"A: a\r\n" * 100),
        endless(b"", b"HTTP/1.1 103 Hints\r\nA: " + b"a" * 1000 + b"\r\n\r\n"),
        [b"SSH-2.0\r\n\r\n"],
        [],
    ):
        assert outcome_of(chunks).failure == Failure.CONNECTION
    cut_short = outcome_of([OK[:-2]])
    assert (cut_short.failure, cut_short.body) == (None, "than")
    assert outcome_of(silence(), timeout_seconds=0.02).failure == Failure.TIMEOUT


def test_a_receiver_needs_a_valid_certificate_for_its_name(settings, names, tmp_path):
    authority = certificates.new_authority(None)
    roots = tmp_path / "roots.pem"
    roots.write_text(certificates.certificate_of(authority))
    context = certificates.server_context(certificates.issue_for(authority, ["hook.test"], timedelta(days=2)))
    names.addresses = {"hook.test": ["127.0.0.1"], "other.test": ["127.0.0.1"]}
    trusting = WebhookClient(settings(egress_extra_roots_path=roots), OWN_PORT)
    without_roots = WebhookClient(settings(egress_extra_roots_path=tmp_path / "missing.pem"), OWN_PORT)
    with receiving(tls_context=context) as receiver:
        assert "certificate is not valid" in post(trusting, f"https://other.test:{receiver.port}").message
        assert "certificate is not valid" in post(without_roots, f"https://hook.test:{receiver.port}").message
        assert receiver.requests == []
        assert post(trusting, f"https://hook.test:{receiver.port}").status == 200


def test_an_opened_address_is_reached_without_the_operators_proxy(settings, receiver):
    with receiving() as proxy:
        assert post(WebhookClient(settings(egress_proxy=proxy.url), OWN_PORT), receiver.url).status == 200


def test_a_url_is_refused_at_once_if_that_takes_no_lookup(settings, names):
    sender = E2bWebhookSender(settings(webhook_allow_private=()), OWN_PORT)
    for url in ("http://127.0.0.1:8000", "http://localhost:8000", "https://a.localhost"):
        with pytest.raises(InvalidError, match=r"^url: Webhooks may not reach .*webhook_allow_private"):
            asyncio.run(sender.check(parse_webhook_url(url)))
    asyncio.run(sender.check(parse_webhook_url("https://hook.test")))
    assert names.asked == []
