"""The decisions about named services. No packet is sent."""

from ipaddress import IPv4Address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hullbox.config.address import Address
from hullbox.config.endpoint import Endpoint
from hullbox.config.own_listeners import OwnListeners
from hullbox.config.settings import Settings
from hullbox.domain.network.credential import Binding, Scope
from hullbox.domain.network.egress import Grant, Injection, NetworkPolicy, ResolvedCredential
from hullbox.domain.network.host_service import ServiceProtocol, ServiceTarget, virtual_address
from hullbox.gateway.policy.http_requests import Request, choose_injections
from hullbox.gateway.policy.rules import Action, Attempt, CompiledPolicy, OperatorRules
from hullbox.gateway.policy.services import PolicyWithServices, operator_denial

LOOPBACK = IPv4Address("127.0.0.1")
PUBLIC = IPv4Address("11.0.0.2")
LLM = ServiceTarget("llm", LOOPBACK, 11434)
DATABASE = ServiceTarget("db", LOOPBACK, 5432, ServiceProtocol.TCP)


def policy_with(*allow, deny=(), internet=False, services=(LLM, DATABASE), operator=None, credentials=()):
    grant = Grant("team", NetworkPolicy(internet, allow, tuple(deny)), {}, credentials, services)
    return PolicyWithServices(operator or OperatorRules(), grant)


def attempt_at(service, port, name=None):
    return Attempt(virtual_address(service.host), port, True, (service.host,), name, service)


def test_a_virtual_address_never_changes():
    assert str(virtual_address("llm.hullbox.internal")) == "250.209.106.65"


@pytest.mark.parametrize(
    ("fields", "rule"),
    [
        ({"allow": [LLM.host]}, f"allow:{LLM.host}"),
        ({"allow": [f"{LLM.host}:11434"]}, f"allow:{LLM.host}:11434"),
        ({"allow": ["*.hullbox.internal"], "deny": ["0.0.0.0/0"]}, "allow:*.hullbox.internal"),
        ({"allow": [], "internet": True}, "default"),
        ({"allow": ["*", "*.internal", "0.0.0.0/0", "127.0.0.1", "llm", f"{LLM.host}:22", DATABASE.host]}, "default"),
        ({"allow": [LLM.host], "services": ()}, "service"),
        ({"allow": [LLM.host], "deny": ["*.internal"]}, "deny:*.internal"),
        ({"allow": [LLM.host], "deny": [f"{LLM.host}:443"]}, f"deny:{LLM.host}:443"),
        *(
            ({"allow": [LLM.host], "operator": OperatorRules(deny=[entry])}, f"operator:{entry}")
            for entry in ("0.0.0.0/0", "127.0.0.0/8", "127.0.0.1:11434", LLM.host, f"{LLM.host}:11434", "*")
        ),
    ],
)
def test_a_service_needs_a_grant_and_an_entry_and_any_denial_wins(fields, rule):
    policy = policy_with(*fields.pop("allow"), **fields)
    verdicts = [policy.decide_lookup(LLM.host)]
    verdicts += [policy.decide_connection(attempt_at(LLM, port, LLM.host)) for port in (80, 443, 11434)]
    assert {(verdict.rule, verdict.action != Action.DENY) for verdict in verdicts} == {(rule, rule.startswith("allow"))}


def test_nothing_else_on_a_services_address_is_reachable():
    policy = policy_with("*.hullbox.internal", "*", "0.0.0.0/0", internet=True)
    assert policy.decide_connection(attempt_at(DATABASE, 5432)).action == Action.PASS
    for attempt in (
        attempt_at(LLM, 5432, LLM.host),
        attempt_at(LLM, 80),
        attempt_at(LLM, 80, "other.test"),
        attempt_at(LLM, 80, DATABASE.host),
        attempt_at(DATABASE, 80),
        Attempt(LOOPBACK, 11434, True),
        Attempt(LOOPBACK, 11434, True, (LLM.host,), LLM.host),
    ):
        assert policy.decide_connection(attempt).action == Action.DENY, attempt


def test_a_services_name_is_refused_at_any_other_address():
    attempt = Attempt(PUBLIC, 443, False, (LLM.host,), LLM.host)
    assert policy_with(LLM.host, internet=True).decide_connection(attempt).rule == "attribution"


