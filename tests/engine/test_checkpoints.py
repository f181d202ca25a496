"""A rollback puts a real guest's memory, processes and disk back in place."""

import json
import os

import pytest
from e2b import Volume

from hullbox.host import extents
from tests.harness.waiting import wait_until
from tests.harness.work import Work, sh, visit

MIB = 1 << 20


def checkpoints(server, sandbox):
    return server.api(f"GET /sandboxes/{sandbox.sandbox_id}/checkpoints")["checkpoints"]


@pytest.mark.lab
def test_a_rollback_restores_memory_processes_and_disk_and_keeps_later_checkpoints(server, sandbox):
    work = Work(server, sandbox)
    server.native(sandbox.sandbox_id, "checkpoints", expect=201, name="first")
    assert visit(server, sandbox.sandbox_id).text == f"{work.word} 1"
    work.write(sandbox, "second")
    second = server.native(sandbox.sandbox_id, "checkpoints", expect=201)["id"]
    sh(sandbox, "pkill perl; rm -r unsynced /usr/bin/perl", user="root", cwd="/home/user")

    server.native(sandbox.sandbox_id, "rollback", checkpoint="first")
    work.assert_goes_on(sandbox, visits=1, text="first")
    server.native(sandbox.sandbox_id, "rollback", checkpoint=second)
    work.assert_goes_on(sandbox, visits=2, text="second")
    assert sh(sandbox, "sync; echo 3 >/proc/sys/vm/drop_caches; perl -e 'print 7'", user="root") == "7"


def test_the_command_line_undoes_a_command_and_forks_from_before_it(server, sandbox):
    sandbox_id = sandbox.sandbox_id
    sandbox.files.write("notes", "kept")
    server.cli("checkpoints", "auto", sandbox_id, "--before-commands", "--keep", "2")
    for script in ("true", "true"):
        sh(sandbox, script)
    server.cli("exec", sandbox_id, "rm notes")
    server.cli("checkpoints", "auto", sandbox_id, "--off")
    older, last = json.loads(server.cli("checkpoints", "list", sandbox_id, "--json").stdout)
    server.cli("checkpoints", "rename", sandbox_id, last["id"], "before-rm")
    server.cli("checkpoints", "rm", sandbox_id, older["id"])
    server.cli("checkpoint", sandbox_id, "after-rm")

    copy_id = server.cli("fork", sandbox_id, "--checkpoint", "before-rm").stdout.strip()
    assert server.request("GET", f"/v1/sandboxes/{copy_id}/files?path=notes").text == "kept"
    assert not sandbox.files.exists("notes")
    assert server.cli("rollback", sandbox_id, "before-rm").stdout == f"{sandbox_id} is back at before-rm\n"
    assert sandbox.files.read("notes") == "kept"
    assert [each["name"] for each in checkpoints(server, sandbox)] == ["before-rm", "after-rm"]


def test_a_rollback_ends_open_streams_and_leaves_volumes_as_they_are(server):
    volume = Volume.create("not-rolled-back")
    sandbox = server.create(volumeMounts=[{"name": volume.name, "path": "/v"}])
    sh(sandbox, "echo before >/v/file; cat /v/file")
    server.native(sandbox.sandbox_id, "checkpoints", expect=201, name="first")
    sh(sandbox, "echo afterwards >/v/file")
    waiting = sandbox.commands.run("sleep 999", background=True, timeout=0)

    server.native(sandbox.sandbox_id, "rollback", checkpoint="first")
    with pytest.raises(Exception, match="rolled back to a checkpoint"):
        waiting.wait()
    assert (sandbox.commands.list(), sh(sandbox, "cat /v/file")) == ([], "afterwards")
    sandbox.kill()
    Volume.destroy(volume.volume_id)


def test_a_checkpoint_takes_the_space_of_what_changed_since_the_last_one(server, sandbox):
    directory = server.layout.storage / "snapshots"
    sh(sandbox, "head -c 40M /dev/urandom >large")
    taken = []
    for _ in range(2):
        before = set(directory.iterdir())
        server.native(sandbox.sandbox_id, "checkpoints", expect=201)
        (snapshot,) = set(directory.iterdir()) - before
        taken.append(snapshot)

    for name in ("memory", "disk"):
        with (taken[0] / name).open("rb") as first, (taken[1] / name).open("rb") as second:
            assert os.fstat(first.fileno()).st_blocks * 512 > 40 * MIB
            assert sum(end - start for start, end in extents.differences(first.fileno(), second.fileno())) < 10 * MIB
    sandbox.kill()
    wait_until(lambda: not any(path.exists() for path in taken), "the checkpoints have gone with their sandbox")


@pytest.mark.manual
def test_checkpoints_at_an_interval_stop_when_the_sandbox_is_idle_and_let_it_be_suspended(server, sandbox):
    setting = {"auto_checkpoints": {"interval_seconds": 5}, "idle_suspend_seconds": 20}
    server.api(f"PATCH /sandboxes/{sandbox.sandbox_id}", **setting)
    wait_until(lambda: checkpoints(server, sandbox), "the first is taken")
    sandbox.files.write("notes", "kept")
    wait_until(lambda: server.state(sandbox.sandbox_id) == "suspended", "it is idle")
    taken = checkpoints(server, sandbox)
    assert len(taken) in (2, 3)
    server.native(sandbox.sandbox_id, "rollback", checkpoint=taken[-1]["id"])
    assert sandbox.files.read("notes") == "kept"
