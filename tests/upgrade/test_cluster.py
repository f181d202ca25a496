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
# The manual gives the first order. A single `helm upgrade` replaces both kinds side by side, as in the second.
_ORDERS = {
    "replicas_first": ["api-0", "api-1", "node-a", "node-b"],
    "workers_ahead": ["node-a", "api-0", "node-b", "api-1"],
}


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
        self._steps, self._later = [], []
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

    def suspend_new_sandbox(self, worker):
        """Make a sandbox with the guest agent of that worker's release, and leave it suspended."""
        sandbox = self._cluster.create_on(worker, timeout=3600)
        self._words[sandbox.sandbox_id] = start_counter(sandbox)
        sandbox.pause()
        self._later.append(sandbox)

    def wake_new_sandboxes(self):
        while self._later:
            self._check_memory(self._cluster, self._later.pop().connect())

    def check_at_the_end(self):
        self.wake_new_sandboxes()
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


def releases(cluster):
    """Return the `hullbox` program that each pod's processes really run."""
    pods = (*cluster.replicas, *cluster.workers)
    return {pod.name: Path(pod.processes()[1].cmdline()[1]) for pod in pods}


def assert_cannot_start_again(cluster, replica, old_release):
    """The replica has stopped. If Kubernetes had restarted its container instead, it would have found this."""
    cluster.release = old_release
    assert replica.launch().process.wait(PATIENCE_SECONDS) == 1
    assert "from a newer Hullbox" in replica.log.splitlines()[-1]
    cluster.release = THIS_RELEASE


def replace_pod(cluster, name, users, old_release):
    (pod,) = (one for one in (*cluster.replicas, *cluster.workers) if one.name == name)
    assert pod.stop() == 0
    if pod is cluster.replicas[0]:
        assert_cannot_start_again(cluster, pod, old_release)
    cluster.start()
    wait_until(lambda: {cluster.state(one.sandbox_id) for one in users.running} == {"running"}, "they have woken")


@pytest.mark.parametrize("order", _ORDERS)
def test_each_pod_is_replaced_and_nothing_is_lost(cluster, order):
    users = Users(cluster)
    old_release = cluster.release
    expected_releases = dict.fromkeys(_ORDERS[order], old_release.program)
    assert cluster.sql("SELECT version_num FROM alembic_version") == [("0007",)]

    with writing_throughout(cluster, users.running[0]):
        # The operator keeps the settings as they were.
        cluster.release = replace(THIS_RELEASE, setting_names=old_release.setting_names)
        cluster.install()
        cluster.migrate()
        assert cluster.sql("SELECT version_num FROM alembic_version") == [(SCHEMA,)]
        users.check("migrated")
        for name in _ORDERS[order]:
            replace_pod(cluster, name, users, old_release)
            expected_releases[name] = THIS_RELEASE.program
            assert releases(cluster) == expected_releases
            users.check(name)
            if name == cluster.workers[0].name:
                users.suspend_new_sandbox(cluster.workers[0])
                # A replica of the first release might offer this memory to the old worker, which would refuse it.
                if order == "replicas_first":
                    users.wake_new_sandboxes()

    users.check_at_the_end()
    assert "Traceback" not in cluster.log
