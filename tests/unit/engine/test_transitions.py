"""Every operation in every state, alone and in races."""

import asyncio
import random

import pytest

from hullbox.domain.errors import NoCapacityError, SandboxNotFoundError, SandboxPausedError, UnavailableError
from tests.harness.in_memory import model
from tests.harness.in_memory.installation import OTHER_TEAM, TEAM
from tests.harness.in_memory.model import DELETED, RUNNING


@pytest.mark.parametrize("state", [*model.LIVE_STATES, DELETED])
async def test_each_operation_follows_the_table(installation, worker, state):
    current = None
    for operation in model.OPERATIONS:
        if current != state:
            if current in (None, DELETED):
                sandbox = await installation.create(lifetime_seconds=600)
                worker.vms[sandbox.id].memory = "its own"
            elif current != RUNNING:
                await installation.wake(sandbox)
            await model.bring_to(installation, sandbox, state)
        events_before = await installation.engine.events.last_number(TEAM)

        error = await model.perform(installation, sandbox, operation)

        current = await model.state_of(installation, sandbox)
        assert (error, current) == model.predict(state, operation), operation
        if error:
            assert await installation.engine.events.last_number(TEAM) == events_before
        if current == RUNNING:
            assert worker.vms[sandbox.id].memory == "its own"


def reachable_states(state, results):
    """Return the states to which some order of these operations, with these errors, can lead."""
    if not results:
        return {state}
    states = set()
    for index, (operation, error) in enumerate(results):
        predicted_error, after = model.predict(state, operation)
        if predicted_error == error:
            states |= reachable_states(after, results[:index] + results[index + 1 :])
    return states


@pytest.mark.parametrize("seed", range(4))
async def test_racing_operations_have_the_outcome_of_some_order(installation, worker, seed):
    sandbox = await installation.create()
    worker.vms[sandbox.id].memory = "its own"
    chance = random.Random(seed)
    operations = ["suspend", "connect", *chance.choices(["pause", "suspend", "wake", "resume", "use", "snapshot"], k=4)]
    if seed % 2:
        operations.append("kill")
    chance.shuffle(operations)

    errors = await asyncio.gather(*(model.perform(installation, sandbox, operation) for operation in operations))

    state = await model.state_of(installation, sandbox)
    assert state in reachable_states(RUNNING, list(zip(operations, errors, strict=True)))
    if state != DELETED:
        await installation.connect(sandbox, 60)
        assert worker.vms[sandbox.id].memory == "its own"


async def test_each_change_is_recorded_with_its_cause_and_logged(installation, clock):
    sandbox = await installation.create()

    paused = await installation.pause(sandbox)
    paused_at = clock.now
    assert (paused.downtime.cause, paused.downtime.since, paused.downtime.memory) == ("request", paused_at, "kept")
    assert not paused.wakes_on_use

    await clock.advance(5)
    suspended = await installation.suspend(sandbox)
    assert suspended.downtime == paused.downtime
    assert await installation.get(sandbox) == suspended

    assert (await installation.wake(sandbox)).downtime is None
    await installation.kill(sandbox)
    assert [(event.kind, event.message) for event in await installation.log(sandbox)] == [
        ("created", "Sandbox created"),
        ("paused", "Sandbox paused"),
        ("suspended", "Sandbox suspended"),
        ("woke", "Sandbox woke"),
        ("deleted", "Sandbox killed"),
    ]


async def test_changes_to_one_sandbox_wait_for_each_other_and_hold_up_no_other(installation, clock, worker):
    slow = await installation.create()
    other = await installation.create()
    fault = worker.hang("Suspend")
    suspending = asyncio.create_task(installation.suspend(slow))
    await fault.reached.wait()
    waking = asyncio.create_task(installation.wake(slow))

    await installation.suspend(other)
    await clock.settle()
    assert worker.requests("Wake") == []

    fault.release()
    assert (await suspending).state == "suspended"
    assert (await waking).state == "running"


async def test_a_change_runs_to_its_end_when_its_caller_hangs_up(installation, clock, worker):
    sandbox = await installation.create()
    for method, change, state in (
        ("Suspend", installation.suspend, "suspended"),
        ("Wake", installation.wake, "running"),
        ("Stop", installation.kill, "deleted"),
    ):
        fault = worker.hang(method)
        caller = asyncio.create_task(change(sandbox))
        await fault.reached.wait()
        caller.cancel()
        await clock.settle()
        fault.release()
        await clock.settle()
        assert await installation.state(sandbox) == state
        await installation.assert_consistent()


