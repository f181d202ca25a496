"""States what the engine may expect of any worker, as tests that make only the calls of `WorkerClient`.

Three test classes inherit them. `tests/unit/worker/test_worker_contract.py` has one for the in-memory worker, and one
for the real worker's code without VMs. `tests/worker/test_contract.py` has one for the real worker with real VMs.
"""

import asyncio
import tempfile
import uuid
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import grpc
import pytest

from hullbox.domain.cluster import Placement
from hullbox.domain.errors import InvalidError, NoCapacityError, NotFoundError, UnavailableError, VmError
from hullbox.domain.sandboxes.checkpoint import Checkpoint, Trigger
from hullbox.domain.sandboxes.lifecycle import State
from hullbox.domain.sandboxes.machine import GuestIdentity
from hullbox.rpc import wire
from hullbox.rpc.generated import worker_pb2_grpc
from hullbox.rpc.worker import WorkerClient
from hullbox.worker.service import WorkerService
from tests.harness.records import a_sandbox
from tests.harness.waiting import PATIENCE_SECONDS

MAX_SANDBOXES = 2
"""The worker under test must have this as its setting `max_sandboxes`."""
IDENTITY = GuestIdentity("guest")


@asynccontextmanager
async def serve_real_worker(manager):
    """Offer a `SandboxManager` over gRPC, without images or an inventory, and yield a channel to it."""
    with tempfile.TemporaryDirectory() as directory:
        socket_path = Path(directory, "socket")
        server = grpc.aio.server(options=wire.CHANNEL_OPTIONS)
        worker_pb2_grpc.add_WorkerServicer_to_server(WorkerService(manager, mock.Mock(), mock.Mock()), server)
        server.add_insecure_port(f"unix:{socket_path}")
        await server.start()
        try:
            async with wire.local_channel(socket_path) as channel:
                yield channel
        finally:
            await server.stop(None)


class WorkerUnderTest:
    """Gives a test a worker's `client`, a `machine` that the worker can run, and `kill_vm(sandbox_id)`."""

    def __init__(self, channel, machine, kill_vm):
        self.client = WorkerClient(channel)
        self.machine = machine
        self.kill_vm = kill_vm

    def new_record(self):
        return a_sandbox(machine=self.machine)

    async def start(self, sandbox=None, *, snapshot_id=None, warm=False):
        """Start the sandbox or a new one, and return its record."""
        sandbox = sandbox or self.new_record()
        epoch = sandbox.placement.epoch
        await self.client.start(sandbox.id, sandbox.machine, IDENTITY, snapshot_id, True, warm=warm, epoch=epoch)
        return sandbox

    async def remove_everything(self):
        for sandbox_id in await self.client.states():
            await self.client.stop(sandbox_id)
        for snapshot_id in await self.client.snapshot_ids():
            await self.client.delete_snapshot(snapshot_id)

    @asynccontextmanager
    async def expecting_notification(self):
        """Wait at the end of the block until the worker has told its watchers of a change."""
        async with aclosing(self.client.watch()) as notifications:
            await anext(notifications)  # The first one says only that the worker is up.
            yield
            async with asyncio.timeout(PATIENCE_SECONDS):
                await anext(notifications)


def checkpoint_of(sandbox, snapshot_id):
    size = sandbox.machine.size
    return Checkpoint("c", sandbox.id, None, Trigger.REQUEST, None, sandbox.created_at, snapshot_id, True, size, 0)


def summary(status):
    return status.state, status.has_memory


