"""A sandbox's changes in a cluster, where its disk may be on a worker or only in the bucket."""

import pytest

from tests.harness.work import sh


@pytest.mark.manual
def test_every_replica_compares_a_running_sandbox_and_one_in_the_bucket(cluster):
    def listed(replica, **query):
        changes = cluster.through(replica).api(f"GET /sandboxes/{sandbox.sandbox_id}/changes", params=query)["changes"]
        return [change["path"] for change in changes]

    sandbox = cluster.create()
    sh(sandbox, "echo one >first")
    cluster.native(sandbox.sandbox_id, "checkpoints", expect=201, name="before")
    sh(sandbox, "echo two >second")
    one, other = cluster.replicas
    assert listed(one, since="before") == ["/home/user/second"]
    assert listed(other) == ["/home/user/first", "/home/user/second"]
    sandbox.pause()
    assert listed(other, since="before") == ["/home/user/second"]
    assert listed(one, path=".") == ["/home/user/first", "/home/user/second"]
    assert cluster.state(sandbox.sandbox_id) == "suspended"
