"""The server is killed in the middle of its work. Nothing acknowledged is lost, nothing sticks and nothing leaks."""

import random
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx
import psutil
import pytest
from e2b import Sandbox

from hullbox.server import data_directory
from tests.harness.leftovers import assert_settles, holdings
from tests.harness.waiting import PATIENCE_SECONDS, wait_until
from tests.harness.work import sh, start_counter, visit

pytestmark = pytest.mark.timeout(3600)
GOAL = {"pause": "paused", "suspend": "suspended", "wake": "running", "snapshot": None, "delete": "deleted"}
LEGAL = {
    "running": ["pause", "suspend", "suspend", "snapshot", "fork", "delete"],
    "paused": ["wake", "suspend", "delete"],
    "suspended": ["wake", "wake", "wake", "delete"],
    "deleted": ["create"],
}


def kill(server):
    supervisor = psutil.Process(server.process.pid)
    processes = [supervisor, *supervisor.children()]
    # All stop before any dies, so that none can react to another's death.
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)


class Lane:
    """One client, with one sandbox at a time, and what the server has promised it."""

    def __init__(self, server, number, seed_snapshot, word):
        self.server, self.word, self.seed = server, word, seed_snapshot
        self.label = {"lane": str(number)}
        self.id, self.state, self.visits = None, "deleted", 0
        self.snapshots = {}
        """Acknowledged ones, with the visits at that moment."""
        self.unanswered = None

    def do(self, operation):
        """Raises httpx.TransportError if the server dies first."""
        self.unanswered = operation
        if operation == "create":
            body = {"templateID": self.seed, "timeout": 3600, "metadata": self.label}
            self.id, self.visits = self._request("POST", "/sandboxes", 201, body)["sandboxID"], 0
        elif operation == "fork":
            (result,) = self._request("POST", f"/sandboxes/{self.id}/fork", 201, {"timeout": 3600})
            self._request("DELETE", f"/sandboxes/{result['sandbox']['sandboxID']}", 204)
        elif operation == "snapshot":
            self.snapshots[self._request("POST", f"/sandboxes/{self.id}/snapshots", 201, {})["snapshotID"]] = (
                self.visits
            )
        elif operation == "delete snapshot":
            self._request("DELETE", f"/templates/{self.snapshots.popitem()[0]}", 204)
        elif operation == "delete":
            self._request("DELETE", f"/sandboxes/{self.id}", 204)
        else:
            self._request("POST", f"/v1/sandboxes/{self.id}/{operation}", 200)
        self.state = "running" if operation == "create" else GOAL.get(operation) or self.state
        self.unanswered = None

    def check(self):
        """After a restart. What was not answered may have happened or not."""
        mine = {
            row["sandboxID"] for row in self._request("GET", f"/v2/sandboxes?metadata=lane%3D{self.label['lane']}", 200)
        }
        for stranger in mine - {self.id}:
            assert self.unanswered in ("create", "fork")
            assert visit(self.server, stranger).text.startswith(self.word)
            self._request("DELETE", f"/sandboxes/{stranger}", 204)
        if self.id:
            found = self.server.state(self.id)
            assert found in (self.state, GOAL.get(self.unanswered)), (self.state, self.unanswered)
            self.state = found
        assert self.snapshots.keys() <= set(self.server.snapshot_ids())
        self.unanswered = None
        if self.state == "running":
            self.visit()

    def visit(self):
        self.visits += 1
        assert visit(self.server, self.id).text == f"{self.word} {self.visits}"

    def reach(self, state):
        while self.state != state:
            if state == "deleted":
                self.do("delete")
            elif self.state == "deleted":
                self.do("create")
            elif self.state == "running":
                self.do("pause" if state == "paused" else "suspend")
            else:
                self.do("wake")
            if self.state == "running":
                self.visit()

    def check_snapshots(self):
        while self.snapshots:
            snapshot_id, visits = next(reversed(self.snapshots.items()))
            copy = self.server.create(templateID=snapshot_id)
            assert visit(self.server, copy.sandbox_id).text == f"{self.word} {visits + 1}"
            copy.kill()
            self.do("delete snapshot")

    def _request(self, method, path, status, body=None):
        reply = self.server.request(method, path, json=body)
        assert reply.status_code == status, reply.text
        return reply.json() if reply.content else None


