"""The engine or the worker dies at each step of each operation. Nothing acknowledged is lost, and nothing leaks.

After each crash, `assert_consistent` checks that no change is stuck and that no VM, grant or snapshot is left over.
"""

import asyncio
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from unittest import mock

import pytest

from hullbox.domain.errors import HullboxError, UnavailableError
from hullbox.domain.sandboxes.sandbox import new_sandbox_id
from hullbox.domain.templates.template import Page
from hullbox.store.sandboxes import SandboxStore
from tests.harness.in_memory import model
from tests.harness.in_memory.installation import MOMENT_SECONDS, RETRY_SECONDS, TEAM, Installation, sandbox_request
from tests.harness.in_memory.model import DELETED, PAUSED, RUNNING, SUSPENDED
from tests.harness.in_memory.worker import Snapshot


@dataclass(frozen=True)
class Operation:
    """Something that is done to a sandbox in the state `before`, and what there is when it has been done."""

    run: Callable
    calls: tuple[str, ...]
    """These are the worker's calls that it makes."""
    before: str = RUNNING
    after: str = RUNNING
    new_sandboxes: int = 0
    new_snapshots: int = 0
    needs_checkpoint: bool = False


def create(**fields):
    return lambda installation, _: installation.engine.sandboxes.create(TEAM, sandbox_request(**fields))


async def fork(installation, sandbox):
    (result,) = await installation.fork(sandbox)
    if isinstance(result, HullboxError):
        raise result


async def roll_back(installation, sandbox):
    await installation.engine.checkpoints.roll_back(TEAM, sandbox.id, "first")


OPERATIONS = {
    "claim": Operation(create(), ("Claim",), new_sandboxes=1),
    "create": Operation(create(from_pool=False), ("Start",), new_sandboxes=1),
    "pause": Operation(Installation.pause, ("Pause",), after=PAUSED),
    "suspend": Operation(Installation.suspend, ("Suspend",), after=SUSPENDED),
    "wake": Operation(Installation.wake, ("Wake",), before=SUSPENDED),
    "snapshot": Operation(Installation.snapshot, ("Snapshot",), new_snapshots=1),
    "checkpoint": Operation(Installation.checkpoint, ("Snapshot",), new_snapshots=1),
    "rollback": Operation(roll_back, ("Rollback",), needs_checkpoint=True),
    "fork": Operation(fork, ("Snapshot", "Start", "DeleteSnapshot"), new_sandboxes=1),
    "kill": Operation(Installation.kill, ("Stop",), after=DELETED),
}


class Trials:
    """Runs one operation again and again, and checks after each crash that it has happened wholly or not at all."""

    def __init__(self, installation, operation):
        self.installation = installation
        self.operation = operation
        self.state = DELETED

    async def prepare(self):
        if self.state == DELETED:
            self.sandbox = await self.installation.create(from_pool=False)
            self.installation.worker.vms[self.sandbox.id].memory = "its own"
            self.state = RUNNING
            if self.operation.needs_checkpoint:
                await self.installation.checkpoint(self.sandbox, "first")
        await model.bring_to(self.installation, self.sandbox, self.operation.before)
        self.counts = await self._counts()

    async def run(self):
        """Return whether the operation was acknowledged."""
        try:
            await self.operation.run(self.installation, self.sandbox)
        except UnavailableError:
            return False
        return True

    async def check(self, *, was_acknowledged):
        await self.installation.assert_consistent()
        operation = self.operation
        self.state = await model.state_of(self.installation, self.sandbox)
        sandboxes, snapshots = self.counts
        done = (operation.after, (sandboxes + operation.new_sandboxes, snapshots + operation.new_snapshots))
        not_done = (operation.before, self.counts)
        assert (self.state, await self._counts()) in ([done] if was_acknowledged else [done, not_done])

        if self.state in (PAUSED, SUSPENDED):
            await self.installation.wake(self.sandbox)
            self.state = RUNNING
        if self.state == RUNNING:
            assert self.installation.worker.vms[self.sandbox.id].memory == "its own"

    async def _counts(self):
        others = [sandbox for sandbox in await self.installation.sandboxes() if sandbox.id != self.sandbox.id]
        snapshots = await self.installation.engine.snapshots.find(TEAM, Page(100), None, None)
        return len(others), len(snapshots) + len(self.installation.query("SELECT id FROM checkpoints"))


