"""The resolver answers under the policy, and lets nothing but allowed names reach the upstream server."""

import asyncio
from contextlib import closing
from ipaddress import IPv4Address
from types import SimpleNamespace

import dns.edns
import dns.exception
import dns.flags
import dns.message
import dns.resolver
import dns.rrset
import pytest
from dns.rcode import FORMERR, NOERROR, NXDOMAIN, SERVFAIL
from hypothesis import given, settings
from hypothesis import strategies as st

from hullbox.domain.network.egress import Grant, NetworkPolicy
from hullbox.gateway.audit import Auditor
from hullbox.gateway.dns.cache import DnsCache
from hullbox.gateway.dns.resolver import MAX_WILDCARD_NAMES, Resolver
from hullbox.gateway.policy.rules import CompiledPolicy, OperatorRules
from hullbox.gateway.state import GatewayState

ADDRESS = "192.0.2.7"
OPERATOR = OperatorRules(deny=["*.denied.test"], allow_private=[ADDRESS])


class ResolverUnderTest:
    """Sends queries to a real resolver, and also plays the upstream server that it asks."""

    def __init__(self, state, runner, policy):
        self.asked = []
        self.failure = None
        self.zone = {"A": [ADDRESS], "TXT": ["text"], "SRV": ["0 0 1 a.test."]}
        self._runner = runner
        grant = Grant("team", policy)
        compiled = CompiledPolicy(OPERATOR, grant)
        self.cache = DnsCache(state, "box", "")
        self._resolver = Resolver(self, lambda: compiled, self.cache, Auditor(state, "box", grant))

    async def resolve(self, name, kind, *, search, raise_on_no_answer):
        assert not search
        self.asked.append((name.to_text(), kind.name))
        if self.failure:
            raise self.failure
        return SimpleNamespace(rrset=dns.rrset.from_text_list("target.test.", 0, "IN", kind, self.zone[kind.name]))

    def answer(self, wire):
        return self._runner.run(self._resolver.answer(wire, 512))

    def ask(self, name, kind="A", **options):
        query = dns.message.make_query(name, kind, **options)
        reply = dns.message.from_wire(self.answer(query.to_wire()))
        assert query.is_response(reply)
        return reply


@pytest.fixture
def resolver_for(monkeypatch):
    monkeypatch.setattr("hullbox.gateway.dns.resolver.is_on_this_host", lambda address: False)
    with closing(GatewayState(":memory:")) as state, asyncio.Runner() as runner:
        yield lambda *allow, internet=False, deny=(): ResolverUnderTest(
            state, runner, NetworkPolicy(internet, allow, deny)
        )


def test_only_the_canonical_name_and_the_type_go_upstream(resolver_for):
    resolver = resolver_for("a.test")
    reply = resolver.ask("A.tEsT", options=[dns.edns.GenericOption(65001, b"data")], use_edns=0)
    assert resolver.asked == [("a.test.", "A")]
    assert [answer.to_text() for answer in reply.answer] == [f"A.tEsT. 5 IN A {ADDRESS}"]
    assert resolver.cache.names_of(IPv4Address(ADDRESS)) == ("a.test",)


@pytest.mark.parametrize("kind", ["A", "AAAA", "TXT", "SRV", "ANY"])
def test_a_denied_name_never_goes_upstream(resolver_for, kind):
    resolver = resolver_for("a.test")
    for name in ("b.test", "x.a.test", "a\\.test", "a.test\\000", "a.test\\.", "."):
        assert resolver.ask(name, kind).rcode() == NXDOMAIN
    assert resolver.asked == []


@pytest.mark.parametrize("name", ["_data.denied.test", "_data._tcp.b.test", "_data.c.test", "_data.dns.nextdns.io"])
def test_a_service_label_does_not_get_a_name_past_a_deny_rule(resolver_for, name):
    resolver = resolver_for(internet=True, deny=("*.b.test", "c.test"))
    assert resolver.ask(name, "TXT").rcode() == NXDOMAIN
    assert resolver.ask("_data.a.test", "TXT").rcode() == NOERROR
    assert resolver.asked == [("_data.a.test.", "TXT")]


def test_a_denial_says_why(resolver_for):
    (why,) = resolver_for().ask("b.test", use_edns=0).options
    assert why.text == "Hullbox refused this name: it is not on the sandbox's allowlist"


