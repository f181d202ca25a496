"""Nothing that was acknowledged as durable is lost, and nothing runs twice."""

import os
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest
from e2b import Sandbox

from tests.harness.building import RawBuild
from tests.harness.cluster.network import HUB
from tests.harness.waiting import wait_until
from tests.harness.work import Work, sh, start_counter, visit

EXITING_OR_SIGNALLED = 0x404  # These are the kernel's flags PF_EXITING and PF_SIGNALED.


def runs(pids):
    """A frozen process that is killed has the state `R` until it has ended, but it runs none of its own code."""
    for pid in pids:
        with suppress(FileNotFoundError, ProcessLookupError):
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            state, flags, pending_signals = fields[0], int(fields[6]), int(fields[28])
            is_ending = flags & EXITING_OR_SIGNALLED or pending_signals & 1 << (signal.SIGKILL - 1)
            if state not in "TZX" and not is_ending:
                return True
    return False


def running_on(cluster, sandbox):
    return [pod for pod, pids in cluster.vms(sandbox.sandbox_id).items() if runs(pids)]


@contextmanager
def never_twice(cluster, *sandboxes):
    """Watches the VMMs themselves."""

    def watch():
        while not over.wait(0.02):
            assert max(len(running_on(cluster, sandbox)) for sandbox in sandboxes) <= 1

    with ThreadPoolExecutor(1) as pool:
        over = threading.Event()
        watching = pool.submit(watch)
        try:
            yield
        finally:
            over.set()
        watching.result()


def await_on(cluster, sandbox, pod):
    wait_until(lambda: running_on(cluster, sandbox) == [pod], f"it runs on {pod.name}")
    wait_until(lambda: cluster.state(sandbox.sandbox_id) == "running", "that is recorded")


def test_a_replica_dies_in_the_middle_of_its_work(cluster):
    ((keeper,),) = cluster.sql("SELECT replica FROM holds WHERE key = 'pools'")
    (victim,) = (pod for pod in cluster.replicas if keeper in pod.log)
    doomed, other = cluster.through(victim), cluster.through(cluster.other_than(victim))
    busy, resting = other.create(), other.create()
    work = Work(other, resting)
    with doomed.as_default():
        script = "until [ -e /tmp/go ]; do sleep 0.2; done; echo on"
        command = Sandbox.connect(busy.sandbox_id).commands.run(script, background=True, timeout=0)
    build = RawBuild(doomed).start("echo begun; sleep 999", fromTemplate="base").await_line("begun")
    expiring = doomed.request("POST", "/sandboxes", json={"templateID": "base", "timeout": 15}).json()["sandboxID"]

    def suspend():
        with suppress(httpx.TransportError):
            doomed.native(resting.sandbox_id, "suspend")

    with cluster.network.cut(f"ip daddr {HUB} tcp dport {cluster.s3.PORT} drop"):
        threading.Thread(target=suspend).start()
        wait_until(lambda: cluster.sql("SELECT FROM sandboxes WHERE intent = 'suspend'"), "the suspend has begun")
        victim.stop(signal.SIGKILL)
    resumed = busy.commands.connect(command.pid, timeout=0)
    sh(busy, "touch /tmp/go")
    assert resumed.wait().stdout == "on\n"

    wait_until(lambda: not cluster.sql("SELECT FROM sandboxes WHERE intent IS NOT NULL"), "its change is settled")
    work.assert_goes_on(resting.connect(), visits=1, text="first")
    build._server = other
    assert "The server stopped during the build" in build.outcome()[1]
    wait_until(lambda: other.state(expiring) == "deleted", "the timeout that it had set has passed")
    wait_until(lambda: not cluster.sql("SELECT FROM sandboxes WHERE build_id > '' AND ended_at IS NULL"), "it is tidy")
    wait_until(lambda: other.api("GET /pools")["pools"][0]["ready"], "the other keeps the pools")


