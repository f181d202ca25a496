"""The image, installed by the chart, serves clients through its Service."""

import pytest

from tests.harness.conformance import NEED_OTHER_TEMPLATES, run_suite
from tests.harness.kubernetes import node
from tests.harness.sealed import world as places
from tests.harness.waiting import wait_until
from tests.harness.work import sh

# The first test to run also waits for the image to be built.
pytestmark = [pytest.mark.manual, pytest.mark.timeout(3600)]


def test_the_conformance_suite_passes_through_the_service(cluster):
    outcome = run_suite(cluster, "python-pinned", without=NEED_OTHER_TEMPLATES)
    assert (outcome.status, outcome.failed) == (0, []), outcome.output[-20_000:]
    assert outcome.passed
    print(outcome.table)
    wait_until(lambda: not cluster.s3.objects("saved"), "the bucket holds nothing that was deleted")
    statuses = [pod["status"]["containerStatuses"][0] for pod in cluster.pods("api") + cluster.pods("worker")]
    assert [status["restartCount"] for status in statuses] == [0, 0, 0]


def test_the_command_that_helm_prints_lists_the_worker(cluster):
    notes = cluster.kubernetes.run("helm", "get", "notes", "hullbox").stdout
    (command,) = (line.split() for line in notes.splitlines() if line.endswith("hullbox workers"))
    assert cluster.kubernetes.run(*command).stdout.splitlines()[1].split()[:2] == [node.NAME, "ready"]


def test_a_worker_builds_and_installs_nothing_when_it_starts(cluster):
    log = cluster.kubectl("logs", "daemonset/hullbox-worker")
    assert "This is worker" in log
    assert [word for word in ("Installing", "Downloading", "Building the") if word in log] == []


def test_a_worker_has_reflinks_on_a_node_without_loop_devices(cluster):
    copy = "cd /var/lib/hullbox/storage && echo shared >a && cp --reflink=always a b && cat b && rm a b"
    assert cluster.run_in("daemonset/hullbox-worker", "sh", "-c", copy) == "shared\n"
    assert [path.name for path in cluster.node.path("/dev").glob("loop*")] == ["loop-control"]


def test_a_sandbox_reaches_an_outside_host_and_nothing_of_the_cluster(cluster):
    sandbox = cluster.create()
    assert sh(sandbox, "curl -so /dev/null -w '%{http_code}' http://a.test/") == "200"
    assert places.A in cluster.world.reached()
    for address in (cluster.service_address, cluster.pods("api")[0]["status"]["podIP"]):
        health = f"curl -fso /dev/null --max-time 60 http://{address}:{cluster.port}/health && echo open || echo closed"
        assert cluster.run_in("daemonset/hullbox-worker", "sh", "-c", health).strip() == "open"
        assert sh(sandbox, health) == "closed"
