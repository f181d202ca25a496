"""Checks what each operation does to a sandbox, to its files and to the table of sandboxes."""

import asyncio
import errno
import uuid
from unittest import mock

import grpc
import pytest

from hullbox.domain.errors import NoCapacityError, NotFoundError, UnavailableError, UnusableSnapshotError, VmError
from hullbox.domain.sandboxes.lifecycle import State
from hullbox.domain.sandboxes.machine import GuestIdentity
from hullbox.rpc import wire
from hullbox.rpc.generated import worker_pb2_grpc
from hullbox.rpc.worker import WorkerClient
from hullbox.worker.sandboxes import queries
from hullbox.worker.sandboxes.operations.claim import claim_warm_vm
from hullbox.worker.sandboxes.operations.pause import pause_sandbox
from hullbox.worker.sandboxes.operations.snapshot import delete_snapshot, snapshot_sandbox
from hullbox.worker.sandboxes.operations.start import prepare_template
from hullbox.worker.sandboxes.operations.stop import stop_sandbox
from hullbox.worker.service import WorkerService
from tests.unit.bucket.memory_bucket import MemoryBucket
from tests.unit.worker.fake_host import IDENTITY, MACHINE, OTHER_SANDBOX, SANDBOX, eventually, failing_once

SNAPSHOT = str(uuid.UUID(int=1))


async def test_a_repeated_start_starts_one_vm_and_a_stop_leaves_nothing(host):
    manager = await host.start_worker()
    statuses = await asyncio.gather(host.start(), host.start())
    assert [status.state for status in statuses] == [State.RUNNING, State.RUNNING]
    assert host.driver.launches.count((SANDBOX, "restore")) == 1

    assert (await stop_sandbox(manager, SANDBOX)).state == State.DELETED
    assert queries.sandbox_states(manager) == {}
    assert list(host.storage.vms.iterdir()) == []
    assert host.cgroups.names() == set()


async def test_a_failed_start_gives_its_room_back(host):
    manager = await host.start_worker(max_sandboxes=1)
    await prepare_template(manager, MACHINE, memory=True)
    host.driver.restore = failing_once(host.driver.restore, VmError("broken"))
    with pytest.raises(VmError, match="The VM did not restore: broken"):
        await host.start()
    assert list(host.storage.vms.iterdir()) == []
    assert (await host.start(OTHER_SANDBOX)).state == State.RUNNING


async def test_a_kept_snapshot_of_a_template_that_no_longer_restores_is_made_again(host):
    await prepare_template(await host.start_worker(), MACHINE, memory=True)
    host.driver.launches.clear()
    host.driver.restore = failing_once(host.driver.restore, VmError("broken"))
    await prepare_template(await host.start_worker(), MACHINE, memory=True)
    assert [action for _, action in host.driver.launches] == ["boot", "restore"]


async def test_a_pause_outlasts_the_worker(host):
    manager = await host.start_worker()
    await host.start()
    assert (await pause_sandbox(manager, SANDBOX)).state == State.PAUSED

    manager = await host.start_worker()
    assert (await manager.inspect(SANDBOX)).state == State.PAUSED
    assert SANDBOX in host.driver.frozen
    assert (await host.wake()).state == State.RUNNING
    assert SANDBOX not in host.driver.frozen


async def test_a_guest_is_asked_to_flush_before_a_pause_and_cannot_prevent_it(host, monkeypatch):
    monkeypatch.setattr("hullbox.worker.sandboxes.running._FLUSH_BEFORE_PAUSE_SECONDS", 0.05)
    manager = await host.start_worker()
    await host.start()
    host.agent.flush.side_effect = asyncio.Event().wait
    assert (await pause_sandbox(manager, SANDBOX)).state == State.PAUSED
    host.agent.flush.assert_awaited_once()


@pytest.mark.parametrize(("memory", "action"), [(True, "restore"), (False, "boot")])
async def test_a_suspended_sandbox_wakes_with_its_disk(host, memory, action):
    manager = await host.start_worker()
    await host.start()
    (host.resources_of(SANDBOX).directory / "root/disk").write_text("written")
    assert (await host.suspend()).state == State.SUSPENDED
    assert list(host.storage.vms.iterdir()) == []

    assert (await host.wake(memory=memory)).state == State.RUNNING
    assert host.driver.launches[-1] == (SANDBOX, action)
    assert (host.resources_of(SANDBOX).directory / "root/disk").read_text() == "written"
    assert manager.suspended.names() == []