def test_workers_fail_and_each_sandbox_returns_or_is_reported_lost(cluster):
    pod, other = cluster.workers
    saved, unsaved, resting = (cluster.create_on(pod) for _ in range(3))
    work, word = Work(cluster, saved), start_counter(resting)
    resting.pause()
    sh(unsaved, "echo kept >file; sync")

    # Back within its lease, it still has their disks.
    saved.pause()
    pod.stop(signal.SIGKILL)
    assert cluster.host_of(cluster.create().sandbox_id) is other
    pod.launch().await_ready()
    wait_until(
        lambda: not pod.stored_in("suspended") and cluster.state(unsaved.sandbox_id) == "suspended", "it is put away"
    )
    assert sh(unsaved, "cat file") == "kept"
    assert any("Its memory was lost" in message for message in cluster.messages(unsaved.sandbox_id))

    pod = cluster.host_of(saved.connect().sandbox_id)
    other, unsaved = cluster.other_than(pod), cluster.create_on(pod)
    work.write(saved, "second")
    saved.create_snapshot()
    work.write(saved, "third")
    with never_twice(cluster, saved):
        pod.stop(signal.SIGKILL)
        assert cluster.api(f"POST /sandboxes/{saved.sandbox_id}/suspend", 503, memory=True)["code"] == "unavailable"
        assert visit(cluster, resting.connect().sandbox_id).text == f"{word} 1"
        await_on(cluster, saved, other)
    work.assert_goes_on(saved, visits=1, text="second")
    assert "returned to its last durable snapshot" in cluster.messages(saved.sandbox_id)[-2]
    assert cluster.state(unsaved.sandbox_id) == "deleted"
    assert "its worker was lost, and it had no durable snapshot" in cluster.messages(unsaved.sandbox_id)[-1]
    assert [worker["name"] for worker in cluster.listed()] == [other.name]
    pod.launch().await_ready()
    assert (cluster.vms(unsaved.sandbox_id), running_on(cluster, saved)) == ({}, [other])


def test_a_worker_that_is_cut_off_freezes_its_vms_and_a_stalled_replica_is_fenced(cluster):
    sandbox = cluster.create()
    pod, replica = cluster.host_of(sandbox.sandbox_id), cluster.replicas[0]
    work = Work(cluster, sandbox)
    sandbox.create_snapshot()
    # With these stopped too, only the watchdog is left to do it.
    stalled = [pod.child("worker"), pod.child("relay"), replica.processes()[-1]]
    other = cluster.through(cluster.replicas[1])
    with never_twice(cluster, sandbox):
        with cluster.network.cut(f"ip saddr {pod.address} drop", f"ip daddr {pod.address} drop"):
            for process in stalled:
                process.suspend()
            try:
                wait_until(lambda: not running_on(cluster, sandbox), "the watchdog has frozen it")
                assert cluster.sql("SELECT FROM workers WHERE expires_at < now() at time zone 'UTC'") == []
                await_on(other, sandbox, cluster.other_than(pod))
                wait_until(lambda: len(cluster.sql("SELECT FROM replicas")) == 1, "the replica is given up")
            finally:
                for process in stalled:
                    process.resume()
            assert (replica.process.wait(240), len(cluster.vms(sandbox.sandbox_id))) == (1, 2)
        assert pod.process.wait(240) == 1
    assert ("given this worker up for lost" in pod.log, "given this one up for dead" in replica.log) == (True, True)
    work.assert_goes_on(sandbox, visits=1, text="first")
    assert len(cluster.vms(sandbox.sandbox_id)) == 1


def test_a_drained_nodes_sandboxes_wake_on_the_other_and_return_when_that_pod_is_replaced(cluster):
    pod, other = cluster.workers
    sandbox, paused = cluster.create_on(pod), cluster.create_on(pod)
    work, word = Work(cluster, sandbox), start_counter(paused)
    cluster.native(paused.sandbox_id, "pause")
    with never_twice(cluster, sandbox, paused):
        cluster.kubernetes.run("kubectl", "drain", pod.name, "--ignore-daemonsets")
        try:
            await_on(cluster, sandbox, other)
            work.assert_goes_on(sandbox, visits=1, text="first")
            wait_until(lambda: cluster.state(paused.sandbox_id) == "suspended", "the paused one is saved")
            wait_until(lambda: not pod.stored_in("vms"), "its warm VM has gone too")
            assert [worker["state"] for worker in cluster.listed()] == ["draining", "ready"]
            assert cluster.host_of(cluster.create().sandbox_id) is other
        finally:
            cluster.kubernetes.run("kubectl", "uncordon", pod.name)
        cluster.start()

        work.write(sandbox, "second")
        assert other.stop() == 0
        await_on(cluster, sandbox, pod)
    work.assert_goes_on(sandbox, visits=2, text="second")
    assert visit(cluster, paused.connect().sandbox_id).text == f"{word} 1"
    assert [worker["name"] for worker in cluster.listed()] == [pod.name]
    assert [message for message in cluster.messages(sandbox.sandbox_id) if "lost" in message] == []
    other.replace()