def test_an_address_that_a_guest_has_kept_is_not_dialled_after_its_service_is_gone():
    policy = policy_with(DATABASE.host, internet=True, services=(), operator=OperatorRules(allow_private=["0.0.0.0/0"]))
    attempt = Attempt(virtual_address(DATABASE.host), 5432, False, (DATABASE.host,))
    assert policy.decide_connection(attempt).rule == "service"


@pytest.mark.parametrize(
    ("bound_to", "for_service", "for_others"),
    [
        (LLM.host, True, False),
        (f"{LLM.host}:11434", True, False),
        ("*.hullbox.internal", True, False),
        (DATABASE.host, False, False),
        ("*.internal", False, True),
        ("llm.internal", False, True),
    ],
)
def test_a_credential_goes_to_a_service_only_if_it_is_bound_to_services(bound_to, for_service, for_others):
    secret = ResolvedCredential("id", "key", Scope.TEAM, 1, "canary", (Binding((bound_to,)),), {})
    injection = Injection("Authorization", "canary", (secret,))
    policy = policy_with(LLM.host, credentials=(injection,))
    request = Request(b"GET", b"/", b"", [])
    for port in LLM.guest_ports:
        assert bool(policy.injections(LLM.host, port)) == for_service
        assert bool(choose_injections(request, LLM.host, port, [injection], LLM)) == for_service
    assert bool(policy.injections("llm.internal", 443)) == for_others


entries = st.lists(st.sampled_from(["*", "*.internal", "*.hullbox.internal", LLM.host, "a.test", "11.0.0.0/8", "llm"]))


@given(entries, entries, st.booleans(), st.sampled_from(["a.test", "llm", "hullbox.internal", "llm.xhullbox.internal"]))
def test_services_change_no_decision_about_any_other_host(allow, deny, internet, name):
    policy = policy_with(*allow, deny=deny, internet=internet)
    without = CompiledPolicy(OperatorRules(), policy.grant)
    assert policy.decide_lookup(name) == without.decide_lookup(name)
    for port in (80, 443, 11434):
        for attempt in (Attempt(PUBLIC, port, False, (name,), name), Attempt(LOOPBACK, port, True, (name,))):
            assert policy.decide_connection(attempt) == without.decide_connection(attempt)


@pytest.mark.parametrize(
    "address",
    [
        "169.254.169.254",
        "169.254.170.2",
        "169.254.72.1",
        "168.63.129.16",
        "100.100.100.200",
        "192.0.0.192",
        "0.0.0.0",
        "224.0.0.1",
        "250.1.2.3",
    ],
)
def test_no_grant_opens_a_metadata_or_other_special_address(address):
    service = ServiceTarget("llm", IPv4Address(address), 80)
    policy = policy_with(service.host, services=(service,), operator=OperatorRules(allow_private=["0.0.0.0/0"]))
    assert policy.decide_connection(attempt_at(service, 80, service.host)).rule == "private"


@pytest.mark.parametrize(
    ("in_cluster", "on_host", "elsewhere"),
    [(False, [443, 4855, 9100], []), (True, [443, 4855, 4856, 4857, 9100], [4855, 4856, 4857, 9100])],
)
def test_no_service_is_one_of_hullboxs_own_ports(in_cluster, on_host, elsewhere):
    settings = Settings(metrics_listen="localhost:9100", api_address="replicas:4857" if in_cluster else None)
    endpoint = Endpoint.of(Address("0.0.0.0", 4855), "https://10.0.0.9")
    operator = OperatorRules(own_listeners=OwnListeners.of(settings, endpoint, in_cluster=in_cluster))

    def refused(address, is_on_host):
        services = [ServiceTarget("a", IPv4Address(address), port) for port in (80, 443, 4855, 4856, 4857, 9100)]
        return [service.port for service in services if operator_denial(operator, service, is_on_host)]

    assert refused("127.0.0.2", is_on_host=True) == on_host
    assert refused("10.0.0.8", is_on_host=False) == elsewhere
    assert refused("10.0.0.9", is_on_host=False) == [443, *elsewhere]
