"""E2B's routes for events, webhooks and a team's metrics."""

import json
import uuid
from datetime import datetime

import pytest

from hullbox.domain.events.webhook import Delivery
from hullbox.e2b.rest.events.formats import signed_request
from tests.harness.in_memory.installation import OTHER_TEAM, TEAM
from tests.harness.in_memory.receivers import SILENT
from tests.harness.receiver import signature

pytestmark = pytest.mark.settings(pool_size=0)
URL = "https://hook.test/"
CREATED = "sandbox.lifecycle.created"
KILLED = "sandbox.lifecycle.killed"
NEW_WEBHOOK = {"name": "billing", "url": URL, "events": [CREATED, KILLED], "signatureSecret": "s3cret"}


async def events_of(client, sandbox_id):
    return await client.expect(200, f"GET /events/sandboxes/{sandbox_id}?orderAsc=true&limit=100")


def short_types(events):
    return [event["type"].removeprefix("sandbox.lifecycle.") for event in events]


async def test_each_change_that_the_owner_sees_is_one_event(installation, clock, admin, other_team):
    sandbox = await installation.create(metadata={"user": "é"}, lifetime_seconds=1000, idle_seconds=20)
    path = f"/sandboxes/{sandbox.id}"
    await clock.advance(30)
    assert await installation.state(sandbox) == "suspended"  # To its owner it is still running.
    await installation.use(sandbox)
    await installation.set_policy(sandbox, lifetime_seconds=900)
    rules = {"allowOut": ["a.test", "192.0.2.7"], "allow_internet_access": False}
    await admin.expect(204, f"PUT {path}/network", json=rules)
    snapshot = await installation.snapshot(sandbox)
    await installation.pause(sandbox)
    await installation.suspend(sandbox)
    await clock.advance(100)
    await installation.connect(sandbox, 5)
    await clock.advance(6)

    events = await events_of(admin, sandbox.id)
    assert short_types(events) == ["created", "updated", "updated", "checkpointed", "paused", "resumed", "killed"]
    data = [event["eventData"] for event in events]
    assert [each.pop("sandbox_metadata") for each in data] == [{"user": "é"}] * 7
    assert (data[0], data[3], data[5]) == ({}, {}, {})
    assert datetime.fromisoformat(data[1]["set_timeout"]).timestamp() == pytest.approx(
        clock.now.timestamp() + 794, abs=1
    )
    egress = {"allowed_cidrs": ["192.0.2.7/32"], "denied_cidrs": ["0.0.0.0/0"], "allowed_domains": ["a.test"]}
    assert data[2] == {"network_egress": egress}
    first = {"started_at": events[0]["timestamp"], "vcpu_count": 2, "memory_mb": 512, "execution_time": 30_010}
    assert data[4] == {"execution": first}
    second = first | {"started_at": events[5]["timestamp"], "execution_time": 5000}
    assert data[6] == {"execution": second, "kill_reason": "timeout"}
    executions = [uuid.UUID(event["sandboxExecutionId"]) for event in events]
    assert executions == [executions[0]] * 5 + [executions[5]] * 2
    assert executions[0] != executions[5]
    assert {(event["version"], event["sandboxTeamId"], event["sandboxTemplateId"]) for event in events} == {
        ("v2", TEAM, "base")
    }

    assert await admin.expect(200, "GET /events/sandboxes?offset=1&limit=2") == [
        event | {"eventData": event["eventData"] | {"sandbox_metadata": {"user": "é"}}} for event in events[5:3:-1]
    ]
    filtered = await admin.expect(200, f"GET /events/sandboxes?types={CREATED}&types={KILLED}")
    assert short_types(filtered) == ["killed", "created"]
    await other_team.expect(404, f"GET /events/sandboxes/{sandbox.id}")
    assert await other_team.expect(200, "GET /events/sandboxes") == []

    copy = await installation.create(snapshot.template.id)
    (fork,) = await installation.fork(copy)
    await installation.suspend(fork)
    await clock.advance(1)
    await installation.kill(fork)
    killed = (await events_of(admin, fork.id))[-1]
    assert (killed["sandboxBuildId"], killed["eventData"]["kill_reason"]) == (snapshot.build.id, "request")
    assert killed["eventData"]["execution"]["execution_time"] == 0  # Its pause has reported the time.


async def test_team_metrics_count_what_ran_and_what_started(installation, clock, admin, other_team):
    start = int(clock.now.timestamp())
    lasting = await installation.create()
    await installation.create(team_id=OTHER_TEAM)
    await clock.advance(10)
    for brief in [await installation.create(), await installation.create()]:
        await installation.kill(brief)
    await clock.advance(10)
    await installation.suspend(lasting)
    await clock.advance(10)

    path = f"GET /teams/{TEAM}/metrics"
    steps = await admin.expect(200, f"{path}?start={start + 5}")
    assert [step["timestampUnix"] - start for step in steps] == [5, 10, 15, 20, 25, 30]
    assert [step["concurrentSandboxes"] for step in steps] == [1, 3, 1, 1, 0, 0]
    assert [step["sandboxStartRate"] for step in steps] == [0, 0.4, 0, 0, 0, 0]
    for metric, value in (("concurrent_sandboxes", 3), ("sandbox_start_rate", 0.4)):
        peak = await admin.expect(200, f"{path}/max?metric={metric}")
        assert peak == {"timestamp": steps[1]["timestamp"], "timestampUnix": start + 10, "value": value}
    for hours, step_seconds in ((1, 30), (6, 60), (12, 120), (24, 300), (168, 900)):
        first, second = (await admin.expect(200, f"{path}?start={start - hours * 3600}&end={start}"))[:2]
        assert second["timestampUnix"] - first["timestampUnix"] == step_seconds
    assert await admin.expect(200, f"{path}?start=0&end=5") == []
    assert (await admin.expect(200, f"{path}/max?start=0&end=5&metric=concurrent_sandboxes"))["value"] == 0
    await other_team.expect(403, path)
    await other_team.expect(403, f"{path}/max?metric=concurrent_sandboxes")


