"""What snapshots and forks share, and when their data goes."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import Sandbox

from hullbox.host import files
from hullbox.host.linux import proc_field
from hullbox.worker.storage.filesystem import Storage
from tests.harness.leftovers import assert_returns_to, assert_settles, holdings
from tests.harness.waiting import wait_until
from tests.harness.work import sh, start_counter, visit


@pytest.mark.usefixtures("without_pools")
def test_deleting_a_source_or_a_snapshot_harms_nothing_made_from_it(server):
    before, source = holdings(server), Sandbox.create(envs={"FROM": "source", "BOTH": "source"})
    word = start_counter(source)
    command = source.commands.run("read line; echo $line", background=True, stdin=True, timeout=0)
    snapshot_id = source.create_snapshot().snapshot_id
    source.commands.send_stdin(command.pid, "still streaming\n")
    assert command.wait().stdout == "still streaming\n"
    source.kill()

    running, suspended = Sandbox.create(snapshot_id, envs={"BOTH": "copy"}), Sandbox.create(snapshot_id)
    suspended.pause()
    assert Sandbox.delete_snapshot(snapshot_id)
    assert list(server.layout.storage.glob("snapshots/*")) == []

    running.pause()
    for copy in (running, suspended):
        assert visit(server, copy.connect().sandbox_id).text == f"{word} 1"
    assert sh(running, "echo $FROM $BOTH $E2B_SANDBOX_ID") == f"source copy {running.sandbox_id}"
    assert sh(running, "cat /proc/sys/kernel/random/uuid") != sh(suspended, "cat /proc/sys/kernel/random/uuid")
    running.kill()
    suspended.kill()
    assert_returns_to(server, before)


def test_a_replaced_snapshot_and_a_forks_own_are_collected(server, sandbox):
    def save(name):
        sandbox.files.write("version", name)
        return server.request("POST", f"/sandboxes/{sandbox.sandbox_id}/snapshots", json={"name": name}).json()

    saved = [save(name)["snapshotID"] for name in ("Work", "work:v1", "default/work")]
    assert saved == ["default/work:default", "default/work:v1", "default/work:default"]
    assert server.request("POST", f"/sandboxes/{sandbox.sandbox_id}/fork").status_code == 201
    assert_settles(server)
    assert len(list(server.layout.storage.glob("snapshots/*"))) == 2
    assert [Sandbox.create(name).files.read("version") for name in ("work", "work:v1")] == ["default/work", "work:v1"]


@pytest.mark.parametrize("name", ["a b", "../x", "a/b/c", "x:", "n" * 129, "base", "others/x", "é", "a\0"])
def test_a_bad_name_is_refused_before_anything_is_saved(server, shared_sandbox, name):
    reply = server.request("POST", f"/sandboxes/{shared_sandbox.sandbox_id}/snapshots", json={"name": name})
    assert (reply.status_code, "name" in reply.json()["message"]) == (400, True)
    assert list(server.layout.storage.glob("snapshots/*")) == []


def test_a_suspend_reads_and_stores_what_changed_and_no_more(server, sandbox):
    storage, worker = Storage(server.layout), server.child("worker")

    def cost():
        """MiB that the worker read, and that the storage grew by, for one suspend and wake."""
        storage.trim()
        read, free = proc_field(f"{worker.pid}/io", "rchar"), files.free_bytes(storage.root)
        sandbox.pause()
        storage.trim()
        grown = free - files.free_bytes(storage.root)
        sandbox.connect()
        return (proc_field(f"{worker.pid}/io", "rchar") - read) / files.MIB, grown / files.MIB

    sh(sandbox, "yes | head -c 100M >/dev/shm/changed")
    (read_busy, _), (read_idle, stored_idle) = cost(), cost()
    # The sandbox has 512 MiB of memory and over 1 GiB on its disk. A changed page is read up to three times.
    assert 100 < read_busy < 450
    assert read_idle < 60
    assert stored_idle < 20


@pytest.mark.manual
def test_a_fork_of_a_hundred_runs_on_in_every_copy_that_there_is_room_for(own_server):
    source = own_server.start(memory_overcommit=100, max_sandboxes=100).create()
    word = start_counter(source)
    results = own_server.request(
        "POST", f"/sandboxes/{source.sandbox_id}/fork", json={"count": 100, "timeout": 1200}
    ).json()
    copies = {result["sandbox"]["sandboxID"] for result in results if "sandbox" in result}
    assert (len(copies), [result["error"]["code"] for result in results if "error" in result]) == (99, [429])

    def visit_and_kill(name):
        return visit(own_server, name).text, own_server.request("DELETE", f"/sandboxes/{name}").status_code

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(visit_and_kill, copies)) == {(f"{word} 1", 204)}
    wait_until(lambda: not any(own_server.layout.storage.glob("snapshots/*")), "the fork's snapshot is collected")


@pytest.mark.lab
def test_the_native_api_takes_a_snapshot_of_a_running_a_paused_or_a_suspended_sandbox(server, sandbox):
    word, name = start_counter(sandbox), sandbox.sandbox_id
    templates = []
    for state, step in (("running", None), ("paused", "pause"), ("suspended", "suspend")):
        if step:
            server.native(name, step)
            refused = server.request("POST", f"/sandboxes/{name}/snapshots", json={})
            assert (refused.status_code, f"is {state}. Wake it" in refused.json()["message"]) == (404, True)
        templates.append(server.native(name, "snapshots", expect=201)["template"])
        assert server.state(name) == state
    assert visit(server, sandbox.connect().sandbox_id).text == f"{word} 1"
    sandbox.kill()
    for template in templates:
        assert visit(server, server.create(templateID=template).sandbox_id).text == f"{word} 1"
