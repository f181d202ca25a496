"""One node serves all of these tests. They run in its network namespace, which has no route out."""

import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.harness.kubernetes import image, software
from tests.harness.kubernetes.cluster import KubernetesCluster
from tests.harness.sealed.world import World


@pytest.fixture(scope="package")
def installed():
    """Yield a cluster that has the chart installed and all its pods ready."""
    program_directories, archive = software.install(), image.hullbox_archive()
    with (
        tempfile.TemporaryDirectory(prefix="hullbox-kubernetes-", dir="/var/tmp") as folder,
        closing(World(Path(folder))) as world,
        closing(KubernetesCluster(Path(folder), world)) as cluster,
    ):
        with world.host.entered():
            cluster.open(program_directories, archive)
        yield cluster


@pytest.fixture
def cluster(installed, request):
    """Yield the cluster once it is whole again. A traceback in a pod's log fails the test."""
    starts = {name: len(log) for name, log in installed.pod_logs.read().items()}
    request.node.logs = lambda: {name: log[starts.get(name, 0) :] for name, log in installed.pod_logs.read().items()}
    with installed.world.host.entered(), installed.as_default():
        installed.await_ready()
        yield installed
        installed.await_ready()
        installed.kill_sandboxes()
    assert [log for log in request.node.logs().values() if "Traceback" in log] == []
