"""Sizes in a cluster: placement counts the real one, and a sandbox whose worker is lost returns to its saved one."""

import signal

import pytest

from tests.harness.building import RawBuild
from tests.harness.sizes import BASE_DISK_MIB, assert_has_size
from tests.harness.waiting import wait_until
from tests.harness.work import sh, start_counter, visit

RESERVED_MIB = "SELECT sum(limit_mib - free_mib) FROM workers WHERE NOT is_lost"


def test_a_resized_sandbox_is_counted_at_its_size_and_survives_the_loss_of_its_worker(cluster):
    sandbox = cluster.create()
    word = start_counter(sandbox)
    sandbox.pause()
    cluster.native(sandbox.sandbox_id, "wake", expect=429, memory=False, memory_mib=1024 * 1024)
    cluster.native(sandbox.sandbox_id, "wake", memory=False, vcpus=1, memory_mib=768)
    cluster.api(f"PATCH /sandboxes/{sandbox.sandbox_id}", disk_mib=2 * BASE_DISK_MIB)
    assert_has_size(cluster, sandbox, 1, 768, 2 * BASE_DISK_MIB)
    wait_until(lambda: cluster.sql(RESERVED_MIB) == [(768,)], "placement counts the new size")

    cluster.host_of(sandbox.sandbox_id).stop(signal.SIGKILL)
    wait_until(lambda: cluster.messages(sandbox.sandbox_id).count("Disk grown") == 2, "it is back, and grown again")
    assert visit(cluster, sandbox.sandbox_id).text == f"{word} 1"
    assert_has_size(cluster, sandbox, 2, 512, 2 * BASE_DISK_MIB)

    sandbox.pause()
    assert_has_size(cluster, sandbox.connect(), 2, 512, 2 * BASE_DISK_MIB)


@pytest.mark.manual
def test_every_replica_restores_the_snapshot_that_one_has_made_of_a_size(cluster):
    start = "head -c 9 /dev/urandom | base64 >/dev/shm/started"
    build = RawBuild(cluster, maxMemoryMB=1024).start(
        fromTemplate="base", startCmd=start, readyCmd="test -s /dev/shm/started"
    )
    assert build.outcome() is None
    sandboxes = [cluster.through(pod).create(templateID="made", memoryMB=640) for pod in cluster.replicas]
    for sandbox in sandboxes:
        assert_has_size(cluster, sandbox, 2, 640, BASE_DISK_MIB)
    assert len({sh(sandbox, "cat /dev/shm/started") for sandbox in sandboxes}) == 1
    cluster.kill_sandboxes()
    wait_until(lambda: not cluster.s3.objects("saved"), "the bucket holds nothing of the template")
