"""Checkpoints, rollbacks and forks from a checkpoint, with the faults that can interrupt them."""

import asyncio
import itertools
from contextlib import suppress
from datetime import timedelta

import pytest

from hullbox.domain.errors import NoCapacityError, QuotaError, UnavailableError, UnusableSnapshotError
from hullbox.domain.network.egress import NetworkPolicy
from hullbox.domain.sandboxes.checkpoint import CheckpointPolicy
from hullbox.domain.sandboxes.machine import Size
from hullbox.domain.sandboxes.sizes import SizeRequest
from tests.harness.in_memory import model
from tests.harness.in_memory.installation import MOMENT_SECONDS, RETRY_SECONDS, TEAM


@pytest.fixture
def sandbox(installation, runner):
    return runner.run(installation.create(lifetime_seconds=600, from_pool=False))


def write(worker, sandbox, text):
    vm = worker.vms[sandbox.id]
    vm.memory = vm.disk = text


def content(worker, sandbox):
    vm = worker.vms[sandbox.id]
    return vm.memory, vm.disk


async def checkpoint_at(installation, sandbox, text):
    write(installation.worker, sandbox, text)
    return await installation.checkpoint(sandbox, text)


async def parents(installation, sandbox):
    checkpoints = await installation.checkpoints(sandbox)
    names = {checkpoint.id: checkpoint.name for checkpoint in checkpoints}
    return {checkpoint.name: names.get(checkpoint.parent_id, checkpoint.parent_id) for checkpoint in checkpoints}


async def set_quota(installation, **quota):
    await installation.engine.teams.amend_quota(await installation.engine.teams.get(TEAM), quota)


@pytest.mark.parametrize("state", model.LIVE_STATES)
async def test_a_rollback_from_any_state_runs_the_checkpoint_as_the_same_sandbox(
    installation, worker, clock, sandbox, state
):
    checkpoint = await checkpoint_at(installation, sandbox, "good")
    write(worker, sandbox, "broken")
    identity = worker.vms[sandbox.id].identity
    await model.bring_to(installation, sandbox, state)
    timeout_at = sandbox.timeout_at + timedelta(seconds=100 if state in (model.PAUSED, model.SUSPENDED) else 0)
    await clock.advance(100)

    rolled_back = await installation.roll_back(sandbox, checkpoint)
    assert rolled_back == await installation.get(sandbox)
    assert (rolled_back.is_running, rolled_back.timeout_at) == (True, timeout_at)
    assert (content(worker, sandbox), worker.vms[sandbox.id].identity) == (("good", "good"), identity)
    assert (await installation.log(sandbox))[-1].fields == {"checkpoint": checkpoint.id, "name": "good"}
    await installation.assert_consistent()


@pytest.mark.parametrize("state", [model.PAUSED, model.SUSPENDED])
async def test_a_checkpoint_leaves_a_paused_sandbox_as_it_is(installation, worker, sandbox, state):
    write(worker, sandbox, "good")
    await model.bring_to(installation, sandbox, state)
    checkpoint = await installation.checkpoint(sandbox)
    assert await model.state_of(installation, sandbox) == state
    await installation.roll_back(sandbox, checkpoint)
    assert content(worker, sandbox) == ("good", "good")


async def test_a_checkpoint_without_memory_boots(installation, worker, sandbox):
    write(worker, sandbox, "good")
    await installation.suspend(sandbox, memory=False)
    checkpoint = await installation.checkpoint(sandbox)
    await installation.roll_back(sandbox, checkpoint)
    (copy,) = await installation.fork(sandbox, checkpoint=checkpoint.id)
    assert (checkpoint.has_memory, content(worker, sandbox), content(worker, copy)) == (False, *[("", "good")] * 2)


async def test_later_checkpoints_survive_a_rollback_and_form_a_tree(installation, worker, sandbox):
    root = await checkpoint_at(installation, sandbox, "root")
    left = await checkpoint_at(installation, sandbox, "left")
    leaf = await checkpoint_at(installation, sandbox, "leaf")
    await installation.roll_back(sandbox, root)
    await checkpoint_at(installation, sandbox, "right")
    assert await parents(installation, sandbox) == {"root": None, "left": "root", "leaf": "left", "right": "root"}

    await installation.roll_back(sandbox, leaf)
    assert content(worker, sandbox) == ("leaf", "leaf")
    for checkpoint in (left, leaf):
        await installation.engine.checkpoints.delete(TEAM, sandbox.id, checkpoint.name)
    await checkpoint_at(installation, sandbox, "next")
    assert await parents(installation, sandbox) == {"root": None, "right": "root", "next": "root"}


