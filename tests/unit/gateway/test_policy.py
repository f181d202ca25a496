"""Lookups and connections are allowed or denied by the first rule that matches."""

from ipaddress import IPv4Address, ip_address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hullbox.domain.network.egress import Grant, Injection, NetworkPolicy
from hullbox.gateway.policy.addresses import special_kind
from hullbox.gateway.policy.rules import Action, Attempt, CompiledPolicy, OperatorRules, Protocol, allowlist_entry_for

# These are only ever compared. Nothing here opens a socket.
PUBLIC, OTHER, PRIVATE = "11.0.0.1", "12.0.0.1", "10.0.0.1"
DENY, PASS, INSPECT = Action.DENY, Action.PASS, Action.INSPECT


def compile_policy(operator=None, header_rules=(), **policy_fields):
    rules = {host: (Injection("X-Rule", host),) for host in header_rules}
    return CompiledPolicy(operator or OperatorRules(), Grant("team", NetworkPolicy(**policy_fields), rules))


def attempt(name=None, port=443, resolved=(), address=PUBLIC, is_on_host=False):
    return Attempt(IPv4Address(address), port, is_on_host, resolved, name)


def decide(policy, *arguments, **options):
    verdict = policy.decide_connection(attempt(*arguments, **options))
    return verdict.action, verdict.rule


@pytest.mark.parametrize(
    ("kind", "addresses"),
    [
        ("an unspecified", "0.0.0.0 0.255.255.255"),
        ("a loopback", "127.0.0.1 127.255.255.255"),
        ("a private", "10.0.0.0 10.255.255.255 172.16.0.0 172.31.255.255 192.168.0.1 100.64.0.0 100.127.255.255"),
        ("a private", "100.100.100.200"),
        ("a link-local", "169.254.169.254 169.254.170.2 169.254.0.0"),
        ("a cloud platform's", "168.63.129.16"),
        ("a multicast", "224.0.0.1 239.255.255.255"),
        ("a reserved", "192.0.0.192 192.88.99.1 198.18.0.0 198.19.255.255 240.0.0.0 255.255.255.255"),
        ("a documentation", "192.0.2.1 198.51.100.1 203.0.113.1"),
        ("an IPv6", "::1 ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::a9fe:a9fe 2002:7f00:1:: 2001::1 fd00:ec2::254"),
        (None, "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 126.255.255.255 128.0.0.0 168.63.129.17"),
        (None, "169.255.0.0 172.15.255.255 172.32.0.0 192.169.0.0 198.17.255.255 198.20.0.0 223.255.255.255"),
    ],
)
def test_addresses_are_classified(kind, addresses):
    assert {text: special_kind(ip_address(text)) for text in addresses.split()} == dict.fromkeys(
        addresses.split(), kind
    )


MEMBERS = {
    "a.test": {"a.test"},
    "*.a.test": {"x.a.test"},
    "*.test": {"a.test", "x.a.test", "xa.test"},
    PUBLIC: {PUBLIC},
    "10.0.0.0/8": {PRIVATE},
    "0.0.0.0/0": {PUBLIC, OTHER, PRIVATE},
}
entries = st.lists(st.sampled_from(list(MEMBERS)), max_size=2).map(tuple)
rarely = st.just(()) | entries


@settings(max_examples=200)
@given(rarely, rarely, rarely, entries, entries, st.booleans())
def test_the_first_match_decides(operator_deny, allow_private, own, allow, deny, internet):
    policy = compile_policy(
        OperatorRules(operator_deny, allow_private, (), own), allow=allow, deny=deny, internet=internet
    )

    def has(rules, *things):
        return any(MEMBERS[rule] & set(things) for rule in rules)

    for name in ("a.test", "x.a.test", "xa.test"):
        for address, is_on_host in ((PUBLIC, False), (OTHER, False), (PRIVATE, False), (PUBLIC, True)):
            steps = [
                (has(operator_deny, name, address), "final"),
                ((is_on_host or address == PRIVATE) and not has(allow_private, address), "final"),
                (has(own, name), "final"),
                (has(deny, name), "final"),
                (has(allow, name, address), "allowed"),
                (has(deny, address) or not internet, "denied"),
                (True, "allowed"),
            ]
            verdict = policy.decide_connection(attempt(name, 443, [name], address, is_on_host))
            outcome = "allowed" if verdict.action != DENY else "final" if verdict.is_final else "denied"
            assert outcome == next(result for matches, result in steps if matches), (name, address)


def test_the_operator_cannot_open_the_server_or_the_link():
    policy = compile_policy(OperatorRules(allow_private=["0.0.0.0/0"], own_port=3000))
    assert decide(policy, port=3000, is_on_host=True) == (DENY, "host")
    assert decide(policy, address="169.254.72.1") == (DENY, "host")
    assert decide(policy, port=3001, is_on_host=True) == (PASS, "default")


