"""Suspending sandboxes that are idle, and waking them at their next use."""

import asyncio

import pytest

from hullbox.domain.errors import NoCapacityError, SandboxNotFoundError, UnavailableError, VmError
from tests.harness.in_memory.installation import TEAM
from tests.harness.in_memory.worker import NO_GUEST

DEFAULT_PERIOD_SECONDS = 6 * 3600


async def test_an_idle_sandbox_is_suspended_after_six_hours_and_wakes_at_its_next_use(installation, clock, worker):
    sandbox = await installation.create(lifetime_seconds=86400)
    worker.vms[sandbox.id].memory = "its own"
    await clock.jump(DEFAULT_PERIOD_SECONDS - 1)
    assert await installation.state(sandbox) == "running"

    await clock.advance(300)
    suspended = await installation.get(sandbox)
    assert (suspended.state, suspended.downtime.cause, suspended.owner_pause) == ("suspended", "idle", None)
    assert suspended.timeout_at == sandbox.timeout_at
    assert await installation.messages(sandbox) == ["Sandbox created", "Sandbox suspended: it was idle"]
    assert await installation.engine.guest_history.samples(suspended) == []
    assert await installation.state(sandbox) == "suspended"

    assert await installation.use(sandbox) == sandbox
    assert worker.vms[sandbox.id].memory == "its own"


@pytest.mark.settings(idle_suspend_seconds=100)
async def test_each_sandbox_has_its_own_period_which_use_starts_again(installation, clock, worker):
    async def running():
        return [name for name, sandbox in sandboxes.items() if await installation.state(sandbox) == "running"]

    sandboxes = {
        "short": await installation.create(idle_seconds=50),
        "default": await installation.create(),
        "used": await installation.create(),
        "exempt": await installation.create(idle_seconds=0),
    }
    await clock.advance(49)
    assert await running() == ["short", "default", "used", "exempt"]
    await clock.advance(7)
    assert await running() == ["default", "used", "exempt"]
    worker.use(sandboxes["used"].id)
    await clock.advance(56)
    assert await running() == ["used", "exempt"]
    await clock.advance(56)
    assert await running() == ["exempt"]

    await installation.set_policy(sandboxes["exempt"], idle_seconds=None)
    await clock.advance(10)
    assert await running() == []


async def test_one_short_period_does_not_have_every_vm_looked_at(installation, clock, worker):
    watched = await installation.create(idle_seconds=100)
    others = await installation.create()
    await clock.advance(95)
    asked_about = [sandbox_id for request in worker.requests("Idleness") for sandbox_id in request.sandbox_ids]
    assert (asked_about.count(watched.id), asked_about.count(others.id)) == (9, 1)


async def test_a_paused_vm_is_suspended_when_idle_and_stays_its_owners_to_wake(installation, clock):
    paused = await installation.pause(await installation.create(idle_seconds=100))
    await installation.restart_engine()
    await clock.advance(110)
    suspended = await installation.get(paused)
    assert (suspended.state, suspended.downtime, suspended.wakes_on_use) == ("suspended", paused.downtime, False)


async def test_a_sandbox_that_is_used_at_the_last_moment_is_not_suspended(installation, clock, worker):
    sandbox = await installation.create(idle_seconds=100)
    fault = worker.hang("Suspend")
    await fault.reached.wait()
    worker.use(sandbox.id)
    fault.release()
    await clock.settle()
    assert await installation.get(sandbox) == sandbox
    assert await installation.messages(sandbox) == ["Sandbox created"]


async def test_an_idle_suspend_that_fails_is_tried_again(installation, clock, worker):
    sandbox = await installation.create(idle_seconds=100)
    await worker.fail("Suspend", NoCapacityError("Not enough disk space")).reached.wait()
    await clock.settle()
    assert await installation.get(sandbox) == sandbox
    await clock.advance(10)
    assert await installation.state(sandbox) == "suspended"


async def test_traffic_wakes_an_owner_paused_sandbox_only_if_its_policy_allows(installation, clock):
    private = await installation.suspend(await installation.create())
    with pytest.raises(SandboxNotFoundError):
        await installation.use(private)

    # It gets the timeout that it was created with, or five minutes if that is more.
    for lifetime_seconds, expected_seconds in ((60, 300), (900, 900)):
        sandbox = await installation.create(lifetime_seconds=lifetime_seconds, wake_on_traffic=True)
        await clock.advance(30)
        await installation.pause(sandbox)
        assert (await installation.use(sandbox)).timeout_at == clock.after(expected_seconds)


async def test_callers_share_one_wake_even_if_the_first_hangs_up(installation, clock, worker):
    sandbox = await installation.create()
    await installation.drain()
    fault = worker.hang("Wake")
    first, *others = [asyncio.create_task(installation.use(sandbox)) for _ in range(5)]
    await clock.settle()
    first.cancel()
    fault.release()
    assert await asyncio.gather(*others) == [sandbox] * 4
    assert len(worker.requests("Wake")) == 1


async def test_after_a_vm_has_failed_to_wake_use_tries_again_only_once_a_minute(installation, clock, worker):
    sandbox = await installation.create(lifetime_seconds=100)
    await installation.drain()
    await clock.advance(40)
    seconds_left = (sandbox.timeout_at - clock.now).total_seconds()
    worker.fail("Wake", VmError("The VM did not restore."))

    errors = await asyncio.gather(*(installation.use(sandbox) for _ in range(5)), return_exceptions=True)
    assert [type(error) for error in errors] == [VmError] * 5
    refused = await installation.get(sandbox)
    assert (refused.downtime.cause, refused.timeout_at) == ("refused", None)
    assert (await installation.messages(sandbox))[-1] == str(errors[0])
    assert str(errors[0]).startswith("The VM did not restore. It is kept.")

    await clock.advance(59)
    with pytest.raises(VmError, match="did not restore"):
        await installation.use(sandbox)
    assert len(worker.requests("Wake")) == 1

    await clock.advance(2)
    assert (await installation.use(sandbox)).timeout_at == clock.after(seconds_left)


async def test_an_owner_need_not_wait_after_a_failed_wake(installation, worker):
    sandbox = await installation.create()
    await installation.drain()
    worker.fail("Wake", VmError("The VM did not restore."))
    with pytest.raises(VmError):
        await installation.use(sandbox)

    await installation.wake(sandbox)
    await installation.drain()
    assert (await installation.use(sandbox)).state == "running"


async def test_use_tries_again_at_once_after_a_wake_that_found_no_room(installation, worker):
    sandbox = await installation.create()
    await installation.drain()
    worker.fail("Wake", NoCapacityError("Not enough memory"))
    with pytest.raises(NoCapacityError):
        await installation.use(sandbox)
    assert (await installation.get(sandbox)).downtime.cause == "drain"
    assert await installation.use(sandbox) == sandbox


async def test_a_connection_wakes_a_sandbox_that_has_stopped_since_it_was_looked_up(installation, worker):
    sandbox = await installation.create()
    agent = await installation.engine.sandboxes.agent(TEAM, sandbox.id)

    await installation.drain()
    with pytest.raises(UnavailableError, match=NO_GUEST):
        await agent.hello()
    assert not worker.vms[sandbox.id].was_booted

    worker.kill_vm(sandbox.id, notify=False)
    with pytest.raises(UnavailableError, match=NO_GUEST):
        await agent.hello()
    assert worker.vms[sandbox.id].was_booted

    await installation.pause(sandbox)
    with pytest.raises(SandboxNotFoundError):
        await agent.hello()