def lanes_on(server, count):
    source = server.create()
    word, snapshot_id = start_counter(source), source.create_snapshot().snapshot_id
    source.kill()
    return [Lane(server, number, snapshot_id, word) for number in range(count)]


def assert_only_caches_remain(server, files_before):
    server.kill_sandboxes()
    assert_settles(server)
    held = holdings(server)
    own_children = sorted(child.pid for role in ("worker", "gateway", "front") for child in server.children(role))
    assert (held["files"], len(held["namespaces"]), held["children"]) == (files_before, 1, own_children)


class Tripwire:
    """Kills the server after a step of an operation.

    A step is known by its name and by how often that name has occurred, because concurrent steps come in any order.
    """

    def __init__(self, server, path):
        self.variables = {"PYTHONPATH": str(Path(__file__).parents[1] / "harness/tripwire"), "TRIPWIRE": str(path)}
        self._steps_to_pass = None
        self._tripped_at = None
        self._lock = threading.Lock()
        self._server = server
        self.listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.listener.bind(str(path))
        self.listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def kill_during(self, operation, seen):
        """Kill the server after the first step that is not in `seen`, and return it. Return None if there is none."""
        with self._lock:
            self._steps_to_pass = list(seen)
            self._tripped_at = None
        with suppress(httpx.TransportError):
            operation()
        with self._lock:
            self._steps_to_pass = None
            return self._tripped_at

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._follow, args=[self.listener.accept()[0]], daemon=True).start()

    def _follow(self, link):
        with link, suppress(OSError):
            while step := link.recv(200):
                with self._lock:
                    self._on_step(step.decode())
                link.send(b".")

    def _on_step(self, step):
        if self._steps_to_pass is None:
            return
        if step in self._steps_to_pass:
            self._steps_to_pass.remove(step)
            return
        self._steps_to_pass = None
        self._tripped_at = step
        kill(self._server)


def restart(server, **options):
    server.stop(signal.SIGKILL)
    wait_until(lambda: data_directory.server_pid(server.layout) is None, "the worker is gone too")
    assert "Traceback" not in server.log, server.log
    server.serve(**options)
    assert_settles(server)


@pytest.fixture
def tripwire(own_server, tmp_path):
    tripwire = Tripwire(own_server, tmp_path / "tripwire")
    yield tripwire
    own_server.stop()
    tripwire.listener.close()


COMMITS = {"Sqlite.write", "Sqlite.writing"}
# Each operation, the state that it starts in, and some of the steps after which the server must have been killed.
OPERATIONS = [
    ("create", "deleted", {"Sqlite.write", "VmResources.launch", "Agent.identify", "WorkerClient.start"}),
    ("pause", "running", {"VmManager.pause", "WorkerClient.pause"}),
    ("wake", "paused", {"VmManager.resume", "WorkerClient.wake"}),
    ("suspend", "running", {"VmManager.pause", "publish", "VmResources.stop", "WorkerClient.suspend"}),
    ("wake", "suspended", {"VmManager.make_durable", "SnapshotDirectory.remove", "WorkerClient.wake"}),
    ("snapshot", "running", {"VmManager.pause", "VmManager.resume", "publish", "WorkerClient.snapshot"}),
    ("fork", "running", {"WorkerClient.snapshot", "Sqlite.write", "WorkerClient.start"}),
    ("delete snapshot", "running", {"SnapshotDirectory.remove", "WorkerClient.delete_snapshot"}),
    ("delete", "running", {"VmResources.stop", "WorkerClient.stop"}),
]