@pytest.mark.parametrize("kind", ["AAAA", "HTTPS", "TXT", "SRV", "MX", "ANY"])
def test_under_an_allowlist_other_types_are_empty_and_stay_here(resolver_for, kind):
    resolver = resolver_for("a.test", "*.b.test")
    for name in ("a.test", "_http._tcp.a.test", "_x.b.test"):
        reply = resolver.ask(name, kind)
        assert (reply.rcode(), reply.answer) == (NOERROR, [])
    assert resolver.asked == []


def test_an_allowlist_takes_no_records_from_a_sandbox_that_has_the_internet(resolver_for):
    assert len(resolver_for("a.test", internet=True).ask("_db._tcp.a.test", "SRV").answer) == 1


def test_a_second_question_fails_the_query(resolver_for):
    resolver = resolver_for("a.test")
    query = dns.message.make_query("a.test", "A")
    query.question += dns.message.make_query("b.test", "A").question
    assert (dns.message.from_wire(resolver.answer(query.to_wire())).rcode(), resolver.asked) == (FORMERR, [])


def test_private_addresses_are_neither_given_nor_learned(resolver_for):
    resolver = resolver_for("a.test")
    resolver.zone["A"] = ["10.0.0.1", ADDRESS]
    assert [record.address for record in resolver.ask("a.test").answer[0]] == [ADDRESS]
    resolver.zone["A"] = ["10.0.0.1"]
    assert resolver.ask("a.test").rcode() == NXDOMAIN
    assert resolver.cache.names_of(IPv4Address("10.0.0.1")) == ()


@pytest.mark.parametrize(("failure", "code"), [(dns.resolver.NXDOMAIN, NXDOMAIN), (dns.exception.Timeout, SERVFAIL)])
def test_a_failure_upstream_is_passed_on(resolver_for, failure, code):
    resolver = resolver_for("a.test")
    resolver.failure = failure
    assert resolver.ask("a.test").rcode() == code


def test_a_large_answer_is_truncated(resolver_for):
    resolver = resolver_for(internet=True)
    resolver.zone["TXT"] = [letter * 250 for letter in "abc"]
    assert resolver.ask("a.test", "TXT").flags & dns.flags.TC


def test_names_under_wildcards_are_capped_for_an_hour(resolver_for, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr("hullbox.gateway.dns.resolver.time", clock)
    resolver = resolver_for("*.a.test", "*.b.test", "api.a.test")
    for number in range(MAX_WILDCARD_NAMES + 5):
        resolver.ask(f"n{number}.{'ab'[number % 2]}.test")
    assert len(resolver.asked) == MAX_WILDCARD_NAMES
    assert [resolver.ask(f"{label}.a.test").rcode() for label in ("new", "n0", "api")] == [NXDOMAIN, NOERROR, NOERROR]
    clock.monotonic = lambda: 3601
    assert resolver.ask("new.a.test").rcode() == NOERROR


def test_there_is_no_cap_where_any_name_is_allowed_anyway(resolver_for, monkeypatch):
    monkeypatch.setattr("hullbox.gateway.dns.resolver.MAX_WILDCARD_NAMES", 1)
    for resolver in (resolver_for("*.a.test", internet=True), resolver_for("*.a.test", "*")):
        assert [resolver.ask(f"{label}.a.test").rcode() for label in "xy"] == [NOERROR, NOERROR]


QUERY = dns.message.make_query("a.test", "A", id=1, use_edns=0, options=[dns.edns.ECSOption("192.0.2.0", 24)]).to_wire()
damaged = st.dictionaries(st.integers(0, len(QUERY) - 1), st.integers(0, 255), max_size=3).map(
    lambda changes: bytes(changes.get(index, byte) for index, byte in enumerate(QUERY))
)


@settings(max_examples=400)
@given(wire=damaged | st.binary(max_size=100))
def test_any_bytes_get_nothing_or_a_valid_reply(resolver_for, wire):
    resolver = resolver_for("a.test")
    reply = resolver.answer(wire)
    if reply is not None:
        assert len(reply) <= 512
        assert reply[:2] == wire[:2]
        assert dns.message.from_wire(reply).flags & dns.flags.QR
    assert resolver.asked in ([], [("a.test.", "A")])