async def test_a_webhooks_attempts_are_listed_and_summed_up(installation, clock, admin, other_team):
    webhook = await admin.expect(201, "POST /events/webhooks", json=NEW_WEBHOOK)
    path = f"/events/webhooks/{webhook['id']}"
    assert (webhook["enabled"], webhook["teamId"], "s3cret" in str(webhook)) == (True, TEAM, False)
    installation.receivers.statuses[URL] = SILENT
    sandbox = await installation.create()
    installation.receivers.statuses.clear()
    await clock.advance(3600)
    await installation.kill(sandbox)
    await clock.settle()

    async def listed(**query):
        page = await admin.expect(200, f"GET {path}/deliveries", params=query)
        return [(group["eventType"], *(each["status"] for each in group["attempts"])) for group in page["data"]]

    assert await listed() == [(KILLED, "success"), (CREATED, "success", "failed")]
    assert await listed(orderAsc="true", deliveryStatus="success,failed", limit=1) == [(CREATED, "failed", "success")]
    assert await listed(deliveryStatus="failed") == [(CREATED, "failed")]
    assert await listed(eventType=KILLED) == await listed(start=clock.after(-5).isoformat()) == [(KILLED, "success")]
    assert await listed(end=clock.after(-3590).isoformat()) == [(CREATED, "failed")]
    first_page = await admin.expect(200, f"GET {path}/deliveries?limit=1")
    last_page = await admin.expect(200, f"GET {path}/deliveries?limit=1&cursor={first_page['nextCursor']}")
    assert last_page["nextCursor"] is None
    success, failure = last_page["data"][0]["attempts"]
    assert (failure["errorClass"], failure["durationMs"], failure["responseBody"]) == ("timeout", 10_000, None)
    assert (success["errorClass"], success["responseHttpStatusCode"], success["responseBody"]) == (None, 200, "thanks")

    sent = installation.receivers.requests[1]
    delivery = Delivery(await installation.engine.webhooks.get(TEAM, webhook["id"]), sent.event, 0, 0)
    headers, body = signed_request(delivery, sent.attempt_id, sent.secret)
    assert (headers["e2b-signature"], headers["e2b-delivery-id"]) == (signature("s3cret", body), success["id"])
    assert json.loads(success["requestHeaders"]) == headers | {"e2b-signature": "[REDACTED]"}
    assert (success["requestBody"], json.loads(body)["sandbox_id"]) == (body.decode(), sandbox.id)

    stats = await admin.expect(200, f"GET {path}/stats")
    assert (stats["total"], stats["failed"]) == (3, 1)
    assert stats["durationMs"] == {"minimum": 0, "average": pytest.approx(10_000 / 3), "maximum": 10_000}
    assert [(bucket["total"], bucket["failed"]) for bucket in stats["buckets"]] == [(2, 1), (1, 0)]

    for route in (f"GET {path}", f"PATCH {path}", f"DELETE {path}", f"GET {path}/deliveries", f"GET {path}/stats"):
        await other_team.expect(404, route)
    assert await other_team.expect(200, "GET /events/webhooks") == []
    assert await admin.expect(200, "GET /events/webhooks") == [webhook]


async def test_bad_input_is_refused_with_the_name_of_its_field(admin, anonymous, monkeypatch):
    webhook = await admin.expect(201, "POST /events/webhooks", json=NEW_WEBHOOK)
    path = f"/events/webhooks/{webhook['id']}"
    bad_fields = [("name", ""), ("name", "a\0"), ("url", "a.test"), ("events", []), ("events", ["created"])]
    for field, value in [*bad_fields, ("signatureSecret", ""), ("enabled", "yes")]:
        for route in ("POST /events/webhooks", f"PATCH {path}"):
            assert (await admin.expect(400, route, json=NEW_WEBHOOK | {field: value}))["message"].startswith(field)
    assert await admin.expect(200, "GET /events/webhooks") == [webhook]
    for route, queries in {
        "/events/sandboxes": ["limit=0", "limit=101", "offset=-1", "orderAsc=maybe", "types=created"],
        f"{path}/deliveries": ["cursor=x", "limit=101", "deliveryStatus=ok", "eventType=x", "start=2030-01-01T00:00"],
        f"{path}/stats": ["start=2200-01-01T00:00:00Z", "end=yesterday"],
        f"/teams/{TEAM}/metrics": ["start=-1", "start=9&end=8", f"end={10**20}"],
        f"/teams/{TEAM}/metrics/max": ["metric=cpu", "metric="],
    }.items():
        await anonymous.expect(401, f"GET {route}")
        for query in queries:
            assert (await admin.expect(400, f"GET {route}?{query}"))["message"].startswith(query.partition("=")[0])

    monkeypatch.setattr("hullbox.store.events.webhooks.MAX_WEBHOOKS_PER_TEAM", 1)
    assert "may have 1 webhooks" in (await admin.expect(400, "POST /events/webhooks", json=NEW_WEBHOOK))["message"]
