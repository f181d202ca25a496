"""What real clients do in a real guest is in the timeline, also after the sandbox is deleted."""

import json

import pytest
from e2b import CommandExitException, PtySize

from tests.harness.contract import following
from tests.harness.marks import in_the_lab_by_hand
from tests.harness.server import hullbox
from tests.harness.waiting import wait_until


def entries(server, sandbox_id, **query):
    return server.api(f"GET /sandboxes/{sandbox_id}/timeline", params={"limit": 1000, **query})["entries"]


def end_of(server, sandbox_id, command):
    def find():
        ends = [one for one in entries(server, sandbox_id, kind="command") if one["action"] == "ended"]
        return next((one["fields"] for one in ends if one["fields"]["command"] == command), None)

    return wait_until(find, f"the end of {command!r} is recorded")


@in_the_lab_by_hand
def test_the_timeline_tells_what_both_apis_did_after_a_rollback_and_a_delete(server, where):
    sandbox = server.create(envVars={"TOKEN": "of-the-sandbox"})
    path = f"/v1/sandboxes/{sandbox.sandbox_id}"
    with following(server, f"{path}/timeline/events") as events:
        checkpoint = server.request("POST", f"{path}/checkpoints").json()
        sandbox.files.write("/tmp/a", "content")
        sandbox.files.rename("/tmp/a", "/tmp/b")
        assert sandbox.files.read("/tmp/b") == "content"
        server.request("PUT", f"{path}/files?path=/tmp/c", content=b"12")
        assert server.request("GET", f"{path}/files?path=/tmp/none").status_code == 404
        script = "printf ${TOKEN:0:5}; sleep 0.1; echo ${TOKEN:5} $OWN; id -un >&2; exit 3"
        with pytest.raises(CommandExitException):
            sandbox.commands.run(script, envs={"OWN": "of-the-command"}, user="root", cwd="/tmp")
        assert server.cli("exec", "-i", sandbox.sandbox_id, "cat", input="sent-as-input").stdout == "sent-as-input"
        terminal = sandbox.pty.create(PtySize(24, 80))
        sandbox.pty.send_stdin(terminal.pid, b"echo typed-in-terminal; exit\n")
        terminal.wait()
        server.request("POST", f"{path}/rollback", json={"checkpoint": checkpoint["id"]})
        sandbox.kill()
        *followed, last = [(name, data) for _, name, data in events]

    text = server.cli("timeline", "--json", sandbox.sandbox_id).stdout
    told = list(map(json.loads, text.splitlines()))
    assert (followed, last) == ([("entry", entry) for entry in told], ("end", {}))
    assert [entry["action"] for entry in told] == [
        *("created", "checkpointed", "write", "move", "read", "write", "read"),
        *("started", "ended") * 3,
        *("rolled_back", "deleted"),
    ]
    assert [entry["fields"].get("size_bytes") for entry in told[2:7]] == [7, None, 7, 2, None]
    assert "/tmp/none" in told[6]["fields"]["error"]
    failed, fed, typed = (entry["fields"] for entry in told[8:13:2])
    assert (failed["command"], failed["user"], failed["cwd"], failed["exit_code"]) == (script, "root", "/tmp", 3)
    assert (failed["stdout"]["start"], failed["stderr"]["start"]) == ("[masked:TOKEN] [masked:OWN]\n", "root\n")
    assert (fed["output_withheld"], typed["output_withheld"]) == ("stdin", "terminal")
    assert [secret for secret in ("of-the-", "sent-as-input", "typed-in", "content") if secret in text] == []
    assert "    stderr | root" in server.cli("timeline", sandbox.sandbox_id).stdout.splitlines()


def test_commands_that_nobody_reads_are_recorded_with_their_end(server, sandbox):
    server.api(f"POST /sandboxes/{sandbox.sandbox_id}/commands", 201, command="seq 20000; exit 4")
    script = "until [ -e /tmp/go ]; do sleep 0.1; done; echo later; exit 5"
    sandbox.commands.run(script, background=True).disconnect()
    unread = end_of(server, sandbox.sandbox_id, "seq 20000; exit 4")
    stdout = unread["stdout"]
    assert (unread["exit_code"], stdout["start"][:4], stdout["end"][-6:]) == (4, "1\n2\n", "20000\n")
    assert len(stdout["start"] + stdout["end"]) + stdout["omitted_bytes"] == 108_894
    sandbox.files.write("/tmp/go", "")
    left = end_of(server, sandbox.sandbox_id, script)
    assert (left["exit_code"], left["stdout"]["start"]) == (5, "later\n")


@pytest.mark.manual
def test_both_ends_of_unread_output_are_kept_and_an_endless_command_lets_the_sandbox_idle(server, sandbox):
    start = f"POST /sandboxes/{sandbox.sandbox_id}/commands"
    server.api(start, 201, command="seq 1000000")
    stdout = end_of(server, sandbox.sandbox_id, "seq 1000000")["stdout"]
    assert (stdout["start"][:4], stdout["omitted_bytes"], stdout["end"][-8:]) == ("1\n2\n", None, "1000000\n")
    server.api(f"PATCH /sandboxes/{sandbox.sandbox_id}", idle_suspend_seconds=4)
    server.api(start, 201, command="sleep infinity")
    wait_until(lambda: server.state(sandbox.sandbox_id) == "suspended", "the sandbox is suspended for being idle")
    sandbox.kill()
    assert entries(server, sandbox.sandbox_id, kind="command")[-1]["fields"]["reason"] == "sandbox_deleted"


@pytest.mark.manual
def test_a_killed_front_end_leaves_a_gap(server, sandbox):
    sandbox.commands.run("true")
    end_of(server, sandbox.sandbox_id, "true")
    front_end = server.child("front")
    front_end.kill()
    wait_until(lambda: not front_end.is_running() and server.is_healthy(), "the front end is back")
    assert [entry["action"] for entry in entries(server, sandbox.sandbox_id)] == [
        "created",
        "started",
        "ended",
        "crash",
    ]


@pytest.mark.manual
def test_the_benchmark_compares_a_command_with_the_timeline_on_and_off(server):
    done = hullbox("bench", "--json", "--only", "timeline", data_dir=server.layout.root)
    (measure,) = json.loads(done.stdout)["measures"]
    print(measure)
    assert (measure["count"], measure["baseline"]["count"]) == (200, 200)
