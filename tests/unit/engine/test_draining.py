"""Suspending every sandbox for maintenance."""

import asyncio

import pytest

from hullbox.domain.errors import NoCapacityError, UnavailableError
from hullbox.engine.local import LocalEngine
from tests.harness.in_memory.installation import OTHER_TEAM, TEAM, extra_env, sandbox_request


async def test_a_drain_leaves_no_vm_and_each_sandbox_as_its_owner_left_it(installation, clock, worker):
    running = await installation.create(team_id=OTHER_TEAM)
    paused = await installation.pause(await installation.create())
    suspended = await installation.suspend(await installation.create())

    result = await installation.drain(hold_seconds=600)

    assert (sorted(result.suspended), result.failed) == (sorted([running.id, paused.id]), {})
    assert worker.vms == {}
    assert (await installation.get(running)).downtime.cause == "drain"
    assert (await installation.messages(running))[-1] == "Sandbox suspended: the server was drained"
    assert (await installation.get(paused)).downtime == paused.downtime
    assert await installation.get(suspended) == suspended


async def test_no_vm_starts_until_a_drains_hold_is_over(installation, clock, worker):
    sandbox = await installation.create()
    await installation.drain(hold_seconds=60)
    await clock.advance(59)
    assert installation.engine.why_unready == "The server is being drained"
    for attempt in (
        installation.create,
        lambda: installation.use(sandbox),
        lambda: installation.wake(sandbox),
        lambda: installation.fork(sandbox),
    ):
        with pytest.raises(UnavailableError, match="being drained"):
            await attempt()
    assert worker.vms == {}

    await clock.advance(2)
    assert installation.engine.why_unready is None
    assert len(worker.warm_ids) == 3  # The refused create has found the pool of two empty, which makes it grow.
    assert await installation.use(sandbox) == sandbox


async def test_another_engine_on_the_machine_starts_no_vm_until_the_last_drain_is_over(installation, clock):
    async with LocalEngine.open(
        installation.settings, installation.endpoint, extra_env, installation.receivers
    ) as other:
        await installation.drain(hold_seconds=60)
        await installation.drain(hold_seconds=10)
        await clock.advance(59)
        with pytest.raises(UnavailableError, match="being drained"):
            await other.sandboxes.create(TEAM, sandbox_request())
        await clock.advance(2)
        assert (await other.sandboxes.create(TEAM, sandbox_request())).is_running


async def test_a_restart_ends_a_drains_hold(installation):
    await installation.drain(hold_seconds=600)
    await installation.restart_engine()
    assert (await installation.create()).is_running


async def test_a_drain_names_the_sandboxes_that_it_could_not_suspend_and_holds_nothing(installation, worker):
    sandboxes = {sandbox.id: sandbox for sandbox in [await installation.create(), await installation.create()]}
    worker.fail("Suspend", NoCapacityError("Not enough disk space"))
    result = await installation.drain(hold_seconds=600)

    (left_running,) = worker.sandbox_vms
    assert result.failed == {left_running: "Not enough disk space"}
    assert result.suspended == list(sandboxes.keys() - {left_running})
    assert await installation.get(sandboxes[left_running]) == sandboxes[left_running]
    assert installation.engine.why_unready is None


@pytest.mark.parametrize("method", ["Claim", "Start", "Wake"])
async def test_a_drain_waits_for_a_vm_that_is_starting_and_suspends_it_too(installation, clock, worker, method):
    if method == "Wake":
        starting = installation.wake(await installation.suspend(await installation.create()))
    else:
        starting = installation.engine.sandboxes.create(TEAM, sandbox_request(from_pool=method == "Claim"))
    fault = worker.hang(method)
    starting = asyncio.create_task(starting)
    await fault.reached.wait()
    draining = asyncio.create_task(installation.engine.drain(600))
    await clock.advance(1)
    assert not draining.done()

    fault.release()
    assert (await draining).suspended == [(await starting).id]
    assert worker.vms == {}


async def test_a_drain_waits_for_a_warm_vm_that_is_starting_and_ends_it(installation, clock, worker):
    fault = worker.hang("Start")
    await installation.create()
    await fault.reached.wait()
    draining = asyncio.create_task(installation.engine.drain(600))
    await clock.advance(1)
    fault.release()
    await draining
    assert worker.vms == {}
