import time
import uuid
from datetime import datetime

import pytest

from support.target import LIFETIME_SECONDS, labelled, wait_for
from support.wire import Box, api, body, refusal

PREFIX = "sandbox.lifecycle."


def events(path: str, **query) -> list[dict]:
    return body(api.get(f"/events/sandboxes{path}", params=query))


@pytest.fixture(scope="module")
def history():
    """The events of a sandbox that has lived a whole life, oldest first."""
    with Box.create(metadata={"customer": "é"}) as box:
        assert box.post("timeout", timeout=LIFETIME_SECONDS).status_code == 204
        box.pause()
        body(box.post("resume", timeout=LIFETIME_SECONDS), 201)
    wait_for(lambda: events(f"/{box.id}", types=PREFIX + "killed"), "the last event")
    return events(f"/{box.id}", orderAsc="true")


def test_a_sandboxs_life_is_reported_in_order(history):
    assert [event["type"].removeprefix(PREFIX) for event in history] == [
        "created",
        "updated",
        "paused",
        "resumed",
        "killed",
    ]
    times = [datetime.fromisoformat(event["timestamp"]) for event in history]
    assert times == sorted(times)
    assert len({uuid.UUID(event["id"]) for event in history}) == 5
    for event in history:
        assert (event["version"], event["eventData"]["sandbox_metadata"]) == ("v2", labelled({"customer": "é"}))
        assert event.keys() >= {"sandboxId", "sandboxTemplateId", "sandboxBuildId", "sandboxTeamId"}
    assert datetime.fromisoformat(history[1]["eventData"]["set_timeout"]) > times[-1]


def test_a_pause_and_a_kill_each_end_an_execution(history):
    created, _, paused, resumed, killed = history
    assert created["sandboxExecutionId"] == paused["sandboxExecutionId"] != resumed["sandboxExecutionId"]
    assert resumed["sandboxExecutionId"] == killed["sandboxExecutionId"]
    assert killed["eventData"]["kill_reason"] == "request"
    first, second = paused["eventData"]["execution"], killed["eventData"]["execution"]
    assert datetime.fromisoformat(first["started_at"]) < datetime.fromisoformat(second["started_at"])
    for execution in (first, second):
        assert min(execution["vcpu_count"], execution["memory_mb"], execution["execution_time"]) > 0


def test_events_are_paged_and_filtered(history):
    path = f"/{history[0]['sandboxId']}"
    assert events(path) == history[::-1]
    assert events(path, orderAsc="true", offset=1, limit=2) == history[1:3]
    assert events(path, types=[PREFIX + "created", PREFIX + "paused"]) == [history[2], history[0]]
    assert history[3] in events("", types=PREFIX + "resumed", limit=100)
    assert [refusal(api.get("/events/sandboxes", params={"limit": limit})) for limit in (0, 101)] == [400, 400]


def test_team_metrics_count_the_sandbox(history):
    path = f"/teams/{history[0]['sandboxTeamId']}/metrics"
    period = {"start": int(datetime.fromisoformat(history[0]["timestamp"]).timestamp()) - 60, "end": int(time.time())}
    steps = wait_for(lambda: body(api.get(path, params=period)), "a step")
    assert all(datetime.fromisoformat(step["timestamp"]).timestamp() == step["timestampUnix"] for step in steps)
    for metric, field in (("concurrent_sandboxes", "concurrentSandboxes"), ("sandbox_start_rate", "sandboxStartRate")):
        assert body(api.get(f"{path}/max", params=period | {"metric": metric}))["value"] > 0
        assert max(step[field] for step in steps) > 0
    assert refusal(api.get(f"{path}/max", params={"metric": "unknown"})) == 400
    assert refusal(api.get(f"/teams/{uuid.uuid4()}/metrics")) == 403
