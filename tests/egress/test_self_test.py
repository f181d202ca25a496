"""`hullbox doctor --self-test` passes on a sound server, says which step fails on another, and leaves no sandbox."""

import re

from tests.harness.server import hullbox


def self_test(server, **settings):
    """Return the finished command, and each step's outcome."""
    before = server.sandbox_ids()
    done = hullbox("doctor", "--self-test", "--data-dir", server.layout.root, **settings)
    report = done.stdout.partition("--- Self-test report")[2]
    assert (server.sandbox_ids(), server.world.connections) == (before, [])
    assert not re.search(r"e2b_|\bi[a-z0-9]{20}\b|localhost|/var/", report)
    return done, dict(re.findall(r"^([a-z ]+?) +\d+\.\d\d s  (.*)", report, re.MULTILINE))


def test_every_step_passes(server):
    done, outcomes = self_test(server)
    assert done.returncode == 0, done.stdout + done.stderr
    assert outcomes == dict.fromkeys(
        ["create", "command", "denied connection", "suspend", "wake", "fork", "delete"], "ok"
    )


def test_a_step_that_fails_is_named_with_its_cause(server):
    server.api("POST /teams", name="self-test", quota={"running_sandboxes": 1})
    done, outcomes = self_test(server, team="self-test")
    assert (done.returncode, outcomes["fork"], outcomes["delete"]) == (1, "failed with status 429", "ok")
    assert re.search("The step 'fork' failed: .*quota", done.stderr)
    server.api("DELETE /teams/self-test")  # This is refused if the team has a sandbox left.