def test_what_an_earlier_stay_left_on_a_worker_is_not_taken_for_the_sandbox(cluster):
    def suspended_as(text):
        sh(sandbox.connect(), f"echo {text} >file")
        sandbox.pause()
        return cluster.sql("SELECT saved_id FROM sandboxes WHERE id = $1", sandbox.sandbox_id)[0][0]

    pod = cluster.host_of((sandbox := cluster.create()).sandbox_id)
    old = pod.storage / "snapshots" / suspended_as("old")
    shutil.copytree(old, aside := pod.storage / "aside", copy_function=os.link)
    suspended_as("new")
    # As if the order to remove it had been lost, and then a replica had died just before it sent one to wake.
    aside.rename(pod.storage / "suspended" / sandbox.sandbox_id)
    placed = "worker = (SELECT id FROM workers WHERE name = $2), epoch = epoch + 1, intent = 'wake'"
    cluster.sql(f"UPDATE sandboxes SET {placed} WHERE id = $1", sandbox.sandbox_id, pod.name)
    assert (sh(sandbox.connect(), "cat file"), pod.stored_in("suspended")) == ("new", [])


def create_without_pool(cluster):
    body = {"templateID": "base", "timeout": 1200}
    reply = cluster.request("POST", "/sandboxes", headers={"Hullbox-Pool": "skip"}, json=body)
    assert reply.status_code == 201, reply.text
    return reply.json()["sandboxID"]


@pytest.mark.manual
def test_a_create_passes_over_a_silent_worker_and_its_warm_vm(cluster):
    query = "SELECT name, address FROM spares JOIN workers ON workers.id = worker WHERE is_ready"
    ((name, address),) = wait_until(lambda: cluster.sql(query), "there is a warm VM")
    (pod,) = (one for one in cluster.workers if one.name == name)
    with cluster.network.cut(f"ip daddr {pod.address} tcp dport {address.rpartition(':')[2]} drop"):
        # By the third, the silent worker is the emptier.
        made = [cluster.create().sandbox_id]
        made += [create_without_pool(cluster) for _ in range(2)]
        assert set(map(cluster.host_of, made)) == {cluster.other_than(pod)}


@pytest.mark.manual
def test_a_worker_that_turns_out_to_be_full_is_passed_over_and_takes_the_sandbox_later(cluster):
    def create_one_that_is_refused():
        refusals = cluster.log.count("runs its limit")
        cluster.sql("UPDATE workers SET free_vms = 9, free_mib = 999999 WHERE name = $1", pod.name)
        sandbox_id = create_without_pool(cluster)
        assert cluster.host_of(sandbox_id) is other
        if cluster.log.count("runs its limit") > refusals:
            return sandbox_id
        # A renewal of the lease has undone the update. Left alive, this sandbox would compete for the only place.
        cluster.api(f"DELETE /sandboxes/{sandbox_id}")
        return None

    pod, other = cluster.workers
    assert pod.stop() == 0
    pod.launch(max_sandboxes="1")
    filler = cluster.start().create_on(pod)
    moved = wait_until(create_one_that_is_refused, "it has refused one")
    filler.kill()
    assert other.stop() == 0
    wait_until(lambda: list(cluster.vms(moved)) == [pod] and cluster.state(moved) == "running", "it runs there")
    cluster.kill_sandboxes()
    assert pod.stop() == 0


