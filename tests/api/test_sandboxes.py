"""The native API's routes for sandboxes."""

from itertools import islice

import pytest
from e2b import Sandbox

from tests.harness.contract import following
from tests.harness.teams import key_of_another_team
from tests.harness.waiting import wait_until
from tests.harness.work import sh


def refusal(reply):
    assert reply.json().keys() == {"code", "message"}
    return reply.status_code, reply.json()["code"]


def test_a_key_may_be_a_bearer_token(server, shared_sandbox):
    bearer = {"Authorization": f"Bearer {server.key}"}
    reply = server.request("GET", f"/v1/sandboxes/{shared_sandbox.sandbox_id}", key=None, headers=bearer)
    assert reply.json()["state"] == "running"


@pytest.mark.parametrize(
    ("method", "suffix", "body", "status", "cause"),
    [
        ("POST", "/suspend", b'{"memory": "no"}', 400, "memory"),
        ("POST", "/suspend", b"{", 400, "The request body"),
        ("PATCH", "", b'{"idle_suspend_seconds": -1}', 400, "idle period"),
        ("PATCH", "", b'{"idle_suspend_seconds": 1%s}' % (b"0" * 30), 400, "idle period"),
        ("POST", "/wake", b"", 409, "Cannot wake a sandbox that is running"),
        ("PUT", "", b"", 405, "Method Not Allowed"),
        ("POST", "/dance", b"", 404, "Not Found"),
    ],
)
def test_bad_requests_name_the_cause_and_change_nothing(server, shared_sandbox, method, suffix, body, status, cause):
    before = server.record(shared_sandbox.sandbox_id)
    reply = server.request(method, f"/v1/sandboxes/{shared_sandbox.sandbox_id}{suffix}", content=body)
    assert (refusal(reply)[0], cause in reply.json()["message"]) == (status, True), reply.text
    assert server.record(shared_sandbox.sandbox_id) == before


def test_a_pause_stops_the_timeout_and_a_wake_lets_it_go_on(server, sandbox):
    running = server.native(sandbox.sandbox_id)
    paused = server.native(sandbox.sandbox_id, "pause")
    woken = server.native(sandbox.sandbox_id, "wake")
    assert (running["cause"], running["stopped_at"], running["idle_suspend_seconds"]) == (None, None, 6 * 3600)
    assert (paused["cause"], paused["memory"], paused["timeout_at"], paused["wakes_on_use"]) == (
        "request",
        "kept",
        None,
        False,
    )
    assert woken["timeout_at"] > running["timeout_at"] > paused["stopped_at"] > running["created_at"]
    assert 0 < woken["timeout_remaining_seconds"] <= paused["timeout_remaining_seconds"]
    assert woken | {name: running[name] for name in ("timeout_at", "timeout_remaining_seconds")} == running


def test_a_sandboxs_own_v1_paths_are_its_own(server, shared_sandbox):
    routing = {"E2b-Sandbox-Id": shared_sandbox.sandbox_id, "E2b-Sandbox-Port": "8000"}
    assert "port is not open" in server.request("GET", "/v1/drain", headers=routing).text


def test_a_native_sandbox_has_no_timeout_is_e2bs_too_and_its_team_hears_of_it(server):
    other = key_of_another_team(server)
    with following(server, "/v1/events") as events, following(server, "/v1/events", key=other) as others:
        start, _, _ = next(events)
        asked = {"metadata": {"a b": "c&d"}, "env": {"A": "1"}, "network": {"default": "deny"}}
        made = server.api("POST /sandboxes", 201, headers=(once := {"Idempotency-Key": start + "k"}), **asked)
        assert server.api("POST /sandboxes", headers=once, **asked) == made
        assert server.api("POST /sandboxes", 422, headers=once)["code"] == "key_reused"
        name = made["id"]
        assert (made["timeout_at"], made["idle_suspend_seconds"]) == (None, 6 * 3600)
        assert [one.end_at.year for one in Sandbox.list().next_items() if one.sandbox_id == name] == [9999]

        server.api(f"PATCH /sandboxes/{name}", idle_suspend_seconds=1)
        wait_until(lambda: server.state(name) == "suspended", "it is idle")
        server.api(f"PATCH /sandboxes/{name}", idle_suspend_seconds=0)
        sandbox = Sandbox.connect(name, timeout=5)
        server.native(name, "pause")
        assert (sh(sandbox.connect(timeout=5), "echo $A"), server.native(name)["timeout_at"]) == ("1", None)

        (fork,) = server.native(name, "fork", expect=201)["sandboxes"]
        assert (fork["timeout_at"], server.api(f"GET /sandboxes/{fork['id']}/network")["default"]) == (None, "deny")
        first = server.api("GET /sandboxes", params=(query := {"metadata.a b": "c&d", "limit": 1}))
        second = server.api("GET /sandboxes", params=query | {"after": first["next"]})
        assert ([page["sandboxes"][0]["id"] for page in (first, second)], second["next"]) == ([fork["id"], name], None)
        assert server.api("GET /sandboxes", params=query | {"state": "paused"})["sandboxes"] == []
        server.api(f"DELETE /sandboxes/{fork['id']}", 204)
        Sandbox.set_timeout(name, 1)

        heard = list(islice(events, 12))
        assert " ".join(kind for _, kind, data in heard if data["sandbox_id"] == name) == (
            "created changed suspended changed woke paused woke snapshotted changed deleted"
        )
        theirs = server.api("POST /sandboxes", key=other)["id"]
        assert [data and data["sandbox_id"] for _, _, data in islice(others, 2)] == [None, theirs]
        server.api(f"DELETE /sandboxes/{theirs}", key=other)
    with following(server, "/v1/events", last_id=heard[3][0]) as events:
        assert list(islice(events, 9))[1:] == heard[4:]
    assert server.api(f"GET /sandboxes/{name}/logs")["entries"][-1]["message"] == "Sandbox killed: its timeout passed"


def test_a_policy_that_has_changed_meanwhile_is_not_replaced(server, shared_sandbox):
    read = server.api(f"GET {(path := f'/sandboxes/{shared_sandbox.sandbox_id}/network')}")
    assert server.api(f"PUT {path}", **read)["version"] == read["version"] + 1
    assert server.api(f"PUT {path}", 409, **read)["code"] == "conflict"


def test_files_go_in_and_out_and_never_become_a_page(server, shared_sandbox):
    base, content = f"/v1/sandboxes/{shared_sandbox.sandbox_id}", b"<script>\xff" * 50_000
    written = server.request("PUT", f"{base}/files?path=new/a.html", content=content).json()
    assert (written["path"], written["owner"], written["size_bytes"]) == ("/home/user/new/a.html", "user", len(content))
    assert server.request("GET", f"{base}/entries?path=new").json()["entries"] == [written]
    read = server.request("GET", f"{base}/files?path=new/a.html")
    assert (read.content, read.headers["content-security-policy"]) == (content, "sandbox")
    assert refusal(server.request("PUT", f"{base}/archive?path=new", content=b"x" * 2000)) == (400, "invalid")
    assert server.request("DELETE", f"{base}/files?path=new").status_code == 204
    for route in ("files", "entries", "archive"):
        assert refusal(server.request("GET", f"{base}/{route}?path=new")) == (404, "not_found")
    (sample,) = server.request("GET", f"{base}/metrics?seconds=0").json()["samples"]
    assert 0 < sample["memory_used_bytes"] < sample["memory_total_bytes"] <= 512 << 20
