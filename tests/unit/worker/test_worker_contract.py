"""Runs the worker's contract tests on the in-memory worker, and on the real worker's code without VMs."""

from contextlib import asynccontextmanager

import pytest

from hullbox.rpc import wire
from tests.contract.worker_contract import MAX_SANDBOXES, WorkerContract, WorkerUnderTest, serve_real_worker
from tests.harness.asynchronous import entered
from tests.unit.worker.fake_host import MACHINE


@pytest.mark.settings(max_sandboxes=MAX_SANDBOXES)
class TestInMemoryWorker(WorkerContract):
    @pytest.fixture
    def runner(self, _virtual_time):
        return _virtual_time[1]

    @pytest.fixture
    def subject(self, stopped_installation, runner):
        @asynccontextmanager
        async def connected():
            async with wire.local_channel(stopped_installation.layout.worker_socket) as channel:
                yield WorkerUnderTest(channel, MACHINE, stopped_installation.worker.kill_vm)

        with entered(runner, connected()) as subject:
            yield subject


class TestRealWorkerWithoutVms(WorkerContract):
    @pytest.fixture
    def subject(self, host, runner):
        def kill_vm(sandbox_id):
            host.kill_vmm(host.resources_of(sandbox_id))

        manager = runner.run(host.start_worker(max_sandboxes=MAX_SANDBOXES))
        with entered(runner, serve_real_worker(manager)) as channel:
            yield WorkerUnderTest(channel, MACHINE, kill_vm)
