"""One cluster serves all of these tests. They run on its hub, in the sealed network."""

import tempfile
from pathlib import Path

import pytest

from tests.harness.cluster.cluster import Cluster
from tests.harness.sealed.world import World


@pytest.fixture(scope="package")
def installed():
    """With its services up and the chart installed, and no pod started."""
    with tempfile.TemporaryDirectory(prefix="hullbox-cluster-", dir="/var/tmp") as folder:
        world = World(Path(folder))
        cluster = Cluster(Path(folder), world)
        try:
            with world.host.entered():
                cluster.open()
            yield cluster
        finally:
            with world.host.entered():
                cluster.close()
            world.close()


@pytest.fixture
def hub(installed):
    with installed.world.host.entered():
        yield installed


@pytest.fixture
def cluster(hub, request):
    """Whole again, whatever the last test did to it."""
    hub.world.reset()
    starts = {pod: len(pod.log) for pod in (*hub.replicas, *hub.workers)}
    request.node.logs = lambda: {pod.name: pod.log[start:] for pod, start in starts.items()}
    with hub.start().as_default():
        yield hub
        hub.start().kill_sandboxes()
    assert [log for log in request.node.logs().values() if "Traceback" in log] == []
