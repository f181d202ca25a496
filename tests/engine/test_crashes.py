"""The server is killed in the middle of its work. Nothing acknowledged is lost, nothing sticks and nothing leaks."""

import random
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

from hullbox.server import data_directory
from tests.harness.leftovers import assert_settles, holdings
from tests.harness.waiting import PATIENCE_SECONDS, wait_until
from tests.harness.work import start_counter, visit

pytestmark = [pytest.mark.extended, pytest.mark.timeout(3600)]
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
            self.do(
                "delete" if state == "deleted" else {"deleted": "create", "running": "suspend"}.get(self.state, "wake")
            )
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
    assert (held["files"], len(held["namespaces"]), len(held["children"])) == (files_before, 1, 3)


class Tripwire:
    """Kills the server when it has done a given number of steps."""

    def __init__(self, server, path):
        self.variables = {"PYTHONPATH": str(Path(__file__).parents[1] / "harness/tripwire"), "TRIPWIRE": str(path)}
        self.steps_left, self.tripped_at = None, None
        self._server = server
        self.listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.listener.bind(str(path))
        self.listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._follow, args=[self.listener.accept()[0]], daemon=True).start()

    def _follow(self, link):
        with link, suppress(OSError):
            while step := link.recv(200):
                if self.steps_left == 1:
                    self.steps_left, self.tripped_at = None, step.decode()
                    kill(self._server)
                elif self.steps_left:
                    self.steps_left -= 1
                link.send(b".")


def restart(server, **options):
    server.stop(signal.SIGKILL)
    wait_until(lambda: data_directory.holder(server.layout) is None, "the worker is gone too")
    assert "Traceback" not in server.log, server.log
    server.serve(**options)
    assert_settles(server)


def test_a_kill_after_each_step_of_each_operation(spare, tmp_path):
    tripwire = Tripwire(spare, tmp_path / "tripwire")
    files_before = holdings(spare.start(variables=tripwire.variables))["files"]
    (lane,) = lanes_on(spare, 1)
    for operation, state, expected in [
        ("create", "deleted", {"VmResources.launch", "Agent.identify", "WorkerClient.start"}),
        ("suspend", "running", {"VmManager.pause", "publish", "VmResources.stop", "WorkerClient.suspend"}),
        (
            "wake",
            "suspended",
            {"VmResources.launch", "VmManager.make_durable", "LocalSnapshotStore.remove", "WorkerClient.wake"},
        ),
        ("snapshot", "running", {"VmManager.pause", "VmManager.resume", "publish", "WorkerClient.snapshot"}),
        ("delete snapshot", "running", {"LocalSnapshotStore.remove", "WorkerClient.delete_snapshot"}),
        ("delete", "running", {"VmResources.stop", "WorkerClient.stop"}),
    ]:
        seen = []
        while True:
            lane.reach(state)
            if operation == "delete snapshot":
                lane.do("snapshot")
            assert_settles(spare)
            tripwire.steps_left, tripwire.tripped_at = len(seen) + 1, None
            with suppress(httpx.TransportError):
                lane.do(operation)
            tripwire.steps_left = None
            if not tripwire.tripped_at:
                break
            seen.append(tripwire.tripped_at)
            restart(spare, variables=tripwire.variables)
            lane.check()
            if lane.state == "suspended":
                lane.reach("running")
        print(operation, seen)
        assert set(seen) >= expected | {"Sqlite.writing"}
        lane.check_snapshots()
    assert_only_caches_remain(spare, files_before)
    spare.stop()
    tripwire.listener.close()


def test_a_hundred_kills_at_random_moments_under_mixed_load(spare):
    files_before = holdings(spare.start())["files"]
    lanes, chance, cut_short = lanes_on(spare, 3), random.Random(100), set()

    def work(lane, chance, answers):
        with suppress(httpx.TransportError):
            while True:
                lane.do("delete snapshot" if len(lane.snapshots) > 1 else chance.choice(LEGAL[lane.state]))
                answers.release()

    with ThreadPoolExecutor(len(lanes)) as pool:
        for _ in range(100):
            answers = threading.Semaphore(0)
            working = [pool.submit(work, lane, random.Random(chance.random()), answers) for lane in lanes]
            # Some kills wait for answers, or on a slow host no lane would get past its first operation.
            answered = all(answers.acquire(timeout=PATIENCE_SECONDS) for _ in range(chance.choice([0, 0, 1, 3])))
            time.sleep(0.02 + chance.random() ** 3)
            kill(spare)
            for future in working:
                future.result()
            assert answered
            cut_short |= {lane.unanswered for lane in lanes}
            restart(spare)
            list(pool.map(Lane.check, lanes))
            # One that was saved without an answer belongs to no lane.
            known = {lanes[0].seed}.union(*(lane.snapshots for lane in lanes))
            for snapshot_id in set(spare.snapshot_ids()) - known:
                spare.request("DELETE", f"/templates/{snapshot_id}")

    assert cut_short >= {"create", "suspend", "wake", "snapshot", "fork", "delete"}
    for lane in lanes:
        lane.reach("running")
        lane.check_snapshots()
    assert_only_caches_remain(spare, files_before)
