"""Rate limits, audit records and DNS answers are kept in the gateway's state, and outlast its process."""

import asyncio
import json
import sqlite3
from collections import Counter
from contextlib import closing
from ipaddress import IPv4Address
from types import SimpleNamespace

import pytest

from hullbox.domain.errors import HostError
from hullbox.domain.network.credential import RateLimit, Scope
from hullbox.domain.network.egress import Grant, NetworkPolicy, ResolvedCredential
from hullbox.gateway.audit import Auditor
from hullbox.gateway.dns.cache import DnsCache
from hullbox.gateway.state import DNS_ANSWER_SECONDS, GatewayState, OverLimitError, StateError

GRANT = Grant("team", NetworkPolicy(version=7))
ADDRESS = IPv4Address("192.0.2.7")


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=1e9, time=lambda: clock.now, monotonic=lambda: clock.now)
    for module in ("state", "dns.cache", "token_bucket"):
        monkeypatch.setattr(f"hullbox.gateway.{module}.time", clock)
    return clock


@pytest.fixture
def state():
    with closing(GatewayState(":memory:")) as state:
        yield state


def records(state):
    found = []
    through = 0
    while batch := state.next_records(through):
        found += [json.loads(record) for _, record in batch]
        through = batch[-1][0]
    return found


def inject(state, **limits):
    """Record one use of a credential under those limits. Return the seconds to wait, or 0."""
    secret = ResolvedCredential("id", "key", Scope.TEAM, 3, "canary", (), limits)
    try:
        Auditor(state, "box", GRANT).record_injection("a.test", "a.test", [secret], {"path": "/\n" + "x" * 400}, limits)
    except OverLimitError as error:
        return error.retry_seconds
    return 0


def test_a_refused_request_is_charged_at_no_scope(state):
    wide = RateLimit(3, 60)
    near = RateLimit(1, 10)
    assert [inject(state, wide=wide, near=near) for _ in range(3)] == [0, 10, 10]
    assert [inject(state, wide=wide, sibling=RateLimit(9, 10)) for _ in range(3)] == [0, 0, 60]
    assert len(records(state)) == 3


def test_the_wait_is_that_of_the_slowest_limit(state):
    assert [inject(state, wide=RateLimit(1, 10), near=RateLimit(1, 60)) for _ in range(2)] == [0, 60]


def test_a_limit_of_zero_lets_nothing_through(state):
    assert inject(state, own=RateLimit(0, 5)) == 5


def test_limits_and_records_outlast_a_restart(tmp_path, clock):
    with closing(GatewayState(tmp_path / "state.db")) as state:
        inject(state, own=RateLimit(1, 60))
    with closing(GatewayState(tmp_path / "state.db")) as state:
        clock.now += 59.5
        state.purge()
        assert inject(state, own=RateLimit(1, 60)) == 1
        clock.now += 0.5
        assert inject(state, own=RateLimit(1, 60)) == 0
        assert len(records(state)) == 2


def test_two_processes_cannot_both_spend_the_last_request_of_a_limit(tmp_path):
    limit = RateLimit(1, 60)
    with closing(GatewayState(tmp_path / "state.db")) as first, closing(GatewayState(tmp_path / "state.db")) as second:

        class OvertakenLimit:
            """Lets the second process try its request after the first has read the count, and before it writes."""

            seconds = limit.seconds

            @property
            def requests(self):
                with pytest.raises(StateError, match="database is locked"):
                    inject(second, own=limit)
                return limit.requests

        assert inject(first, own=OvertakenLimit()) == 0
        assert inject(second, own=limit) == 60
        assert len(records(second)) == 1


def test_an_injection_is_recorded_without_its_value(state):
    inject(state)
    (record,) = records(state)
    assert "canary" not in str(record)
    assert record["details"] == {
        "path": "/\n" + "x" * 298,
        "policy_version": 7,
        "credential_id": "id",
        "credential": "key",
        "scope": "team",
        "version": 3,
    }


