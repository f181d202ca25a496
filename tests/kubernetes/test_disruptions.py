"""A sandbox that is in use outlasts what Kubernetes does to the pods, as docs/cluster.md promises."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from e2b import TimeoutException

from tests.harness.kubernetes import node
from tests.harness.waiting import wait_until
from tests.harness.work import Work, sh, start_counter, visit

pytestmark = [pytest.mark.manual, pytest.mark.timeout(3600)]
WAITS_FOR_GO = "until [ -e /tmp/go ]; do sleep 0.2; done; echo on"


@contextmanager
def always_answering(cluster, sandbox):
    """Read a file of the sandbox again and again, each time on a new connection. No request may fail."""

    def ask():
        headers = {"E2b-Sandbox-Id": sandbox.sandbox_id, "X-Access-Token": token}
        statuses = []
        while not is_over.wait(0.2):
            reply = cluster.request("GET", "/files", key=None, headers=headers, params={"path": "/etc/hostname"})
            statuses.append(reply.status_code)
        return statuses

    token = cluster.request("GET", f"/sandboxes/{sandbox.sandbox_id}").json()["envdAccessToken"]
    is_over = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask)
        try:
            yield
        finally:
            is_over.set()
    assert set(asking.result()) == {200}


def assert_finishes(sandbox, command):
    """Connect again to a command that waits for /tmp/go, and let it end."""
    resumed = sandbox.commands.connect(command.pid, timeout=0)
    sh(sandbox, "touch /tmp/go")
    assert resumed.wait().stdout == "on\n"


def await_state(cluster, sandbox, state):
    wait_until(lambda: cluster.state(sandbox.sandbox_id) == state, f"the sandbox is {state}")


def test_deleting_each_api_pod_ends_its_streams_and_fails_no_request(cluster):
    sandbox = cluster.create()
    word, command = start_counter(sandbox), sandbox.commands.run(WAITS_FOR_GO, background=True, timeout=0)
    old_pods, messages = cluster.pod_names("api"), cluster.messages(sandbox.sandbox_id)
    with always_answering(cluster, sandbox):
        for pod in old_pods:
            cluster.kubectl("delete", "pod", pod)
            cluster.await_ready()
    assert not old_pods & cluster.pod_names("api")
    with pytest.raises(TimeoutException):
        command.wait()
    assert visit(cluster, sandbox.sandbox_id).text == f"{word} 1"
    assert_finishes(sandbox, command)
    assert cluster.messages(sandbox.sandbox_id) == messages


def test_deleting_the_worker_pod_suspends_a_sandbox_which_wakes_on_the_next(cluster):
    cluster.request("POST", "/volumes", json={"name": "kept"}).raise_for_status()
    sandbox = cluster.create(volumeMounts=[{"name": "kept", "path": "/mnt/kept"}])
    sh(sandbox, "echo before >/mnt/kept/file")
    work, command = Work(cluster, sandbox), sandbox.commands.run(WAITS_FOR_GO, background=True, timeout=0)
    (old_pod,) = cluster.pod_names("worker")
    cluster.kubectl("delete", "pod", old_pod)
    assert cluster.s3.objects("saved")
    cluster.await_ready()
    assert old_pod not in cluster.pod_names("worker")
    await_state(cluster, sandbox, "running")
    work.assert_goes_on(sandbox, visits=1, text="first")
    assert_finishes(sandbox, command)
    assert sh(sandbox, "echo after >>/mnt/kept/file; cat /mnt/kept/file") == "before\nafter"


def test_a_worker_that_dies_is_restarted_and_its_sandbox_boots_from_its_disk(cluster):
    def restarts():
        return cluster.pods("worker")[0]["status"]["containerStatuses"][0]["restartCount"]

    sandbox, restarts_before = cluster.create(), restarts()
    sh(sandbox, "echo kept >file; sync")
    cluster.node.first_process_of("worker").kill()
    wait_until(lambda: restarts() > restarts_before, "the kubelet has restarted the container")
    cluster.await_ready()
    await_state(cluster, sandbox, "suspended")
    assert sh(sandbox, "cat file") == "kept"
    assert any("Its memory was lost" in message for message in cluster.messages(sandbox.sandbox_id))


def test_cordoning_the_node_empties_its_worker(cluster):
    sandbox = cluster.create()
    work = Work(cluster, sandbox)
    cluster.kubectl("cordon", node.NAME)
    try:
        await_state(cluster, sandbox, "suspended")
    finally:
        cluster.kubectl("uncordon", node.NAME)
    await_state(cluster, sandbox, "running")
    work.assert_goes_on(sandbox, visits=1, text="first")


def test_an_upgrade_replaces_every_pod_and_a_sandbox_goes_on(cluster):
    sandbox = cluster.create()
    work = Work(cluster, sandbox)
    old_pods = cluster.pod_names("api") | cluster.pod_names("worker")
    cluster.install(max_builds=3)
    cluster.await_ready()
    assert not old_pods & (cluster.pod_names("api") | cluster.pod_names("worker"))
    await_state(cluster, sandbox, "running")
    work.assert_goes_on(sandbox, visits=1, text="first")