def test_a_private_range_can_be_opened_at_one_port():
    policy = compile_policy(OperatorRules(allow_private=["10.0.0.0/8:5432"]))
    assert decide(policy, port=5432, address=PRIVATE) == (PASS, "default")
    assert decide(policy, port=22, address=PRIVATE) == (DENY, "private")
    assert policy.address_denial(IPv4Address(PRIVATE), None, False) is None


def test_a_name_counts_only_at_an_address_that_we_resolved_for_it():
    policy = compile_policy(internet=False, allow=("a.test",))
    assert decide(policy, "a.test", resolved=["a.test"]) == (INSPECT, "allow:a.test")
    assert decide(policy, "a.test") == decide(policy, "a.test", resolved=["b.test"]) == (DENY, "attribution")


def test_a_header_rule_needs_attribution_and_allows_nothing():
    assert decide(compile_policy(header_rules=["a.test"]), "a.test") == (DENY, "attribution")
    assert decide(compile_policy(header_rules=["a.test"]), "a.test", resolved=["a.test"]) == (INSPECT, "default")
    assert decide(compile_policy(header_rules=["a.test"], internet=False), "a.test", resolved=["a.test"]) == (
        DENY,
        "default",
    )


@pytest.mark.parametrize(("name", "port"), [("b.test", 443), (None, 443), (None, 80), (None, 22), ("a.test", 8443)])
def test_allowing_a_name_allows_neither_its_address_nor_its_other_ports(name, port):
    policy = compile_policy(internet=False, allow=("a.test", "a.test:5432"))
    assert decide(policy, name, port, ["a.test"]) == (DENY, "default")
    assert decide(policy, None, 5432, ["a.test"]) == (PASS, "allow:a.test:5432")
    assert decide(policy, None, 5432) == (DENY, "default")


def test_a_wildcard_allows_only_names_below_it():
    policy = compile_policy(deny=("0.0.0.0/1", "128.0.0.0/1"), allow=("*.a.test",))
    assert [policy.decide_lookup(name).action for name in ("x.a.test", "xa.test", "a.test")] == [PASS, DENY, DENY]


def test_a_denied_name_wins_and_needs_no_attribution():
    policy = compile_policy(allow=("b.test", "0.0.0.0/0"), deny=("b.test",))
    assert decide(policy, "b.test") == decide(policy, None, 22, ["b.test"]) == (DENY, "deny:b.test")
    assert policy.decide_lookup("b.test").rule == "deny:b.test"
    assert decide(policy, "a.test", resolved=["a.test", "b.test"]) == (PASS, "allow:0.0.0.0/0")


def test_encrypted_dns_needs_a_rule_of_its_own():
    assert (
        decide(compile_policy(allow=("*",)), "dns.google")
        == decide(compile_policy(), port=853)
        == (DENY, "encrypted-dns")
    )
    assert decide(compile_policy(allow=("dns.google",)), "dns.google", 443, ["dns.google"]) == (
        INSPECT,
        "allow:dns.google",
    )


def test_passthrough_allows_nothing_and_is_not_for_plain_http():
    policy = compile_policy(internet=False, allow=("a.test",), passthrough=("a.test", "b.test"))
    cases = [("a.test", 443), ("a.test", 80), ("b.test", 443)]
    assert [decide(policy, name, port, [name])[0] for name, port in cases] == [PASS, INSPECT, DENY]


def test_the_closest_header_rule_applies_whether_or_not_it_names_its_port():
    policy = compile_policy(header_rules=["*.a.test:443", "*.x.a.test", "y.x.a.test"])
    found = [policy.injections(name, 443)[0].value for name in ("y.x.a.test", "z.x.a.test", "z.a.test")]
    assert found == ["y.x.a.test", "*.x.a.test", "*.a.test:443"]


def test_another_port_is_tls_only_where_something_is_bound_to_it():
    policy = compile_policy(header_rules=["a.test:8443"])
    assert [policy.protocol_of(attempt(None, 8443, [name])) for name in ("a.test", "b.test")] == [
        Protocol.TLS,
        Protocol.OPAQUE,
    ]


@pytest.mark.parametrize("deny", ["0.0.0.0/0", "11.0.0.0/8"])
def test_only_allowed_names_are_resolved_again(deny):
    policy = compile_policy(allow=("a.test", "db.test:5432", "*.b.test:5432"), deny=(deny,))
    assert policy.names_worth_resolving(attempt("a.test")) == ["a.test"]
    assert policy.names_worth_resolving(attempt("b.test")) == []
    assert policy.names_worth_resolving(attempt(port=5432)) == ["db.test"]
    assert policy.names_worth_resolving(attempt(port=5432, address=PRIVATE)) == []


@pytest.mark.parametrize("port", [80, 443, 22])
@pytest.mark.parametrize(("name", "resolved"), [("a.test", ["a.test"]), (None, ["a.test"]), (None, [])])
def test_the_suggested_entry_lets_the_attempt_through(name, resolved, port):
    tried = attempt(name, port, resolved)
    assert compile_policy(internet=False).decide_connection(tried).action == DENY
    assert compile_policy(internet=False, allow=(allowlist_entry_for(tried),)).decide_connection(tried).action != DENY