async def test_a_rollback_and_a_fork_get_the_current_policy(installation, worker, gateway):
    sandbox = await installation.create(network=NetworkPolicy(internet=False, allow=("a.test", "b.test")))
    checkpoint = await checkpoint_at(installation, sandbox, "good")
    write(worker, sandbox, "later")
    narrower = NetworkPolicy(internet=False, allow=("b.test",))
    await installation.engine.sandboxes.set_network(TEAM, sandbox.id, lambda _: narrower)

    (copy,) = await installation.fork(sandbox, checkpoint="good")
    assert (content(worker, copy), content(worker, sandbox)) == (("good", "good"), ("later", "later"))
    await installation.roll_back(sandbox, checkpoint)
    assert [gateway.grant_of(each.id).policy.allow for each in (sandbox, copy)] == [("b.test",)] * 2
    assert await installation.checkpoints(copy) == []


async def test_a_rollback_returns_to_the_checkpoints_size_and_keeps_the_grown_disk(installation, worker, sandbox):
    checkpoint = await checkpoint_at(installation, sandbox, "good")
    await installation.suspend(sandbox)
    await installation.engine.sandboxes.wake(TEAM, sandbox.id, memory=False, size=SizeRequest(1, 256))
    await installation.engine.sandboxes.grow_disk(TEAM, sandbox.id, 20_000)

    await set_quota(installation, memory_mib=256)
    with pytest.raises(QuotaError, match="quota of memory_mib"):
        await installation.roll_back(sandbox, checkpoint)
    assert (await installation.get(sandbox)).machine.size == Size(1, 256)
    await set_quota(installation, memory_mib=None)
    rolled_back = await installation.roll_back(sandbox, checkpoint)
    assert (rolled_back.machine, rolled_back.disk_mib) == (sandbox.machine, 20_000)
    assert worker.vms[sandbox.id].disk_mib == 20_000


async def test_checkpoints_go_with_their_sandbox(installation, worker, clock, sandbox):
    await checkpoint_at(installation, sandbox, "good")
    await clock.advance(RETRY_SECONDS)
    items = await installation.engine.disk_usage.items()
    assert [item.name for item in items if item.kind == "checkpoints"] == [f"{sandbox.id}:good"]
    await installation.kill(sandbox)
    await clock.settle()
    assert (worker.snapshots, installation.query("SELECT id FROM checkpoints")) == ({}, [])


@pytest.mark.settings(max_checkpoints=2)
async def test_a_checkpoint_past_a_limit_changes_nothing(installation, worker, sandbox):
    await set_quota(installation, checkpoints=1)
    first = await installation.checkpoint(sandbox)
    with pytest.raises(QuotaError, match="quota of checkpoints is 1"):
        await installation.checkpoint(await installation.create())
    await set_quota(installation, checkpoints=None)
    worker.is_disk_full = True
    with pytest.raises(NoCapacityError, match="disk space"):
        await installation.checkpoint(sandbox)
    worker.is_disk_full = False
    second = await installation.checkpoint(sandbox)
    with pytest.raises(QuotaError, match="HULLBOX_MAX_CHECKPOINTS"):
        await installation.checkpoint(sandbox)
    assert await installation.checkpoints(sandbox) == [first, second]
    assert set(worker.snapshots) == {first.snapshot_id, second.snapshot_id}


@pytest.mark.parametrize("state", model.LIVE_STATES)
async def test_a_damaged_checkpoint_leaves_the_sandbox_as_it_was(installation, worker, sandbox, state):
    checkpoint = await checkpoint_at(installation, sandbox, "good")
    write(worker, sandbox, "later")
    worker.snapshots[checkpoint.snapshot_id].damaged = "memory"
    await model.bring_to(installation, sandbox, state)
    before = await installation.get(sandbox)
    with pytest.raises(UnusableSnapshotError, match=r"checkpoint cannot be used: its memory file .* is as it was"):
        await installation.roll_back(sandbox, checkpoint)
    assert await installation.get(sandbox) == before
    await installation.connect(sandbox, 600)
    assert content(worker, sandbox) == ("later", "later")


async def test_a_rollback_that_the_worker_refuses_does_not_happen_later(installation, worker, clock, sandbox):
    checkpoint = await checkpoint_at(installation, sandbox, "good")
    write(worker, sandbox, "later")
    worker.fail("Rollback", UnavailableError("The bucket is down"))
    with pytest.raises(UnavailableError, match=r"^The bucket is down"):
        await installation.roll_back(sandbox, checkpoint)
    await clock.advance(RETRY_SECONDS)
    assert content(worker, sandbox) == ("later", "later")