def test_a_kill_after_each_step_of_each_operation(own_server, tripwire):
    # Refilling a pool would add its own steps to those of the operation.
    settings = {"variables": tripwire.variables, "pool_size": 0}
    files_before = holdings(own_server.start(**settings))["files"]
    (lane,) = lanes_on(own_server, 1)
    for operation, state, expected in OPERATIONS:
        seen = []
        while True:
            lane.reach(state)
            if operation == "delete snapshot":
                lane.do("snapshot")
            assert_settles(own_server)
            step = tripwire.kill_during(partial(lane.do, operation), seen)
            if step is None:
                break
            seen.append(step)
            restart(own_server, **settings)
            lane.check()
            if lane.state in ("paused", "suspended"):
                lane.reach("running")
        print(operation, seen)
        assert set(seen) >= expected
        assert set(seen) & COMMITS
        lane.check_snapshots()
    assert_only_caches_remain(own_server, files_before)


@pytest.mark.parametrize(
    ("operation", "state", "expected"),
    [
        ("rollback", "running", {"VmResources.stop", "VmManager.make_durable", "WorkerClient.roll_back"}),
        pytest.param("rollback", "suspended", {"SnapshotDirectory.remove"}, marks=pytest.mark.manual),
        pytest.param("checkpoints", "running", {"publish", "WorkerClient.snapshot"}, marks=pytest.mark.manual),
    ],
)
def test_a_kill_after_each_step_of_a_checkpoint_or_a_rollback(own_server, tripwire, operation, state, expected):
    settings = {"variables": tripwire.variables, "pool_size": 0}
    files_before = holdings(own_server.start(**settings))["files"]
    sandbox = own_server.create()
    sandbox_id = sandbox.sandbox_id
    word = start_counter(sandbox)
    sandbox.files.write("visits", "0")
    own_server.native(sandbox_id, "checkpoints", expect=201, name="first")
    body = {"checkpoint": "first"} if operation == "rollback" else {}
    request = partial(own_server.request, "POST", f"/v1/sandboxes/{sandbox_id}/{operation}", json=body)

    def count_visit():
        """Return how many visits the memory knew of, which has to be what the disk says."""
        visits = int(sandbox.files.read("visits"))
        assert visit(own_server, sandbox_id).text == f"{word} {visits + 1}"
        sandbox.files.write("visits", str(visits + 1))
        return visits

    seen = []
    visits = count_visit()
    while True:
        if state == "suspended":
            own_server.native(sandbox_id, "suspend")
        assert_settles(own_server)
        step = tripwire.kill_during(request, seen)
        if step is None:
            break
        seen.append(step)
        restart(own_server, **settings)
        # A rollback's first step is the commit of its intent, so each of these kills has to end in the new state.
        visits = 0 if operation == "rollback" else visits + 1
        assert count_visit() == visits
    print(seen)
    assert set(seen) >= expected
    assert set(seen) & COMMITS
    for checkpoint in own_server.api(f"GET /sandboxes/{sandbox_id}/checkpoints")["checkpoints"]:
        own_server.native(sandbox_id, "rollback", checkpoint=checkpoint["id"])
        count_visit()
    assert_only_caches_remain(own_server, files_before)


@pytest.mark.lab
def test_a_kill_of_the_worker_while_the_vmm_saves_or_restores(server):
    """Only the worker's steps depend on the VMM. The lab takes minutes to restart the other processes."""
    (lane,) = lanes_on(server, 1)
    for operation, state, sign_of_work in (
        ("suspend", "running", "suspended/{}.partial"),
        ("wake", "suspended", "vms/{}"),
    ):
        lane.reach(state)
        worker = server.child("worker")
        path = server.layout.storage / sign_of_work.format(lane.id)
        with ThreadPoolExecutor(1) as pool:
            lane.unanswered = operation
            answer = pool.submit(server.request, "POST", f"/v1/sandboxes/{lane.id}/{operation}")
            while not path.exists():
                assert not answer.done(), "The operation has ended unseen"
                time.sleep(0.005)
            worker.kill()
        wait_until(lambda: server.child("worker") not in (None, worker) and server.is_healthy(), "it is back")  # noqa: B023
        assert_settles(server)
        lane.check()
    lane.reach("running")


