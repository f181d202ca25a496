"""A cluster of the first release is upgraded to this checkout one pod at a time, while clients go on using it."""

import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
from e2b import Sandbox, Volume

from hullbox.store.database import SCHEMA
from tests.harness import contract
from tests.harness.cluster.cluster import THIS_RELEASE, Cluster
from tests.harness.sealed.world import World
from tests.harness.waiting import PATIENCE_SECONDS, wait_until
from tests.harness.work import sh, start_counter, visit
from tests.upgrade import first_release

pytestmark = [pytest.mark.manual, pytest.mark.timeout(1800)]
_MOUNTS = [{"name": "data", "path": "/data"}]


@pytest.fixture
def cluster(request, monkeypatch):
    """A running cluster of the first release, installed from that release's chart."""
    release = first_release.install_for_cluster()
    # The first release's replies lack fields that today's OpenAPI document requires.
    monkeypatch.setattr(contract, "check", lambda reply: reply)
    with tempfile.TemporaryDirectory(prefix="hullbox-cluster-", dir="/var/tmp") as folder:
        world = World(Path(folder))
        cluster = Cluster(Path(folder), world)
        cluster.release = release
        request.node.logs = lambda: {pod.name: pod.log for pod in (*cluster.replicas, *cluster.workers)}
        try:
            with world.host.entered():
                cluster.open()
                with cluster.start().as_default():
                    yield cluster
        finally:
            logs = request.node.logs()
            request.node.logs = lambda: logs
            with world.host.entered():
                cluster.close()
            world.close()


class Users:
    """Stores things with the first release, adds to them at each step, and checks that all of it is still there."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._steps = []
        self._credential = cluster.add_credential("api", "a.test")["value"]
        self._volume_id = Volume.create("data").volume_id
        cluster.api("POST /teams", name="other")
        self._admin_key = cluster.api("POST /keys", name="operator", admin=True)["key"]
        self._ordinary_key = cluster.api("POST /keys", name="program", team="other")["key"]
        self.running = [cluster.create_on(pod, volumeMounts=_MOUNTS, timeout=3600) for pod in cluster.workers]
        # One of these is woken and suspended at every step. The other stays as the first release saved it.
        self._resumed, self._untouched = cluster.create(timeout=3600), cluster.create(timeout=3600)
        self._words = {one.sandbox_id: start_counter(one) for one in (*self.running, self._resumed, self._untouched)}
        self._resumed.pause()
        self._untouched.pause()

    def check(self, step):
        """Use everything through each of the replicas."""
        for replica in self._cluster.replicas:
            with self._cluster.through(replica).as_default() as server:
                self._steps.append(f"{step}/{replica.name}")
                self._check_keys(server)
                for sandbox in self.running:
                    self._check_running(server, Sandbox.connect(sandbox.sandbox_id, timeout=3600))
                self._check_volume()
                self._check_memory(server, Sandbox.connect(self._resumed.sandbox_id)).pause()
                assert server.state(self._untouched.sandbox_id) == "suspended"

    def check_new_sandbox_on(self, worker):
        """Its memory holds the new guest agent, so it must not be sent to the old worker when it wakes."""
        sandbox = self._cluster.create_on(worker, timeout=3600)
        self._words[sandbox.sandbox_id] = start_counter(sandbox)
        sandbox.pause()
        self._check_memory(self._cluster, sandbox.connect())

    def check_at_the_end(self):
        self._check_memory(self._cluster, self._untouched.connect())
        for sandbox_id in self._words:
            assert [message for message in self._cluster.messages(sandbox_id) if "lost" in message] == []

    def _check_keys(self, server):
        assert {team["name"] for team in server.api("GET /teams", key=self._admin_key)["teams"]} == {"default", "other"}
        server.api("GET /teams", 403, key=self._ordinary_key)
        server.api(f"GET /sandboxes/{self._resumed.sandbox_id}", 404, key=self._ordinary_key)
        sandbox = Sandbox.create(api_key=self._ordinary_key)
        assert sh(sandbox, "echo new") == "new"
        assert sandbox.kill()

    def _check_running(self, server, sandbox):
        self._check_memory(server, sandbox)
        assert sh(sandbox, "curl -fsS -H 'Authorization: Bearer placeholder' https://a.test/") == "ok"
        assert server.world.requests[-1]["authorization"] == [f"Bearer {self._credential}"]
        sh(sandbox, f"echo {self._steps[-1]} >>/data/{sandbox.sandbox_id}")

    def _check_volume(self):
        volume = Volume.connect(self._volume_id)
        for sandbox in self.running:
            assert volume.read_file(f"/{sandbox.sandbox_id}").split() == self._steps

    def _check_memory(self, server, sandbox):
        assert visit(server, sandbox.sandbox_id).text.split()[0] == self._words[sandbox.sandbox_id]
        return sandbox


@contextmanager
def writing_throughout(cluster, sandbox):
    """Keep writing files through the load balancer. No write may fail, and all of them must be there at the end."""

    def write():
        number = 0
        with cluster.world.host.entered():
            while not is_over.wait(0.5):
                number += 1
                sandbox.files.write(f"written/{number}", "x", request_timeout=PATIENCE_SECONDS)
        return number

    is_over = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            yield
        finally:
            is_over.set()
    assert int(sh(sandbox, "ls written | wc -l")) == writing.result()


def programs(cluster):
    """Return the `hullbox` program that each pod's processes really run."""
    pods = (*cluster.replicas, *cluster.workers)
    return {pod.name: Path(pod.processes()[1].cmdline()[1]) for pod in pods}


def assert_cannot_start_again(cluster, replica, old_release):
    """The replica has stopped. If Kubernetes had restarted its container instead, it would have found this."""
    cluster.release = old_release
    assert replica.launch().process.wait(PATIENCE_SECONDS) == 1
    assert "from a newer Hullbox" in replica.log.splitlines()[-1]
    cluster.release = THIS_RELEASE


def replace_pod(cluster, pod, users, old_release):
    assert pod.stop() == 0
    if pod is cluster.replicas[0]:
        assert_cannot_start_again(cluster, pod, old_release)
    cluster.start()
    wait_until(lambda: {cluster.state(one.sandbox_id) for one in users.running} == {"running"}, "they have woken")


def test_each_replica_and_then_each_worker_is_replaced_and_nothing_is_lost(cluster):
    users, old_release = Users(cluster), cluster.release
    pods = [*cluster.replicas, *cluster.workers]
    expected_programs = {pod.name: old_release.program for pod in pods}
    assert cluster.sql("SELECT version_num FROM alembic_version") == [("0007",)]

    with writing_throughout(cluster, users.running[0]):
        # The operator keeps the settings as they were.
        cluster.release = replace(THIS_RELEASE, setting_names=old_release.setting_names)
        cluster.install()
        cluster.migrate()
        assert cluster.sql("SELECT version_num FROM alembic_version") == [(SCHEMA,)]
        users.check("migrated")
        for pod in pods:
            replace_pod(cluster, pod, users, old_release)
            expected_programs[pod.name] = THIS_RELEASE.program
            assert programs(cluster) == expected_programs
            users.check(pod.name)
            if pod is cluster.workers[0]:
                users.check_new_sandbox_on(pod)

    users.check_at_the_end()
    assert ("Traceback" in cluster.log, "DeadlockDetected" in cluster.log) == (False, False)
