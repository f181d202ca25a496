import asyncio
import json
import sqlite3
from collections import Counter
from contextlib import closing
from ipaddress import IPv4Address
from types import SimpleNamespace

import pytest

from hullbox.domain.egress import Grant, NetworkPolicy, RateLimit, ResolvedCredential, Scope
from hullbox.domain.errors import HostError
from hullbox.gateway.audit import Auditor
from hullbox.gateway.dns.cache import DnsCache
from hullbox.gateway.state import FACT_SECONDS, GatewayState, OverLimitError, StateError
from hullbox.gateway.token_bucket import TokenBucket

GRANT = Grant("team", NetworkPolicy(version=7))
ADDRESS = IPv4Address("192.0.2.7")


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=1e9, time=lambda: clock.now, monotonic=lambda: clock.now)
    for module in ("state", "dns.cache", "token_bucket"):
        monkeypatch.setattr(f"hullbox.gateway.{module}.time", clock)
    return clock


@pytest.fixture
def ledger():
    with closing(GatewayState(":memory:")) as ledger:
        yield ledger


def records(ledger):
    found, through = [], 0
    while batch := ledger.unsent(through):
        found += [json.loads(record) for _, record in batch]
        through = batch[-1][0]
    return found


def inject(ledger, **limits):
    """Returns the seconds to wait, or 0."""
    secret = ResolvedCredential("id", "key", Scope.TEAM, 3, "canary", (), limits)
    try:
        Auditor(ledger, "box", GRANT).inject("a.test", "a.test", [secret], {"path": "/\n" + "x" * 400}, limits)
    except OverLimitError as error:
        return error.retry_seconds
    return 0


def test_a_refused_request_is_charged_at_no_scope(ledger):
    wide, near = RateLimit(3, 60), RateLimit(1, 10)
    assert [inject(ledger, wide=wide, near=near) for _ in range(3)] == [0, 10, 10]
    assert [inject(ledger, wide=wide, sibling=RateLimit(9, 10)) for _ in range(3)] == [0, 0, 60]
    assert len(records(ledger)) == 3


def test_the_wait_is_that_of_the_slowest_limit(ledger):
    assert [inject(ledger, wide=RateLimit(1, 10), near=RateLimit(1, 60)) for _ in range(2)] == [0, 60]


def test_a_limit_of_zero_lets_nothing_through(ledger):
    assert inject(ledger, own=RateLimit(0, 5)) == 5


def test_limits_and_records_outlast_a_restart(tmp_path, clock):
    with closing(GatewayState(tmp_path / "ledger")) as ledger:
        inject(ledger, own=RateLimit(1, 60))
    with closing(GatewayState(tmp_path / "ledger")) as ledger:
        clock.now += 59.5
        ledger.purge()
        assert inject(ledger, own=RateLimit(1, 60)) == 1
        clock.now += 0.5
        assert inject(ledger, own=RateLimit(1, 60)) == 0
        assert len(records(ledger)) == 2


def test_an_injection_is_recorded_without_its_value(ledger):
    inject(ledger)
    (record,) = records(ledger)
    assert "canary" not in str(record)
    assert record["details"] == {
        "path": "/\n" + "x" * 298,
        "policy_version": 7,
        "credential_id": "id",
        "credential": "key",
        "scope": "team",
        "version": 3,
    }


def test_an_injection_that_cannot_be_recorded_fails_and_is_not_charged(ledger, monkeypatch):
    monkeypatch.setattr("hullbox.gateway.state._MAX_UNSENT", 1)
    inject(ledger)
    inject(ledger)
    with pytest.raises(StateError, match=r"^too many audit records wait for the server$"):
        inject(ledger, own=RateLimit(1, 60))
    records(ledger)
    assert inject(ledger, own=RateLimit(1, 60)) == 0


def test_a_newer_or_damaged_ledger_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "newer")) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(HostError, match=r"newer is from a newer Hullbox\. Upgrade Hullbox to open it\.$"):
        GatewayState(tmp_path / "newer")
    (tmp_path / "damaged").write_bytes(b"x" * 4096)
    with pytest.raises(HostError, match=r"damaged: file is not a database\. Deleting it loses only"):
        GatewayState(tmp_path / "damaged")


@pytest.mark.parametrize(("hosts", "written"), [(3, 203), (1000, 401)])
def test_a_flood_is_summarised_and_loses_no_count(ledger, hosts, written):
    async def flood():
        auditor = Auditor(ledger, "box", GRANT)
        for number in range(1500):
            auditor.record("dns", "deny", f"{number % hosts}.test", None, {"rule": "default"})
        auditor.record("dns", "allow", "a.test", None, {})
        auditor.flush()
        auditor.flush()

    asyncio.run(flood())
    found = records(ledger)
    assert Counter(record["action"] for record in found) == {"deny": written, "allow": 1}
    assert sum(record["count"] for record in found) == 1501


def test_an_allowance_refills_no_further_than_its_burst(clock):
    allowance = TokenBucket(2, 3)
    for seconds, expected in ((0, 3), (1, 2), (100, 3)):
        clock.now += seconds
        assert sum(allowance.take() for _ in range(10)) == expected


def test_facts_belong_to_one_sandbox_and_its_forks_for_a_day(ledger, clock):
    (facts := DnsCache(ledger, "box", "")).learn("a.test", [ADDRESS])
    assert (
        DnsCache(ledger, "box", "").names_of(ADDRESS)
        == DnsCache(ledger, "fork", "box").names_of(ADDRESS)
        == ("a.test",)
    )
    assert DnsCache(ledger, "other", "").names_of(ADDRESS) == ()
    clock.now += FACT_SECONDS
    assert facts.names_of(ADDRESS) == ()


def test_a_restart_does_not_put_a_parents_older_facts_over_a_forks_own(ledger, clock):
    DnsCache(ledger, "box", "").learn("a.test", [ADDRESS])
    clock.now += FACT_SECONDS - 10
    DnsCache(ledger, "fork", "box").learn("a.test", [ADDRESS])
    restarted = DnsCache(ledger, "fork", "box")
    clock.now += 20
    assert restarted.names_of(ADDRESS) == ("a.test",)


def test_the_facts_asked_for_least_recently_are_forgotten(ledger, monkeypatch):
    monkeypatch.setattr("hullbox.gateway.dns.cache.MAX_FACTS", 2)
    facts = DnsCache(ledger, "box", "")
    for name in ("a.test", "b.test", "a.test", "c.test"):
        facts.learn(name, [ADDRESS])
    assert facts.names_of(ADDRESS) == ("c.test", "a.test")
    assert {name for name, _, _ in ledger.facts("box", 10)} == {"a.test", "c.test"}
