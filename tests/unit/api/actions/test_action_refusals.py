"""Refusals are recorded at a bounded rate, with their real source, and a flood of them pushes nothing else out."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from ipaddress import ip_network

import pytest

from hullbox.domain.actions import ActionRecord, Actor, Result
from hullbox.domain.keys import new_api_key
from hullbox.engine.actions import refusals
from hullbox.web.source_address import source_address

PROXIES = (ip_network("10.0.0.0/8"), ip_network("fd00::/8"))


async def test_a_wrong_key_is_not_stored_and_a_dead_one_is_named(admin, installation, clock, actions):
    wrong = new_api_key()
    revoked = await admin.expect(201, "POST /v1/keys")
    await admin.expect(200, f"DELETE /v1/keys/{revoked['id']}")
    soon = (datetime.now(UTC) + timedelta(seconds=5)).isoformat()
    expired = await admin.expect(201, "POST /v1/keys", json={"expires_at": soon})
    installation.query("UPDATE api_keys SET expires_at = '2000-01-01 00:00:00' WHERE id = ?", expired["id"])
    for key in (wrong, revoked["key"], expired["key"]):
        await admin.with_key(key).expect(401, "POST /sandboxes")
        await clock.advance(0.001)
    records = await actions(result="refused")
    assert [record["key_id"] for record in records] == [None, revoked["id"], expired["id"]]
    assert {(record["action"], record["status"]) for record in records} == {("sandbox.create", 401)}
    table = repr(installation.query("SELECT * FROM actions"))
    assert not any(wrong[start : start + 8] in table for start in range(len(wrong) - 7))


async def test_a_refused_read_is_recorded_and_no_other_read_is(other_team, actions):
    await other_team.expect(200, "GET /v1/sandboxes")
    await other_team.expect(404, "GET /v1/sandboxes/none")
    await other_team.expect(404, "POST /v1/none")
    await other_team.expect(403, "GET /v1/actions")
    await other_team.expect(403, "GET /v1/actions/export")
    await other_team.expect(403, "POST /v1/keys")
    assert [(record["action"], record["route"], record["team"]) for record in await actions()] == [
        ("request.refuse", "GET /v1/actions", "other"),
        ("request.refuse", "GET /v1/actions/export", "other"),
        ("key.create", "POST /v1/keys", "other"),
    ]


@pytest.mark.settings(action_max_refusals=5)
async def test_a_flood_is_counted_and_hides_nobody_else(
    anonymous, admin, other_team, installation, clock, raw_request, actions
):
    await admin.expect(201, "POST /v1/keys")
    await other_team.expect(403, "POST /v1/keys")
    for _ in range(50):
        await raw_request(anonymous, "POST /sandboxes", peer="192.0.2.1")
    await raw_request(anonymous, "POST /sandboxes", peer="192.0.2.2")
    await other_team.expect(403, "POST /v1/teams")
    await clock.advance(refusals.PERIOD_SECONDS + 1)
    assert [record["count"] for record in await actions(source_address="192.0.2.1")] == [1] * 10 + [40]
    assert len(await actions(source_address="192.0.2.2")) == 1

    await installation.engine.actions.purge()
    assert Counter(record["team"] for record in await actions()) == {"default": 1, "other": 2, None: 5}


def test_every_refusal_is_recorded_or_counted_and_the_records_are_bounded():
    choices = random.Random(1)
    limiter = refusals.RefusalLimiter()
    now = datetime.now(UTC)
    for total in (1, 100, 5000):
        admitted = []
        for _ in range(total):
            actor = choices.choice([None, None, Actor("key", "", "t", "team")])
            address = choices.choice([f"192.0.2.{choices.randrange(200)}", f"2001:db8::{choices.randrange(9999)}"])
            record = ActionRecord("", now, "key.create", Result.REFUSED, 401, actor, source_address=address)
            if limiter.admit(record):
                admitted.append(record)
        summaries = limiter.end_period(now)
        assert len(admitted) + sum(summary.count for summary in summaries) == total
        assert len(admitted) <= refusals.MAX_PER_KEY + refusals.MAX_ADDRESSES * refusals.MAX_PER_ADDRESS
        assert len(summaries) <= refusals.MAX_ADDRESSES + 2
        assert sum(":" in one.source_address for one in admitted if not one.actor) <= refusals.MAX_PER_ADDRESS


@pytest.mark.parametrize(
    ("peer", "forwarded", "expected"),
    [
        ("192.0.2.1", ["198.51.100.1"], "192.0.2.1"),
        ("::ffff:192.0.2.1", [], "192.0.2.1"),
        ("10.0.0.1", [], "10.0.0.1"),
        ("10.0.0.1", ["198.51.100.9, 198.51.100.1"], "198.51.100.1"),
        ("10.0.0.1", ["198.51.100.9", "198.51.100.1:443, 10.0.0.2"], "198.51.100.1"),
        ("::ffff:10.0.0.1", ["[2001:DB8::1]:443"], "2001:db8::1"),
        ("fd00::1", ["2001:db8::1%=any text"], "2001:db8::1"),
        ("10.0.0.1", ["198.51.100.9, unknown"], "10.0.0.1"),
    ],
)
def test_only_a_trusted_proxy_can_name_another_source(peer, forwarded, expected):
    scope = {"client": (peer, 1), "headers": [(b"x-forwarded-for", line.encode()) for line in forwarded]}
    assert source_address(scope, PROXIES) == expected
    assert source_address(scope, ()) == peer.removeprefix("::ffff:")


@pytest.mark.settings(trusted_proxies=PROXIES)
async def test_the_setting_names_the_trusted_proxies(admin, raw_request, actions):
    for peer in ("10.0.0.1", "192.0.2.1"):
        await raw_request(admin, "POST /v1/keys", peer=peer, headers=[("x-forwarded-for", "198.51.100.1")])
    assert [record["source_address"] for record in await actions()] == ["198.51.100.1", "192.0.2.1"]