async def test_after_a_failed_suspend_the_sandbox_is_as_it_was(host):
    manager = await host.start_worker()
    await host.start()
    host.driver.save = failing_once(host.driver.save, OSError(errno.ENOSPC, "full"))
    with pytest.raises(NoCapacityError, match="disk is full"):
        await host.suspend()
    host.silence_agent()
    with pytest.raises(UnavailableError, match="does not answer"):
        await host.suspend(require_agent=True)

    assert manager.running[SANDBOX].accepts_connections
    assert SANDBOX not in host.driver.frozen
    assert list(host.storage.suspended.iterdir()) == []


async def test_damaged_memory_is_refused_and_the_disk_still_boots(host):
    await host.start_worker()
    await host.start()
    await host.suspend()
    memory = host.storage.suspended / SANDBOX / "memory"
    memory.chmod(0o600)
    memory.write_bytes(b"MEMORY")
    with pytest.raises(UnusableSnapshotError, match="memory file does not match its checksum"):
        await host.wake()
    assert (await host.wake(memory=False)).state == State.RUNNING


async def test_a_snapshot_leaves_the_sandbox_running_and_starts_others_until_it_is_deleted(host):
    manager = await host.start_worker()
    await host.start()
    await snapshot_sandbox(manager, SANDBOX, snapshot_id=SNAPSHOT, parent_id="", memory=True, flush=False)
    assert SANDBOX not in host.driver.frozen
    assert (await host.start(OTHER_SANDBOX, snapshot_id=SNAPSHOT)).state == State.RUNNING

    await stop_sandbox(manager, OTHER_SANDBOX)
    await delete_snapshot(manager, SNAPSHOT)
    with pytest.raises(NotFoundError, match="snapshot was not found"):
        await host.start(OTHER_SANDBOX, snapshot_id=SNAPSHOT)


async def test_in_a_cluster_a_sandbox_wakes_from_the_bucket_if_the_cache_is_damaged(host):
    manager = await host.start_worker(MemoryBucket())
    await host.start()
    (host.resources_of(SANDBOX).directory / "root/disk").write_text("written")
    assert (await host.suspend(snapshot_id=SNAPSHOT)).stored.id == SNAPSHOT
    await stop_sandbox(manager, SANDBOX)
    (host.storage.snapshots / SNAPSHOT / "disk").write_text("damaged")

    assert (await host.wake(snapshot_id=SNAPSHOT)).state == State.RUNNING
    assert (host.resources_of(SANDBOX).directory / "root/disk").read_text() == "written"


async def test_a_warm_vm_can_be_claimed_once(host):
    manager = await host.start_worker()
    await host.start(warm=True)
    assert SANDBOX in host.driver.frozen

    await claim_warm_vm(manager, SANDBOX, GuestIdentity("claimant"))
    with pytest.raises(NotFoundError, match="warm VM is gone"):
        await claim_warm_vm(manager, SANDBOX, GuestIdentity("another"))
    await eventually(lambda: manager.running[SANDBOX].accepts_connections)
    assert host.agent.identify.call_args.args[0].host_name == "claimant"
    assert SANDBOX not in host.driver.frozen


async def test_a_sandbox_evicts_a_warm_vm_and_no_warm_vm_evicts_anything(host):
    manager = await host.start_worker(max_sandboxes=1)
    await host.start(OTHER_SANDBOX, warm=True)
    with pytest.raises(NoCapacityError, match="runs its limit"):
        await host.start(warm=True)
    await host.start()
    await eventually(lambda: queries.sandbox_states(manager) == {SANDBOX: State.RUNNING})


async def test_a_vm_that_died_while_no_worker_ran_keeps_its_disk(host):
    await host.start_worker()
    await host.start()
    resources = host.resources_of(SANDBOX)
    await host.stop_worker()
    host.kill_vmm(resources)

    await host.start_worker()
    status = await host.wake()
    assert (status.state, status.has_memory) == (State.SUSPENDED, False)
    assert "while the server was down" in status.loss
    assert (await host.wake(memory=False)).state == State.RUNNING


async def test_over_grpc_a_request_with_an_older_epoch_is_refused(host, tmp_path_factory):
    manager = await host.start_worker()
    socket_path = tmp_path_factory.mktemp("rpc") / "socket"
    server = grpc.aio.server()
    worker_pb2_grpc.add_WorkerServicer_to_server(WorkerService(manager, mock.Mock(), mock.Mock()), server)
    server.add_insecure_port(f"unix:{socket_path}")
    await server.start()
    try:
        async with wire.local_channel(socket_path) as channel:
            worker = WorkerClient(channel)
            await worker.start(SANDBOX, MACHINE, IDENTITY, None, True, epoch=2)
            with pytest.raises(UnavailableError, match="has left this worker"):
                await worker.stop(SANDBOX, epoch=1)
            assert await worker.states() == {SANDBOX: State.RUNNING}
            assert (await worker.stop(SANDBOX, epoch=2)).state == State.DELETED
    finally:
        await server.stop(None)
