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

from hullbox.domain.egress import Grant, NetworkPolicy
from hullbox.gateway.audit import Auditor
from hullbox.gateway.dns.cache import DnsCache
from hullbox.gateway.dns.resolver import MAX_WILDCARD_NAMES, Resolver
from hullbox.gateway.policy.rules import CompiledPolicy, OperatorRules
from hullbox.gateway.state import GatewayState

ADDRESS = "192.0.2.7"
OPERATOR = OperatorRules(deny=["*.barred.test"], allow_private=[ADDRESS])


class Rig:
    """A resolver, and the stand-in for its upstream."""

    def __init__(self, ledger, runner, policy):
        self.asked, self.failure = [], None
        self.zone = {"A": [ADDRESS], "TXT": ["text"], "SRV": ["0 0 1 a.test."]}
        judge, self._runner = CompiledPolicy(OPERATOR, grant := Grant("team", policy)), runner
        self.facts = DnsCache(ledger, "box", "")
        self._resolver = Resolver(self, lambda: judge, self.facts, Auditor(ledger, "box", grant))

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
def rig_of(monkeypatch):
    monkeypatch.setattr("hullbox.gateway.dns.resolver.is_on_this_host", lambda address: False)
    with closing(GatewayState(":memory:")) as ledger, asyncio.Runner() as runner:
        yield lambda *allow, internet=False, deny=(): Rig(ledger, runner, NetworkPolicy(internet, allow, deny))


def test_only_the_canonical_name_and_the_type_go_upstream(rig_of):
    rig = rig_of("a.test")
    reply = rig.ask("A.tEsT", options=[dns.edns.GenericOption(65001, b"data")], use_edns=0)
    assert rig.asked == [("a.test.", "A")]
    assert [answer.to_text() for answer in reply.answer] == [f"A.tEsT. 5 IN A {ADDRESS}"]
    assert rig.facts.names_of(IPv4Address(ADDRESS)) == ("a.test",)


@pytest.mark.parametrize("kind", ["A", "AAAA", "TXT", "SRV", "ANY"])
def test_a_denied_name_never_goes_upstream(rig_of, kind):
    rig = rig_of("a.test")
    for name in ("b.test", "x.a.test", "a\\.test", "a.test\\000", "a.test\\.", "."):
        assert rig.ask(name, kind).rcode() == NXDOMAIN
    assert rig.asked == []


@pytest.mark.parametrize("name", ["_data.barred.test", "_data._tcp.b.test", "_data.c.test", "_data.dns.nextdns.io"])
def test_a_service_label_does_not_get_a_name_past_a_deny_rule(rig_of, name):
    rig = rig_of(internet=True, deny=("*.b.test", "c.test"))
    assert rig.ask(name, "TXT").rcode() == NXDOMAIN
    assert rig.ask("_data.a.test", "TXT").rcode() == NOERROR
    assert rig.asked == [("_data.a.test.", "TXT")]


def test_a_denial_says_why(rig_of):
    (why,) = rig_of().ask("b.test", use_edns=0).options
    assert why.text == "Hullbox refused this name: it is not on the sandbox's allowlist"


@pytest.mark.parametrize("kind", ["AAAA", "HTTPS", "TXT", "SRV", "MX", "ANY"])
def test_under_an_allowlist_other_types_are_empty_and_stay_here(rig_of, kind):
    rig = rig_of("a.test", "*.b.test")
    for name in ("a.test", "_http._tcp.a.test", "_x.b.test"):
        assert ((reply := rig.ask(name, kind)).rcode(), reply.answer) == (NOERROR, [])
    assert rig.asked == []


def test_an_allowlist_takes_no_records_from_a_sandbox_that_has_the_internet(rig_of):
    assert len(rig_of("a.test", internet=True).ask("_db._tcp.a.test", "SRV").answer) == 1


def test_a_second_question_fails_the_query(rig_of):
    rig, query = rig_of("a.test"), dns.message.make_query("a.test", "A")
    query.question += dns.message.make_query("b.test", "A").question
    assert (dns.message.from_wire(rig.answer(query.to_wire())).rcode(), rig.asked) == (FORMERR, [])


def test_private_addresses_are_neither_given_nor_learned(rig_of):
    rig = rig_of("a.test")
    rig.zone["A"] = ["10.0.0.1", ADDRESS]
    assert [record.address for record in rig.ask("a.test").answer[0]] == [ADDRESS]
    rig.zone["A"] = ["10.0.0.1"]
    assert rig.ask("a.test").rcode() == NXDOMAIN
    assert rig.facts.names_of(IPv4Address("10.0.0.1")) == ()


@pytest.mark.parametrize(("failure", "code"), [(dns.resolver.NXDOMAIN, NXDOMAIN), (dns.exception.Timeout, SERVFAIL)])
def test_a_failure_upstream_is_passed_on(rig_of, failure, code):
    rig = rig_of("a.test")
    rig.failure = failure
    assert rig.ask("a.test").rcode() == code


def test_a_large_answer_is_truncated(rig_of):
    rig = rig_of(internet=True)
    rig.zone["TXT"] = [letter * 250 for letter in "abc"]
    assert rig.ask("a.test", "TXT").flags & dns.flags.TC


def test_names_under_wildcards_are_capped_for_an_hour(rig_of, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr("hullbox.gateway.dns.resolver.time", clock)
    rig = rig_of("*.a.test", "*.b.test", "api.a.test")
    for number in range(MAX_WILDCARD_NAMES + 5):
        rig.ask(f"n{number}.{'ab'[number % 2]}.test")
    assert len(rig.asked) == MAX_WILDCARD_NAMES
    assert [rig.ask(f"{label}.a.test").rcode() for label in ("new", "n0", "api")] == [NXDOMAIN, NOERROR, NOERROR]
    clock.monotonic = lambda: 3601
    assert rig.ask("new.a.test").rcode() == NOERROR


def test_there_is_no_cap_where_any_name_is_allowed_anyway(rig_of, monkeypatch):
    monkeypatch.setattr("hullbox.gateway.dns.resolver.MAX_WILDCARD_NAMES", 1)
    for rig in (rig_of("*.a.test", internet=True), rig_of("*.a.test", "*")):
        assert [rig.ask(f"{label}.a.test").rcode() for label in "xy"] == [NOERROR, NOERROR]


QUERY = dns.message.make_query("a.test", "A", id=1, use_edns=0, options=[dns.edns.ECSOption("192.0.2.0", 24)]).to_wire()
damaged = st.dictionaries(st.integers(0, len(QUERY) - 1), st.integers(0, 255), max_size=3).map(
    lambda changes: bytes(changes.get(index, byte) for index, byte in enumerate(QUERY))
)


@settings(max_examples=400)
@given(wire=damaged | st.binary(max_size=100))
def test_any_bytes_get_nothing_or_a_valid_reply(rig_of, wire):
    rig = rig_of("a.test")
    if (reply := rig.answer(wire)) is not None:
        assert len(reply) <= 512
        assert reply[:2] == wire[:2]
        assert dns.message.from_wire(reply).flags & dns.flags.QR
    assert rig.asked in ([], [("a.test.", "A")])
