"""The native API's routes for one sandbox."""

import pytest

from tests.harness.teams import key_of_another_team

ROUTES = [("GET", ""), ("PATCH", ""), ("POST", "/pause"), ("POST", "/suspend"), ("POST", "/wake")]


def refusal(reply):
    assert reply.json().keys() == {"code", "message"}
    return reply.status_code, reply.json()["code"]


def test_each_route_needs_a_key_of_the_sandboxs_team(server, shared_sandbox):
    other = key_of_another_team(server)
    for method, suffix in ROUTES:
        path = f"/v1/sandboxes/{shared_sandbox.sandbox_id}{suffix}"
        assert refusal(server.request(method, path, key=None)) == (401, "unauthenticated")
        assert refusal(server.request(method, path, key=other)) == (404, "not_found")
        assert refusal(server.request(method, f"/v1/sandboxes/nothing{suffix}")) == (404, "not_found")
    assert refusal(server.request("POST", "/v1/drain", key=None)) == (401, "unauthenticated")
    assert refusal(server.request("POST", "/v1/drain", key=other)) == (403, "forbidden")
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
    before = server.native(shared_sandbox.sandbox_id)
    reply = server.request(method, f"/v1/sandboxes/{shared_sandbox.sandbox_id}{suffix}", content=body)
    assert (refusal(reply)[0], cause in reply.json()["message"]) == (status, True), reply.text
    assert server.native(shared_sandbox.sandbox_id) == before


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
    assert woken | {"timeout_at": running["timeout_at"]} == running


def test_a_sandboxs_own_v1_paths_are_its_own(server, shared_sandbox):
    routing = {"E2b-Sandbox-Id": shared_sandbox.sandbox_id, "E2b-Sandbox-Port": "8000"}
    assert "port is not open" in server.request("GET", "/v1/drain", headers=routing).text