def test_without_replicas_vms_are_frozen_and_then_go_on_and_an_empty_worker_stops(cluster):
    pod, other = cluster.workers
    sandbox = cluster.create_on(pod)
    word = start_counter(sandbox)
    cluster.kubernetes.run("kubectl", "cordon", other.name)
    wait_until(lambda: cluster.listed()[1]["state"] == "draining" and not other.stored_in("vms"), "the other is empty")
    for replica in cluster.replicas:
        replica.stop(signal.SIGKILL)
    assert other.stop() == 0
    cluster.kubernetes.run("kubectl", "uncordon", other.name)
    overdue = "SELECT FROM workers WHERE expires_at < now() at time zone 'UTC' - interval '2 s'"
    wait_until(lambda: len(cluster.sql(overdue)) == 2, "the leases have ended")
    assert running_on(cluster, sandbox) == []
    assert visit(cluster.start(), sandbox.sandbox_id).text == f"{word} 1"
    assert cluster.messages(sandbox.sandbox_id) == ["Sandbox created"]


def test_an_outage_of_s3_gives_503_and_harms_nothing(cluster):
    sandbox, resting = cluster.create(), cluster.create()
    word = start_counter(sandbox)
    resting.pause()
    sh(crashed := cluster.create(), "echo kept >file; sync")
    with cluster.network.cut(f"tcp dport {cluster.s3.PORT} reject with tcp reset"):
        for pid in cluster.vms(crashed.sandbox_id)[pod := cluster.host_of(crashed.sandbox_id)]:
            psutil.Process(pid).kill()
        wait_until(lambda: cluster.state(crashed.sandbox_id) == "suspended", "its crash is noticed")
        assert "not in the object storage yet" in cluster.native(crashed.sandbox_id, "suspend", expect=503)["message"]
        assert [sh(cluster.create(), "echo up") for _ in range(3)] == ["up"] * 3
        for action in ("suspend", "snapshots", "fork"):
            assert "object storage" in cluster.native(sandbox.sandbox_id, action, expect=503)["message"]
        assert visit(cluster, sandbox.sandbox_id).text == f"{word} 1"
        resting.kill()
    sandbox.pause()
    assert visit(cluster, sandbox.connect().sandbox_id).text == f"{word} 2"
    wait_until(lambda: not pod.stored_in("suspended"), "the crashed one has left its worker")
    assert sh(crashed, "cat file") == "kept"


def test_after_a_rolling_upgrade_a_minute_without_postgresql_gives_503_and_harms_nothing(cluster):
    def roll(**settings):
        cluster.install(**settings)
        for pod in cluster.replicas:
            assert pod.stop() == 0
            pod.launch().await_ready()
            assert sh(sandbox, "echo up") == "up"

    sandbox, resting = cluster.create(), cluster.create()
    work, word = Work(cluster, resting), start_counter(sandbox)
    resting.pause()
    roll(lease_seconds="")
    try:
        renewed = "SELECT id FROM workers WHERE expires_at > now() at time zone 'UTC' + interval '100 s' ORDER BY id"
        leases = wait_until(lambda: len(found := cluster.sql(renewed)) == 2 and found, "the leases are the default")
        replicas, visits = list(map(cluster.through, cluster.replicas)), 0
        for replica in replicas:
            visits += visit(replica, sandbox.sandbox_id).is_success
        command = sandbox.commands.run("until [ -e /tmp/go ]; do sleep 1; done; echo on", background=True, timeout=0)
        cluster.postgres.crash()
        back_at = time.monotonic() + 60
        try:
            for route in ("POST /sandboxes", f"DELETE /sandboxes/{sandbox.sandbox_id}"):
                assert cluster.api(route, 503)["code"] == "unavailable"
            # From here on it is silent, as in a failover.
            with cluster.network.cut(f"tcp dport {cluster.postgres.port} drop"):
                assert cluster.api("POST /sandboxes", 503)["code"] == "unavailable"
                while time.monotonic() < back_at:
                    visits += 1
                    assert visit(replicas[visits % 2], sandbox.sandbox_id).text == f"{word} {visits}"
                    time.sleep(1)
            assert [pod.passes("readinessProbe") for pod in (*cluster.replicas, *cluster.workers)] == [True] * 4
        finally:
            cluster.postgres.start()
        wait_until(lambda: all(replica.is_healthy() for replica in replicas), "they have connected again")
        sh(sandbox, "touch /tmp/go")
        assert command.wait().stdout == "on\n"
        work.assert_goes_on(resting.connect(), visits=1, text="first")
        wait_until(lambda: cluster.sql(renewed) == leases, "the same leases are renewed")
    finally:
        roll()
