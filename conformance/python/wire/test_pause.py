import contextlib
import time
from datetime import datetime

import httpx

from support.copies import mark, marks
from support.target import (
    BOOT_SECONDS,
    LIFETIME_SECONDS,
    SERVER_ENV,
    START_SERVER,
    UNKNOWN_SANDBOX,
    WAIT_SECONDS,
    labelled,
    unique,
)
from support.wire import STREAM, Box, api, bash, body, frame, refusal, web

TRAFFIC_TOKEN = "E2B-Traffic-Access-Token"
PRIVATE = {"network": {"allowPublicTraffic": False}}
AUTO_RESUME = {"autoPause": True, "autoResume": {"enabled": True}}
HOUR, CENTURY = 3600, 100 * 365 * 86400


def seconds(earlier, later):
    return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()


def admitted(box):
    return box.routing(8000) | {TRAFFIC_TOKEN: box.created["trafficAccessToken"]}


def test_each_way_to_resume_keeps_the_tokens_and_sets_the_timeout():
    with Box.create(**PRIVATE) as box:
        path = f"/sandboxes/{box.id}"
        network = box.detail()["network"]
        # Each is shorter than the one before, which only a resume can bring about.
        for route, timeout in ((f"{path}/connect", 280), (f"/v2{path}/connect", 240), (f"{path}/resume", 200)):
            started = time.monotonic()
            box.pause()
            assert refusal(box.post("pause")) == 409
            paused = box.detail()
            resumed = body(api.post(route, json={"timeout": timeout}), 201)
            for key in ("sandboxID", "templateID", "envdAccessToken", "trafficAccessToken"):
                assert resumed[key] == box.created[key]
            running = box.detail()
            assert (running["state"], running["network"]) == ("running", network)
            assert -1 <= seconds(paused["endAt"], running["endAt"]) - timeout <= time.monotonic() - started + 1
        assert box.post("connect", timeout=60).status_code == 200
        assert refusal(box.post("resume", timeout=60)) == 409
        assert box.request("GET", "/envs").status_code == 200


def test_a_resume_changes_whether_the_timeout_pauses():
    with Box.create() as box:
        for options, expected in (({"autoPause": True}, "pause"), ({}, "pause"), ({"autoPause": False}, "kill")):
            box.pause()
            assert box.post("resume", timeout=300, **options).status_code == 201
            assert box.detail()["lifecycle"]["onTimeout"] == expected


def test_a_paused_sandbox_is_described_and_listed_until_it_is_killed():
    group = {"group": unique()}

    def listed(path, **query):
        query["metadata"] = "&".join(map("=".join, labelled(group).items()))
        return [(row["sandboxID"], row["state"]) for row in body(api.get(path, params=query))]

    started = time.monotonic()
    with Box.create(metadata=group) as older, Box.create(metadata=group) as newer:
        older.pause()
        found = older.detail()
        assert (found["state"], found["metadata"], found["expiresAt"]) == ("paused", labelled(group), None)
        assert 0 <= seconds(found["startedAt"], found["endAt"]) <= time.monotonic() - started + 1
        running, paused = [(newer.id, "running")], [(older.id, "paused")]
        assert listed("/v2/sandboxes") == listed("/v2/sandboxes", state="running,paused") == running + paused
        assert listed("/v2/sandboxes", state="paused") == paused
        assert listed("/v2/sandboxes", state="running") == listed("/sandboxes") == running
        assert refusal(older.post("timeout", timeout=60)) == 404

        assert api.delete(f"/sandboxes/{older.id}").status_code == 204
        assert listed("/v2/sandboxes") == running
        assert [refusal(older.post(action, timeout=60)) for action in ("pause", "connect", "resume")] == [404] * 3


def test_a_pause_ends_streams_and_closes_every_route_but_spares_the_processes():
    with Box.create(autoPause=True) as box:
        with box.start("exec sleep infinity") as process:
            box.pause()
            # The stream may be cut or closed, but it must neither hang nor report an exit.
            with contextlib.suppress(httpx.RemoteProtocolError, httpx.ReadError):
                for message in process.stream:
                    assert "end" not in message.get("event", {})

        responses = [
            box.request("GET", "/health"),
            box.request("GET", "/files", params={"path": "/etc/passwd"}),
            box.call("/filesystem.Filesystem/Stat", {"path": "/"}),
            box.request("POST", "/process.Process/Start", content=frame({"process": bash("true")}), headers=STREAM),
            web.get("/", headers=box.routing(8000)),
            web.get("/", headers={"Host": box.host(8000)}),
        ]
        gone = {"sandboxId": box.id, "message": "The sandbox was not found", "code": 502}
        assert [body(response, 502) for response in responses] == [gone] * 6

        body(box.post("connect", timeout=LIFETIME_SECONDS), 201)
        assert process.pid in [row["pid"] for row in body(box.call("/process.Process/List", {}))["processes"]]
        assert box.detail()["lifecycle"] == {"onTimeout": "pause", "autoResume": False}


