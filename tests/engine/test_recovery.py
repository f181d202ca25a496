"""Faults around a running server."""

import os
import signal
import sqlite3
from contextlib import closing

import pytest
from e2b import RateLimitException, Sandbox, SandboxException, TimeoutException

from tests.harness.leftovers import assert_returns_to, assert_settles, holdings
from tests.harness.waiting import wait_until
from tests.harness.work import start_counter, visit


def records(server):
    with closing(sqlite3.connect(server.layout.database)) as database:
        return dict(database.execute("SELECT id, coalesce(intent, end_reason) FROM sandboxes"))


@pytest.mark.usefixtures("without_pools")
def test_fifty_cycles_leave_nothing_behind(server):
    def cycle():
        with Sandbox.create() as sandbox:
            sandbox.files.write("note", sandbox.sandbox_id)
            assert sandbox.files.read("note") == sandbox.sandbox_id

    cycle()
    before = holdings(server)
    for _ in range(50):
        cycle()
    assert_returns_to(server, before)


@pytest.mark.usefixtures("without_pools")
def test_the_leak_check_sees_a_sandbox(server):
    before = holdings(server)
    Sandbox.create()
    changed = {kind for kind, held in holdings(server).items() if held != before[kind]}
    assert changed >= {"children", "vm processes", "namespaces", "cgroups", "files"}


@pytest.mark.usefixtures("without_pools")
def test_a_failed_create_leaves_nothing_behind(server):
    (state,) = server.layout.storage.glob("templates/*-2x512/state")
    intact = state.read_bytes()
    before, recorded = holdings(server), records(server)
    os.truncate(state, 100)
    try:
        with pytest.raises(SandboxException, match="500: The VM did not restore"):
            Sandbox.create()
    finally:
        state.write_bytes(intact)
    assert_returns_to(server, before)
    assert records(server) == recorded


@pytest.mark.parametrize(
    ("settings", "admitted", "reason"),
    [
        ({"max_sandboxes": 1}, 1, "limit of 1 sandboxes"),
        ({"memory_overcommit": 0.0001}, 0, "Not enough memory"),
        ({"min_free_disk_mib": 10**12}, 0, "Not enough disk space"),
    ],
)
def test_no_capacity_is_429_with_the_reason(own_server, settings, admitted, reason):
    with own_server.start(**settings).as_default():
        for _ in range(admitted):
            Sandbox.create()
        with pytest.raises(RateLimitException, match=reason):
            Sandbox.create()
    assert len(own_server.sandbox_ids()) == admitted
    assert_settles(own_server)


def test_a_host_that_is_short_of_memory_ends_warm_vms_suspends_sandboxes_and_refuses_more(own_server):
    sandbox = own_server.start().create()
    word = start_counter(sandbox)
    own_server.stop()
    own_server.start(min_free_memory_mib=10**9)
    wait_until(lambda: own_server.state(sandbox.sandbox_id) == "suspended", "it is suspended")
    assert own_server.messages(sandbox.sandbox_id)[-1] == "Sandbox suspended: its host was short of memory"
    with own_server.as_default(), pytest.raises(RateLimitException, match="short of memory"):
        Sandbox.create()
    assert own_server.api("GET /workers")["workers"][0]["vms"] == 0

    own_server.stop()
    assert visit(own_server.start(), sandbox.sandbox_id).text == f"{word} 1"


def test_killing_any_of_the_servers_processes_harms_no_vm(own_server):
    with own_server.start().as_default():
        sandbox = Sandbox.create()
    sandbox.files.write("/dev/shm/note", "in memory")

    for role in ("worker", "gateway", "front"):
        (victim := own_server.child(role)).kill()
        wait_until(lambda: own_server.child(role) not in (None, victim) and own_server.is_healthy(), "it is back")  # noqa: B023
        assert sandbox.files.read("/dev/shm/note") == "in memory"
    for number in (signal.SIGKILL, signal.SIGTERM):
        own_server.stop(number)
        own_server.start()
        assert sandbox.commands.run("cat /dev/shm/note").stdout == "in memory"


def test_a_damaged_template_snapshot_is_built_again_at_the_next_start(own_server):
    own_server.start()
    os.truncate(next(own_server.layout.storage.glob("templates/*-2x512/state")), 100)
    own_server.stop()
    with own_server.start().as_default():
        assert Sandbox.create().commands.run("echo rebuilt").stdout == "rebuilt\n"


def test_a_stopping_server_says_so_to_a_running_command(own_server):
    with own_server.start().as_default():
        command = Sandbox.create().commands.run("sleep 600", background=True, timeout=0)
    own_server.stop()
    with pytest.raises(TimeoutException, match="The server is stopping"):
        command.wait()


def test_a_restart_finishes_or_undoes_what_was_under_way(own_server):
    with own_server.start().as_default():
        creating, deleting, unknown, expired = (Sandbox.create().sandbox_id for _ in range(4))
    own_server.stop(signal.SIGKILL)
    with closing(sqlite3.connect(own_server.layout.database)) as database, database:
        database.execute("UPDATE sandboxes SET intent = 'create' WHERE id = ?", [creating])
        database.execute("UPDATE sandboxes SET intent = 'delete', end_reason = 'killed' WHERE id = ?", [deleting])
        database.execute("DELETE FROM sandboxes WHERE id = ?", [unknown])
        database.execute("UPDATE sandboxes SET expires_at = started_at, due_at = started_at WHERE id = ?", [expired])

    own_server.start()

    wait_until(lambda: records(own_server)[expired] == "expired", "the overdue one has ended")
    assert own_server.sandbox_ids() == []
    assert_settles(own_server)
    assert [records(own_server).get(name) for name in (creating, deleting, expired)] == [None, "killed", "expired"]