class WorkerContract:
    """A subclass supplies the fixtures `runner` and `subject`, which is a `WorkerUnderTest` that holds nothing."""

    async def test_every_change_can_be_repeated(self, subject):
        client = subject.client
        sandbox = subject.new_record()
        steps = [
            (lambda: client.start(sandbox.id, sandbox.machine, IDENTITY, None, True), State.RUNNING),
            (lambda: client.pause(sandbox), State.PAUSED),
            (lambda: client.wake(sandbox, IDENTITY, memory=True), State.RUNNING),
            (lambda: client.pause(sandbox), State.PAUSED),
            (lambda: client.suspend(sandbox, memory=True), State.SUSPENDED),
            (lambda: client.pause(sandbox), State.SUSPENDED),
            (lambda: client.wake(sandbox, IDENTITY, memory=True), State.RUNNING),
        ]
        for change, state in steps:
            assert summary(await change()) == (state, True)
            assert summary(await change()) == (state, True)
            assert (await client.inspect(sandbox.id)).state == state
            assert await client.states() == {sandbox.id: state}
            states, status = await client.states_and_status()
            assert states == {sandbox.id: state}
            assert (await client.status()).vms == status.vms == (0 if state == State.SUSPENDED else 1)
        for _ in range(2):
            assert (await client.stop(sandbox.id)).state == State.DELETED
        assert await client.states() == {}

    async def test_a_sandbox_that_it_does_not_have_is_reported_as_deleted(self, subject):
        client = subject.client
        sandbox = subject.new_record()
        statuses = [
            await client.inspect(sandbox.id),
            await client.pause(sandbox),
            await client.suspend(sandbox, memory=True),
            await client.wake(sandbox, IDENTITY, memory=True),
            await client.wake(sandbox, IDENTITY, memory=False),
        ]
        assert {status.state for status in statuses} == {State.DELETED}
        with pytest.raises(VmError, match="ended before it could be saved"):
            await client.snapshot(sandbox, str(uuid.uuid4()), memory=True, flush=False)
        assert await client.idle_seconds([sandbox.id]) == {}

    async def test_a_start_that_is_refused_leaves_nothing(self, subject):
        with pytest.raises(InvalidError, match="is not an id"):
            await subject.start(replace(subject.new_record(), id="not an id"))
        with pytest.raises(InvalidError, match="is not an id"):
            await subject.start(snapshot_id="not an id")
        with pytest.raises(NotFoundError, match="snapshot was not found"):
            await subject.start(snapshot_id=str(uuid.uuid4()))
        assert await subject.client.states() == {}

    async def test_a_sandbox_without_memory_wakes_only_when_asked_to_boot(self, subject):
        client = subject.client
        sandbox = await subject.start()
        status = await client.suspend(sandbox, memory=False, require_agent=True)
        assert (*summary(status), status.loss) == (State.SUSPENDED, False, "")
        assert summary(await client.wake(sandbox, IDENTITY, memory=True)) == (State.SUSPENDED, False)
        assert summary(await client.wake(sandbox, IDENTITY, memory=False)) == (State.RUNNING, True)

    async def test_a_sandbox_that_was_used_lately_is_not_suspended_as_idle(self, subject):
        sandbox = await subject.start()
        idle_seconds = await subject.client.idle_seconds([sandbox.id])
        assert 0 <= idle_seconds[sandbox.id] < 3600
        status = await subject.client.suspend(sandbox, memory=True, if_idle_seconds=3600)
        assert status.state == State.RUNNING

    async def test_a_snapshot_leaves_its_sandbox_running_and_starts_others_until_it_is_deleted(self, subject):
        client = subject.client
        sandbox = await subject.start()
        snapshot_id = str(uuid.uuid4())
        for _ in range(2):
            assert (await client.snapshot(sandbox, snapshot_id, memory=True, flush=False)).state == State.RUNNING
        await client.stop(sandbox.id)
        assert await client.snapshot_ids() == {snapshot_id}

        copy = await subject.start(snapshot_id=snapshot_id)
        for _ in range(2):
            await client.delete_snapshot(snapshot_id)
        assert await client.snapshot_ids() == set()
        with pytest.raises(NotFoundError, match="snapshot was not found"):
            await subject.start(snapshot_id=snapshot_id)
        assert await client.states() == {copy.id: State.RUNNING}

    async def test_a_paused_or_suspended_sandbox_gives_a_snapshot_and_stays_as_it_is(self, subject):
        client = subject.client
        sandbox = await subject.start()
        of_paused, of_suspended = str(uuid.uuid4()), str(uuid.uuid4())
        await client.pause(sandbox)
        assert (await client.snapshot(sandbox, of_paused, memory=True, flush=True)).state == State.PAUSED
        with pytest.raises(VmError, match="not saved on its host"):
            await client.copy_suspended(sandbox, of_suspended, memory=True)
        await client.suspend(sandbox, memory=True)
        for _ in range(2):
            assert (await client.copy_suspended(sandbox, of_suspended, memory=True)).state == State.SUSPENDED
        await client.stop(sandbox.id)

        copies = [await subject.start(snapshot_id=snapshot_id) for snapshot_id in (of_paused, of_suspended)]
        assert await client.states() == {copy.id: State.RUNNING for copy in copies}

    async def test_a_rollback_replaces_whatever_is_held_of_a_sandbox_even_on_a_full_host(self, subject):
        client = subject.client
        sandbox, other = await subject.start(), await subject.start()
        checkpoint = checkpoint_of(sandbox, str(uuid.uuid4()))
        await client.pause(sandbox)
        with pytest.raises(NotFoundError, match="snapshot was not found"):
            await client.roll_back(sandbox, checkpoint, IDENTITY)
        assert (await client.snapshot(sandbox, checkpoint.snapshot_id, memory=True, flush=True)).state == State.PAUSED

        for leave in (client.pause, partial(client.suspend, memory=True), lambda _: client.stop(sandbox.id, epoch=0)):
            await leave(sandbox)
            assert summary(await client.roll_back(sandbox, checkpoint, IDENTITY)) == (State.RUNNING, True)
            assert await client.states() == {sandbox.id: State.RUNNING, other.id: State.RUNNING}

    async def test_a_warm_vm_can_be_claimed_once(self, subject):
        client = subject.client
        warm_vm = await subject.start(warm=True)
        assert (await client.claim(warm_vm.id, IDENTITY)).state == State.RUNNING
        for sandbox_id in (warm_vm.id, subject.new_record().id):
            with pytest.raises(NotFoundError, match="warm VM is gone"):
                await client.claim(sandbox_id, IDENTITY)
        assert (await client.inspect(warm_vm.id)).state == State.RUNNING

    async def test_at_the_limit_a_sandbox_evicts_a_warm_vm_and_anything_else_is_refused(self, subject):
        client = subject.client
        warm_vm = await subject.start(warm=True)
        first = await subject.start()
        with pytest.raises(NoCapacityError, match=f"limit of {MAX_SANDBOXES} sandboxes"):
            await subject.start(warm=True)

        async with subject.expecting_notification():
            second = await subject.start()
        with pytest.raises(NotFoundError, match="warm VM is gone"):
            await client.claim(warm_vm.id, IDENTITY)
        with pytest.raises(NoCapacityError, match=f"limit of {MAX_SANDBOXES} sandboxes"):
            await subject.start()
        assert await client.states() == {first.id: State.RUNNING, second.id: State.RUNNING}

    async def test_the_death_of_a_vm_is_announced_and_its_disk_is_kept(self, subject):
        sandbox = await subject.start()
        async with subject.expecting_notification():
            subject.kill_vm(sandbox.id)
        status = await subject.client.inspect(sandbox.id)
        assert (*summary(status), status.loss) == (State.SUSPENDED, False, "its VMM died")
        assert await subject.client.states() == {sandbox.id: State.SUSPENDED}

    async def test_a_change_with_an_older_epoch_is_refused(self, subject):
        client = subject.client
        current = replace(subject.new_record(), placement=Placement(epoch=2))
        outdated = replace(current, placement=Placement(epoch=1))
        await subject.start(current)
        for change in (
            lambda: subject.start(outdated),
            lambda: client.pause(outdated),
            lambda: client.suspend(outdated, memory=True),
            lambda: client.wake(outdated, IDENTITY, memory=True),
            lambda: client.snapshot(outdated, str(uuid.uuid4()), memory=True, flush=False),
            lambda: client.stop(outdated.id, epoch=1),
        ):
            with pytest.raises(UnavailableError, match="has left this worker"):
                await change()
        assert await client.states() == {current.id: State.RUNNING}

        await client.stop(current.id)
        with pytest.raises(UnavailableError, match="has left this worker"):
            await subject.start(current)