def test_traffic_with_the_right_token_wakes_a_sandbox_for_at_least_five_minutes():
    with Box.create(timeout=200, **AUTO_RESUME, **PRIVATE) as box:
        box.sh(START_SERVER, envs=SERVER_ENV)
        envd, port, traffic_token = box.routing(49983), box.routing(8000), box.created["trafficAccessToken"]
        strangers = [
            *(envd | headers for headers in ({}, {"X-Access-Token": "wrong"}, {TRAFFIC_TOKEN: traffic_token})),
            *(port | headers for headers in ({}, {TRAFFIC_TOKEN: "wrong"}, {"X-Access-Token": box.token})),
        ]
        for headers, status in ((box.headers, 204), (admitted(box), 200)):
            box.pause()
            assert [web.get("/health", headers=each).status_code for each in strangers] == [403] * 6
            paused = box.detail()
            assert paused["state"] == "paused"
            assert web.get("/health", headers=headers).status_code == status
            running = box.detail()
            assert (running["state"], running["lifecycle"]) == ("running", {"onTimeout": "pause", "autoResume": True})
            assert 299 <= seconds(paused["endAt"], running["endAt"]) < 300 + WAIT_SECONDS


def test_after_a_disk_only_pause_only_a_connect_wakes_and_only_files_and_variables_remain():
    with Box.create(envVars={"KEPT": "variable"}, **AUTO_RESUME) as box:
        mark(box, "before")
        box.pause(memory=False)
        assert box.request("GET", "/health").is_error
        assert web.get("/", headers=box.routing(8000)).is_error
        paused = box.detail()
        assert (paused["state"], paused["pauseMode"]) == ("paused", "filesystem")
        booted = api.post(f"/sandboxes/{box.id}/connect", json={"timeout": LIFETIME_SECONDS}, timeout=BOOT_SECONDS)
        assert body(booted, 201)["envdAccessToken"] == box.token
        assert marks(box) == ["before", ""]
        assert box.sh("echo $KEPT $E2B_SANDBOX_ID") == f"variable {box.id}\n"


def test_a_retention_counts_only_while_paused():
    def retention():
        found = box.detail()
        left = found["expiresAt"] and round(seconds(found["endAt"], found["expiresAt"]) / HOUR) * HOUR
        return found["pausedRetentionSeconds"], left

    def put(value):
        return api.put(f"/sandboxes/{box.id}/paused-retention", json={"pausedRetentionSeconds": value})

    with Box.create(pausedRetentionSeconds=HOUR) as box:
        assert [refusal(put(value)) for value in (0, HOUR - 1, CENTURY + 1)] == [400] * 3
        assert retention() == (HOUR, None)
        box.pause()
        assert retention() == (HOUR, HOUR)
        for value in (CENTURY, None, 2 * HOUR):
            assert put(value).status_code == 204
            assert retention() == (value, value)
        body(box.post("connect", timeout=LIFETIME_SECONDS), 201)
        assert retention() == (2 * HOUR, None)
    assert refusal(put(HOUR)) == 404


def test_impossible_lifecycles_are_refused_at_creation():
    bad = [AUTO_RESUME | {"autoPauseMemory": False}, *({"pausedRetentionSeconds": n} for n in (HOUR - 1, CENTURY + 1))]
    request = {"templateID": "base", "metadata": labelled()}
    assert [refusal(api.post("/v2/sandboxes", json=request | fields)) for fields in bad] == [400] * 3


def test_an_unknown_sandbox_can_be_neither_paused_nor_resumed():
    path = f"/sandboxes/{UNKNOWN_SANDBOX}"
    assert [refusal(api.post(f"{path}/pause")), refusal(api.post(f"{path}/resume", json={"timeout": 60}))] == [404] * 2