def test_a_kill_after_each_step_of_a_create_from_the_pool(own_server, tripwire):
    settings = {"variables": tripwire.variables, "pool_size": 1, "pool_max_size": 1}
    own_server.start(**settings)
    acknowledged = []
    seen = []

    def create_and_use():
        body = {"templateID": "base", "timeout": 3600, "envVars": {"OWNER": "ada"}}
        reply = own_server.request("POST", "/sandboxes", json=body)
        acknowledged.append(reply.json()["sandboxID"])
        # The reply comes before the VM has its identity, and this request waits for that.
        own_server.request("GET", f"/v1/sandboxes/{acknowledged[0]}/files", params={"path": "/etc/hostname"})

    while True:
        wait_until(lambda: own_server.api("GET /pools")["pools"][0]["ready"] == 1, "the pool is full")
        step = tripwire.kill_during(create_and_use, seen)
        if step is None:
            break
        seen.append(step)
        restart(own_server, **settings)
        assert set(acknowledged) <= set(own_server.sandbox_ids())
        for sandbox_id in own_server.sandbox_ids():
            with own_server.as_default():
                assert sh(Sandbox.connect(sandbox_id), "echo $OWNER $E2B_SANDBOX_ID") == f"ada {sandbox_id}"
        own_server.kill_sandboxes()
        acknowledged.clear()
    print(seen)
    assert set(seen) >= {"WorkerClient.claim", "Sqlite.write", "Agent.identify"}
    own_server.kill_sandboxes()
    assert_settles(own_server)


@pytest.mark.parametrize("kills", [12, pytest.param(100, marks=pytest.mark.manual)])
def test_kills_at_random_moments_under_mixed_load(own_server, kills):
    files_before = holdings(own_server.start(pool_size=0))["files"]
    lanes, chance, cut_short = lanes_on(own_server, 3), random.Random(100), set()

    def work(lane, chance, answers):
        with suppress(httpx.TransportError):
            while True:
                lane.do("delete snapshot" if len(lane.snapshots) > 1 else chance.choice(LEGAL[lane.state]))
                answers.release()

    with ThreadPoolExecutor(len(lanes)) as pool:
        for _ in range(kills):
            answers = threading.Semaphore(0)
            working = [pool.submit(work, lane, random.Random(chance.random()), answers) for lane in lanes]
            # Some kills wait for answers, or on a slow host no lane would get past its first operation.
            answered = all(answers.acquire(timeout=PATIENCE_SECONDS) for _ in range(chance.choice([0, 0, 1, 3])))
            time.sleep(0.02 + chance.random() ** 3)
            kill(own_server)
            for future in working:
                future.result()
            assert answered
            cut_short |= {lane.unanswered for lane in lanes}
            restart(own_server, pool_size=0)
            list(pool.map(Lane.check, lanes))
            # One that was saved without an answer belongs to no lane.
            known = {lanes[0].seed}.union(*(lane.snapshots for lane in lanes))
            for snapshot_id in set(own_server.snapshot_ids()) - known:
                own_server.request("DELETE", f"/templates/{snapshot_id}")

    operations = {"create", "suspend", "wake", "snapshot", "fork", "delete"}
    # Only the long run is sure to interrupt every kind of operation.
    assert len(cut_short & operations) >= (len(operations) if kills == 100 else 3)
    for lane in lanes:
        lane.reach("running")
        lane.check_snapshots()
    assert_only_caches_remain(own_server, files_before)
