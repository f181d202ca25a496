"""Checks that real VMs are suspended when idle and end at their timeouts. `tests/unit/engine` has the timing rules."""

import socket
import time
from datetime import UTC, datetime
from functools import partial

import pytest
from e2b import Sandbox

from tests.harness.waiting import wait_until
from tests.harness.work import sh, start_counter, visit


def set_idle(server, sandbox, seconds):
    reply = server.request("PATCH", f"/v1/sandboxes/{sandbox.sandbox_id}", json={"idle_suspend_seconds": seconds})
    assert reply.status_code == 200, reply.text
    return reply.json()["idle_suspend_seconds"]


def wait_for_state(server, sandbox, state):
    wait_until(lambda: server.state(sandbox.sandbox_id) == state, f"it is {state}")
    return server.native(sandbox.sandbox_id) if state != "deleted" else None


def test_an_idle_sandbox_is_suspended_looks_running_and_wakes_at_its_next_use(server, sandbox):
    word, ends_at = start_counter(sandbox), sandbox.get_info().end_at
    assert set_idle(server, sandbox, 1) == 1
    assert wait_for_state(server, sandbox, "suspended")["cause"] == "idle"
    assert set_idle(server, sandbox, None) == 6 * 3600

    info = sandbox.get_info()
    assert (info.state, info.end_at, sandbox.get_metrics()) == ("running", ends_at, [])
    assert server.messages(sandbox.sandbox_id)[-2] == "Sandbox suspended: it was idle"
    assert server.request("GET", "/health", key=None, headers={"E2b-Sandbox-Id": sandbox.sandbox_id}).status_code == 204
    assert server.state(sandbox.sandbox_id) == "suspended"

    assert sh(sandbox, "echo awake") == "awake"
    assert visit(server, sandbox.sandbox_id).text == f"{word} 1"
    assert sandbox.get_info().end_at == ends_at


@pytest.mark.manual
def test_each_kind_of_use_keeps_a_sandbox_awake(own_server):
    with own_server.start(idle_suspend_seconds=10).as_default():
        kinds = ("cpu", "packets", "stream", "silent connection", "requests", "exempt")
        used = {kind: Sandbox.create(timeout=1200) for kind in kinds}
    set_idle(own_server, used["exempt"], 0)
    sh(used["cpu"], "while :; do :; done >/dev/null 2>&1 &")
    sh(used["packets"], "while sleep 2; do echo >/dev/udp/169.254.72.1/9; done >/dev/null 2>&1 &")
    stream = used["stream"].commands.run("sleep 1000", background=True, timeout=0)
    sh(used["silent connection"], "socat -u TCP-LISTEN:8000 /dev/null >/dev/null 2>&1 &")
    wait_until(lambda: ":8000" in sh(used["silent connection"], "ss -ltn"), "it listens")

    def is_suspended(sandbox):
        assert used["requests"].is_running()
        time.sleep(0.5)
        return own_server.state(sandbox.sandbox_id) == "suspended"

    with socket.create_connection(("localhost", own_server.port)) as connection:
        connection.sendall(f"GET / HTTP/1.1\r\nHost: 8000-{used['silent connection'].sandbox_id}.x\r\n\r\n".encode())
        assert used["requests"].is_running()  # This wakes it, since it was not used while the others were set up.
        before = {kind: own_server.messages(sandbox.sandbox_id) for kind, sandbox in used.items()}
        # Two whole periods pass while others are made and suspended, one of them after a pause.
        for cause in ("idle", "request"):
            unused = own_server.create()
            if cause == "request":
                own_server.native(unused.sandbox_id, "pause")
            wait_until(partial(is_suspended, unused), "an unused one is suspended")
            assert own_server.native(unused.sandbox_id)["cause"] == cause
        assert {kind: own_server.messages(sandbox.sandbox_id) for kind, sandbox in used.items()} == before
    stream.disconnect()
    wait_for_state(own_server, used["stream"], "suspended")
    wait_for_state(own_server, used["silent connection"], "suspended")


def test_the_timeout_of_a_sandbox_that_we_suspended_goes_on(server):
    doomed, kept = server.create(), server.create(autoPause=True, autoResume={"enabled": True})
    word = start_counter(kept)
    server.request("POST", "/v1/drain")
    for sandbox in (doomed, kept):
        sandbox.set_timeout(0)
    wait_for_state(server, doomed, "deleted")
    wait_until(lambda: kept.get_info().state == "paused", "it is paused")
    assert visit(server, kept.sandbox_id).text == f"{word} 1"
    assert (kept.get_info().end_at - datetime.now(UTC)).total_seconds() > 1000


def test_a_paused_sandbox_shows_when_its_retention_ends(server):
    sandbox = server.create(pausedRetentionSeconds=3600)
    sandbox.pause()
    until = datetime.fromisoformat(server.native(sandbox.sandbox_id)["retained_until"])
    assert 3500 < (until - datetime.now(UTC)).total_seconds() <= 3600