@pytest.mark.parametrize("name", OPERATIONS)
async def test_the_engine_crashes_before_each_commit_and_each_call(installation, clock, name):
    trials = Trials(installation, OPERATIONS[name])
    for step in itertools.count(1):
        await trials.prepare()
        with installation.crashing_before_step(step) as steps:
            was_acknowledged = await trials.run() and not installation.has_crashed
            await clock.advance(MOMENT_SECONDS)
        await installation.crash_engine()
        await installation.start_engine()
        await trials.check(was_acknowledged=was_acknowledged)
        if len(steps) < step:
            break
    assert was_acknowledged
    assert set(steps) >= {"commit", *OPERATIONS[name].calls}


@pytest.mark.parametrize("name", OPERATIONS)
async def test_the_worker_crashes_before_and_after_each_call_has_its_effect(installation, clock, worker, name):
    trials = Trials(installation, OPERATIONS[name])
    for method, after_effect in itertools.product(OPERATIONS[name].calls, (False, True)):
        await trials.prepare()
        worker.crash_at(method, after_effect=after_effect)
        was_acknowledged = await trials.run()
        await clock.advance(MOMENT_SECONDS)
        assert installation.engine.why_unready == "The server's worker is down"
        worker.start()
        await clock.advance(RETRY_SECONDS)
        await trials.check(was_acknowledged=was_acknowledged)


@pytest.mark.parametrize(
    ("name", "write"), [("claim", "add"), ("create", "save"), ("suspend", "save"), ("kill", "mark_deleted")]
)
async def test_an_operation_is_finished_or_undone_after_unexpected_errors(installation, clock, caplog, name, write):
    """The write of the operation's result fails, and so do the reconciler's first attempts."""
    trials = Trials(installation, OPERATIONS[name])
    await trials.prepare()
    real_write = getattr(SandboxStore, write)

    async def store_only_intents(store, sandbox, *arguments):
        if not getattr(sandbox, "intent", None):
            raise OSError("Nobody expected this")
        await real_write(store, sandbox, *arguments)

    with mock.patch.object(SandboxStore, write, store_only_intents):
        with pytest.raises(OSError, match="Nobody expected this"):
            await trials.run()
        await clock.advance(3)
    await clock.advance(RETRY_SECONDS)
    await trials.check(was_acknowledged=False)
    caplog.clear()


async def test_a_restarted_engine_waits_for_a_change_that_the_worker_is_still_making(installation, clock, worker):
    sandbox = await installation.create()
    fault = worker.hang("Suspend")
    suspending = asyncio.create_task(installation.suspend(sandbox))
    await fault.reached.wait()
    await installation.crash_engine()
    with pytest.raises(UnavailableError):
        await suspending
    await installation.start_engine()

    waking = asyncio.create_task(installation.wake(sandbox))
    await clock.advance(5)
    fault.release()
    assert (await waking).state == "running"
    assert await installation.messages(sandbox) == ["Sandbox created", "Sandbox suspended", "Sandbox woke"]


async def test_a_start_that_outlasts_its_engine_leaves_no_vm(installation, clock, worker):
    fault = worker.hang("Start")
    creating = asyncio.create_task(create(from_pool=False)(installation, None))
    await fault.reached.wait()
    await installation.crash_engine()
    with pytest.raises(UnavailableError):
        await creating
    await installation.start_engine()
    fault.release()
    await clock.settle()
    assert (worker.sandbox_vms, installation.query("SELECT id FROM sandboxes")) == ({}, [])