@pytest.mark.parametrize("state", [model.RUNNING, model.SUSPENDED])
async def test_a_crash_of_the_engine_leaves_the_old_state_or_the_new_one(installation, worker, clock, sandbox, state):
    checkpoint = await checkpoint_at(installation, sandbox, "good")
    outcomes = []
    for step in itertools.count(1):
        write(worker, sandbox, "later")
        await model.bring_to(installation, sandbox, state)
        await clock.advance(MOMENT_SECONDS)
        with installation.crashing_before_step(step) as steps, suppress(UnavailableError):
            await installation.roll_back(sandbox, checkpoint)
        await installation.crash_engine()
        await installation.start_engine()
        await installation.assert_consistent()
        await installation.connect(sandbox, 600)
        outcomes.append(content(worker, sandbox))
        if len(steps) < step:
            break
    assert steps == ["commit", "Rollback", "Attach", "commit"]
    assert outcomes == [("later", "later")] + [("good", "good")] * 4


async def test_a_rollback_is_finished_although_the_worker_died_with_neither_state(installation, worker, clock, sandbox):
    checkpoint = await checkpoint_at(installation, sandbox, "good")
    worker.crash_at("Rollback")
    with pytest.raises(UnavailableError, match="rollback is recorded"):
        await installation.roll_back(sandbox, checkpoint)
    worker.lose(sandbox.id)
    worker.is_disk_full = True
    worker.start()
    await clock.advance(RETRY_SECONDS)
    with pytest.raises(UnavailableError, match=r"rollback is recorded.* disk space"):
        await installation.use(sandbox)

    worker.is_disk_full = False
    await clock.advance(RETRY_SECONDS)
    assert content(worker, sandbox) == ("good", "good")


async def test_an_interrupted_rollback_is_given_up_if_its_checkpoint_is_damaged(installation, worker, clock, sandbox):
    checkpoint = await checkpoint_at(installation, sandbox, "good")
    write(worker, sandbox, "later")
    worker.snapshots[checkpoint.snapshot_id].damaged = "disk"
    worker.crash_at("Rollback")
    with pytest.raises(UnavailableError):
        await installation.roll_back(sandbox, checkpoint)
    worker.start()
    await clock.advance(RETRY_SECONDS)
    assert (await installation.messages(sandbox))[-1].startswith("The rollback was given up: its disk file")
    assert content(worker, sandbox) == ("later", "later")


async def test_only_the_last_automatic_checkpoints_are_kept_even_at_the_quota(installation, worker):
    sandbox = await installation.create(checkpoints=CheckpointPolicy(before_commands=True, keep=2))
    await set_quota(installation, checkpoints=4)
    await checkpoint_at(installation, sandbox, "asked")
    for number in range(5):
        write(worker, sandbox, f"before {number}")
        await installation.engine.checkpoints.before_command(sandbox)
        if number == 0:
            first = (await installation.checkpoints(sandbox))[-1]
            await installation.engine.checkpoints.rename(TEAM, sandbox.id, first.id, "named")
    kept = await installation.checkpoints(sandbox)
    assert [worker.snapshots[each.snapshot_id].disk for each in kept] == ["asked", "before 0", "before 3", "before 4"]
    assert [each.parent_id for each in kept] == [None, *(each.id for each in kept[:-1])]


async def test_checkpoints_at_an_interval_follow_use_and_do_not_keep_a_sandbox_awake(installation, worker, clock):
    sandbox = await installation.create(checkpoints=CheckpointPolicy(interval_seconds=60), idle_seconds=600)
    for seconds, is_used, count in ((59, False, 0), (2, False, 1), (120, False, 1), (60, True, 2), (60, False, 2)):
        if is_used:
            worker.use(sandbox.id)
        await clock.advance(seconds)
        assert len(await installation.checkpoints(sandbox)) == count
    await installation.restart_engine()
    worker.use(sandbox.id)
    await clock.advance(700)
    assert [checkpoint.trigger for checkpoint in await installation.checkpoints(sandbox)] == ["interval"] * 3
    assert await installation.state(sandbox) == "suspended"


async def test_a_failure_at_an_interval_is_logged_once_and_tried_again(installation, worker, clock):
    sandbox = await installation.create(checkpoints=CheckpointPolicy(interval_seconds=60))
    worker.is_disk_full = True
    await clock.advance(200)
    assert (await installation.messages(sandbox))[1:] == [
        "An automatic checkpoint was not taken. Not enough disk space."
    ]
    worker.is_disk_full = False
    await clock.advance(60)
    assert len(await installation.checkpoints(sandbox)) == 1


async def test_an_interval_that_ends_during_a_delete_logs_no_failure(installation, clock):
    sandbox = await installation.create(checkpoints=CheckpointPolicy(interval_seconds=60))
    await clock.advance(59)
    installation.engine.guests.before_stop = lambda _: asyncio.sleep(2)
    await asyncio.gather(installation.kill(sandbox), clock.advance(3))
    assert (await installation.messages(sandbox))[1:] == ["Sandbox killed"]