def test_an_injection_that_cannot_be_recorded_fails_and_is_not_charged(state, monkeypatch):
    monkeypatch.setattr("hullbox.gateway.state._MAX_UNSENT_RECORDS_PER_TEAM", 1)
    inject(state)
    inject(state)
    with pytest.raises(StateError, match=r"^too many audit records wait for the server$"):
        inject(state, own=RateLimit(1, 60))
    records(state)
    assert inject(state, own=RateLimit(1, 60)) == 0


def test_a_backlog_stops_only_its_own_team_also_in_a_file_of_the_first_release(tmp_path, monkeypatch):
    monkeypatch.setattr("hullbox.gateway.state._MAX_UNSENT_RECORDS_PER_TEAM", 1)
    with closing(sqlite3.connect(tmp_path / "old")) as old, old:
        old.execute("CREATE TABLE unsent (number INTEGER PRIMARY KEY AUTOINCREMENT, record BLOB)")
        old.executemany("INSERT INTO unsent (record) VALUES (?)", [[b'{"team_id": "team"}']] * 2)
        old.execute("PRAGMA user_version = 1")
    with closing(GatewayState(tmp_path / "old")) as state:
        with pytest.raises(StateError):
            inject(state)
        Auditor(state, "sandbox", Grant("other", NetworkPolicy())).record("dns", "allow", "a.test", None, {})
        assert [record["team_id"] for record in records(state)] == ["team", "team", "other"]
        assert inject(state) == 0


def test_a_newer_or_damaged_file_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "newer")) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(HostError, match=r"newer is from a newer Hullbox\. Upgrade Hullbox to open it\.$"):
        GatewayState(tmp_path / "newer")
    (tmp_path / "damaged").write_bytes(b"x" * 4096)
    with pytest.raises(HostError, match=r"damaged: file is not a database\. Deleting it loses only"):
        GatewayState(tmp_path / "damaged")


@pytest.mark.parametrize(("hosts", "written"), [(3, 203), (1000, 401)])
def test_a_flood_is_summarised_and_loses_no_count(state, hosts, written):
    async def flood():
        auditor = Auditor(state, "box", GRANT)
        for number in range(1500):
            auditor.record("dns", "deny", f"{number % hosts}.test", None, {"rule": "default"})
        auditor.record("dns", "allow", "a.test", None, {})
        auditor.flush()
        auditor.flush()

    asyncio.run(flood())
    found = records(state)
    assert Counter(record["action"] for record in found) == {"deny": written, "allow": 1}
    assert sum(record["count"] for record in found) == 1501


def test_answers_belong_to_one_sandbox_and_its_forks_for_a_day(state, clock):
    cache = DnsCache(state, "box", "")
    cache.learn("a.test", [ADDRESS])
    assert (
        DnsCache(state, "box", "").names_of(ADDRESS) == DnsCache(state, "fork", "box").names_of(ADDRESS) == ("a.test",)
    )
    assert DnsCache(state, "other", "").names_of(ADDRESS) == ()
    clock.now += DNS_ANSWER_SECONDS
    assert cache.names_of(ADDRESS) == ()


def test_a_restart_does_not_put_a_parents_older_answers_over_a_forks_own(state, clock):
    DnsCache(state, "box", "").learn("a.test", [ADDRESS])
    clock.now += DNS_ANSWER_SECONDS - 10
    DnsCache(state, "fork", "box").learn("a.test", [ADDRESS])
    restarted = DnsCache(state, "fork", "box")
    clock.now += 20
    assert restarted.names_of(ADDRESS) == ("a.test",)


def test_the_answers_asked_for_least_recently_are_forgotten(state, monkeypatch):
    monkeypatch.setattr("hullbox.gateway.dns.cache.MAX_ANSWERS", 2)
    cache = DnsCache(state, "box", "")
    for name in ("a.test", "b.test", "a.test", "c.test"):
        cache.learn(name, [ADDRESS])
    assert cache.names_of(ADDRESS) == ("c.test", "a.test")
    assert {name for name, _, _ in state.dns_answers("box", 10)} == {"a.test", "c.test"}