async def test_a_change_whose_reply_is_lost_is_recorded_as_the_worker_made_it(installation, worker):
    sandbox = await installation.create()
    for method, change, state in (
        ("Pause", installation.pause, PAUSED),
        ("Suspend", installation.suspend, SUSPENDED),
        ("Wake", installation.wake, RUNNING),
    ):
        worker.fail(method, UnavailableError("The reply was lost"), after_effect=True)
        with pytest.raises(UnavailableError, match="The reply was lost"):
            await change(sandbox)
        assert await model.state_of(installation, sandbox) == state
        await installation.assert_consistent()


async def test_a_kill_that_fails_hides_the_sandbox_at_once_and_is_finished_later(installation, clock, worker):
    sandbox = await installation.create()
    worker.fail("Stop", UnavailableError("It is busy"), times=3)
    with pytest.raises(UnavailableError):
        await installation.kill(sandbox)
    assert await installation.state(sandbox) == DELETED
    await clock.advance(RETRY_SECONDS)
    assert worker.sandbox_vms == {}
    assert await installation.messages(sandbox) == ["Sandbox created", "Sandbox killed"]


async def test_a_crash_while_a_snapshot_is_deleted_leaves_nothing_of_it(installation, worker):
    snapshot = await installation.snapshot(await installation.create())
    with installation.crashing_before_step(2) as steps:
        await installation.engine.builds.delete_template(snapshot.template)
    assert steps == ["commit", "DeleteSnapshot"]
    await installation.crash_engine()
    await installation.start_engine()
    assert worker.snapshots == {}


async def test_restarts_change_no_sandbox(installation, clock, worker):
    sandboxes = [
        await installation.suspend(await installation.create()),
        await installation.pause(await installation.create(lifetime_seconds=600)),
        await installation.create(lifetime_seconds=600),
    ]
    vms = worker.sandbox_vms
    last_event = await installation.engine.events.last_number(TEAM)

    await installation.restart_engine()
    await installation.crash_engine()
    await installation.start_engine()
    worker.restart()
    await clock.advance(RETRY_SECONDS)

    assert [await installation.get(sandbox) for sandbox in sandboxes] == sandboxes
    assert worker.sandbox_vms == vms
    assert await installation.engine.events.last_number(TEAM) == last_event


async def test_what_has_no_record_is_removed(installation, clock, worker):
    kept = await installation.create()
    forgotten = await installation.create()
    await installation.stop_engine()
    installation.query("DELETE FROM sandboxes WHERE id = ?", forgotten.id)
    worker.suspended[new_sandbox_id()] = Snapshot("", "")
    worker.snapshots["00000000-0000-0000-0000-000000000000"] = Snapshot("", "")
    await installation.start_engine()
    assert (list(worker.sandbox_vms), worker.suspended, worker.snapshots) == ([kept.id], {}, {})
    assert list(installation.gateway.attachments) == [kept.id]


async def test_the_engine_is_not_ready_until_its_worker_and_its_gateway_are(stopped_installation, clock):
    installation = stopped_installation
    installation.worker.kill()
    installation.gateway.kill()
    await installation.open_engine()
    starting = asyncio.create_task(installation.engine.start())
    for process in (installation.worker, installation.gateway):
        await clock.advance(100)
        assert installation.engine.why_unready == "The server is starting"
        process.start()
    await starting
    assert installation.engine.why_unready is None


async def test_a_wake_that_a_crash_prevents_does_not_lengthen_the_timeout(installation, clock, worker):
    sandbox = await installation.create(lifetime_seconds=100)
    await installation.suspend(sandbox)
    seconds_left = (sandbox.timeout_at - clock.now).total_seconds()
    await clock.jump(86400)
    worker.crash_at("Wake")
    with pytest.raises(UnavailableError):
        await installation.wake(sandbox)
    worker.start()
    await clock.advance(RETRY_SECONDS)
    assert (await installation.wake(sandbox)).timeout_at == clock.after(seconds_left)