async def test_another_team_cannot_see_or_change_a_sandbox(installation):
    sandbox = await installation.create()
    sandboxes = installation.engine.sandboxes
    for attempt in (
        lambda: sandboxes.get(OTHER_TEAM, sandbox.id),
        lambda: sandboxes.log(OTHER_TEAM, sandbox.id),
        lambda: sandboxes.agent(OTHER_TEAM, sandbox.id),
        lambda: sandboxes.pause(OTHER_TEAM, sandbox.id),
        lambda: sandboxes.suspend(OTHER_TEAM, sandbox.id, memory=True),
        lambda: sandboxes.wake(OTHER_TEAM, sandbox.id, memory=True),
        lambda: sandboxes.connect(OTHER_TEAM, sandbox.id, 1),
        lambda: sandboxes.set_lifetime(OTHER_TEAM, sandbox.id, 1, extend_only=False),
        lambda: sandboxes.set_policy(OTHER_TEAM, sandbox.id, idle_seconds=1),
        lambda: sandboxes.set_network(OTHER_TEAM, sandbox.id, lambda current: current.network),
        lambda: sandboxes.fork(OTHER_TEAM, sandbox.id, 1, None),
        lambda: installation.engine.snapshots.create(OTHER_TEAM, sandbox.id, None, memory=True),
        lambda: sandboxes.kill(OTHER_TEAM, sandbox.id),
        lambda: sandboxes.kill(TEAM, "../not-an-id"),
    ):
        with pytest.raises(SandboxNotFoundError):
            await attempt()
    assert await installation.sandboxes(OTHER_TEAM) == []
    assert await installation.get(sandbox) == sandbox


async def test_a_suspend_without_memory_keeps_only_the_disk(installation, worker):
    sandbox = await installation.create(wake_on_traffic=True)
    worker.vms[sandbox.id].memory = "in memory"
    worker.vms[sandbox.id].disk = "on disk"

    suspended = await installation.suspend(sandbox, memory=False)
    assert suspended.downtime.memory == "dropped"
    with pytest.raises(SandboxNotFoundError):
        await installation.use(sandbox)
    with pytest.raises(SandboxPausedError, match="is suspended"):
        await installation.engine.sandboxes.agent(TEAM, sandbox.id)

    await installation.wake(sandbox)
    assert (worker.vms[sandbox.id].memory, worker.vms[sandbox.id].disk) == ("", "on disk")
    assert (await installation.messages(sandbox))[-1] == "Sandbox booted from its disk, without its memory"


async def test_a_wake_without_memory_boots_from_the_disk_in_any_state(installation, worker):
    sandbox = await installation.create()
    for state in (model.PAUSED, model.SUSPENDED, model.DRAINED):
        worker.vms[sandbox.id].memory = "in memory"
        worker.vms[sandbox.id].disk = state
        await model.bring_to(installation, sandbox, state)
        assert (await installation.wake(sandbox, memory=False)).state == "running"
        assert (worker.vms[sandbox.id].memory, worker.vms[sandbox.id].disk) == ("", state)


async def test_an_owner_can_drop_the_memory_of_a_drained_sandbox(installation, worker):
    sandbox = await installation.create()
    await installation.drain()

    suspended = await installation.suspend(sandbox, memory=False)
    assert (suspended.downtime.cause, suspended.downtime.memory) == ("request", "dropped")
    assert len(worker.requests("Suspend")) == 1

    await installation.wake(sandbox)
    assert worker.vms[sandbox.id].was_booted


async def test_a_suspend_that_the_worker_refuses_changes_nothing(installation, worker):
    sandbox = await installation.create(lifetime_seconds=600)
    worker.vms[sandbox.id].agent_answers = False
    with pytest.raises(UnavailableError, match="does not answer"):
        await installation.suspend(sandbox, memory=False)
    assert await installation.get(sandbox) == sandbox

    worker.is_disk_full = True
    with pytest.raises(NoCapacityError, match="disk space"):
        await installation.suspend(sandbox)
    assert await installation.get(sandbox) == sandbox
    assert await installation.messages(sandbox) == ["Sandbox created"]

    worker.is_disk_full = False
    assert (await installation.suspend(sandbox)).state == "suspended"


@pytest.mark.settings(max_sandboxes=1)
async def test_a_wake_that_finds_no_room_changes_nothing(installation):
    sleeper = await installation.suspend(await installation.create(lifetime_seconds=600))
    occupant = await installation.create()
    with pytest.raises(NoCapacityError, match="limit of 1 sandboxes"):
        await installation.wake(sleeper)
    assert await installation.get(sleeper) == sleeper

    await installation.kill(occupant)
    assert (await installation.wake(sleeper)).state == "running"
