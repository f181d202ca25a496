"""Checkpoints are kept in the bucket, so a rollback works on any worker and through any replica."""

import signal

from tests.harness.waiting import wait_until
from tests.harness.work import Work, visit


def test_a_rollback_works_through_each_replica_whether_or_not_a_worker_has_the_sandbox(cluster):
    one, other = (cluster.through(replica) for replica in cluster.replicas)
    sandbox = cluster.create()
    work = Work(cluster, sandbox)
    one.native(sandbox.sandbox_id, "checkpoints", expect=201, name="first")
    work.write(sandbox, "second")
    other.native(sandbox.sandbox_id, "rollback", checkpoint="first")
    work.assert_goes_on(sandbox, visits=1, text="first")

    work.write(sandbox, "third")
    one.native(sandbox.sandbox_id, "suspend")
    one.native(sandbox.sandbox_id, "checkpoints", expect=201, name="third")
    other.native(sandbox.sandbox_id, "rollback", checkpoint="first")
    work.assert_goes_on(sandbox, visits=1, text="first")
    (copy,) = one.native(sandbox.sandbox_id, "fork", expect=201, checkpoint="third")["sandboxes"]
    assert visit(cluster, copy["id"]).text == f"{work.word} 2"

    snapshot_ids = [snapshot_id for (snapshot_id,) in cluster.sql("SELECT snapshot_id FROM checkpoints")]
    assert len(cluster.sql("SELECT FROM saved WHERE id = ANY($1)", snapshot_ids)) == 2
    cluster.kill_sandboxes()
    wait_until(lambda: not cluster.sql("SELECT FROM saved WHERE id = ANY($1)", snapshot_ids), "they are collected")


def test_a_rollback_is_finished_on_another_worker_if_its_own_is_lost(cluster):
    pod, other = cluster.workers
    sandbox = cluster.create_on(pod)
    work = Work(cluster, sandbox)
    cluster.native(sandbox.sandbox_id, "checkpoints", expect=201, name="first")
    work.write(sandbox, "second")
    cluster.native(sandbox.sandbox_id, "checkpoints", expect=201)

    pod.stop(signal.SIGKILL)
    assert "is recorded" in cluster.native(sandbox.sandbox_id, "rollback", expect=503, checkpoint="first")["message"]
    wait_until(lambda: other in cluster.vms(sandbox.sandbox_id), "it runs on the other worker")
    work.assert_goes_on(sandbox, visits=1, text="first")
