"""Timeouts, what happens when they pass, and retention."""

import asyncio
from datetime import timedelta

import pytest

from hullbox.domain.errors import InvalidError, NoCapacityError, SandboxNotFoundError
from hullbox.domain.sandboxes.lifecycle import OnTimeout
from tests.harness.in_memory import model
from tests.harness.in_memory.installation import RETRY_SECONDS

SECOND = timedelta(seconds=1)
HOUR_SECONDS = 3600
DAY_SECONDS = 86400


async def test_each_sandbox_is_killed_exactly_at_its_own_timeout(installation, clock, worker):
    late = await installation.create(lifetime_seconds=200)
    early = await installation.create(lifetime_seconds=100, from_pool=False)
    assert late.timeout_at == late.created_at + 200 * SECOND

    for sandbox in (early, late):
        await clock.advance_to(sandbox.timeout_at - SECOND / 1000)
        assert await installation.state(sandbox) == "running"
        await clock.advance_to(sandbox.timeout_at)
        assert await installation.state(sandbox) == "deleted"
        assert sandbox.id not in worker.vms
        assert (await installation.messages(sandbox))[-1] == "Sandbox killed: its timeout passed"


@pytest.mark.parametrize(("on_timeout", "memory"), [(OnTimeout.SUSPEND, "kept"), (OnTimeout.SUSPEND_DISK, "dropped")])
async def test_a_timeout_can_suspend_instead(installation, clock, worker, on_timeout, memory):
    sandbox = await installation.create(lifetime_seconds=60, on_timeout=on_timeout)
    await clock.advance(600)

    suspended = await installation.get(sandbox)
    assert (suspended.state, suspended.timeout_at) == ("suspended", None)
    assert (suspended.downtime.cause, suspended.downtime.memory) == ("timeout", memory)
    assert suspended.downtime.since == sandbox.timeout_at
    assert await installation.messages(sandbox) == ["Sandbox created", "Sandbox suspended: its timeout passed"]

    # Nothing of its timeout is left, so it gets a fresh one, of at least five minutes.
    assert (await installation.wake(sandbox)).timeout_at == clock.after(300)
    assert worker.vms[sandbox.id].was_booted == (memory == "dropped")


async def test_an_owner_pause_stops_the_timeout_and_a_wake_lets_it_go_on(installation, clock):
    sandbox = await installation.create(lifetime_seconds=100)
    await clock.advance_to(sandbox.created_at + 30 * SECOND)
    assert (await installation.pause(sandbox)).timeout_at is None
    await clock.advance(500)
    woken = await installation.wake(sandbox)
    assert (woken.started_at, woken.timeout_at) == (clock.now, clock.after(70))

    await clock.advance(30)
    await installation.suspend(sandbox)
    await clock.jump(30 * DAY_SECONDS)
    assert (await installation.wake(sandbox)).timeout_at == clock.after(40)
    await clock.advance(40)
    assert await installation.state(sandbox) == "deleted"


async def test_the_timeout_of_a_sandbox_that_the_server_suspended_goes_on(installation, clock, worker):
    to_kill = await installation.create(lifetime_seconds=100)
    to_suspend = await installation.create(lifetime_seconds=1000, on_timeout=OnTimeout.SUSPEND, wake_on_traffic=True)
    await installation.drain()
    await clock.advance(10)
    assert (await installation.use(to_kill)).timeout_at == to_kill.timeout_at
    await installation.drain()

    await clock.advance_to(to_kill.timeout_at)
    assert await installation.state(to_kill) == "deleted"
    await clock.advance_to(to_suspend.timeout_at)
    assert (await installation.get(to_suspend)).owner_pause.cause == "timeout"

    assert (await installation.use(to_suspend)).timeout_at == clock.after(1000)
    assert not worker.vms[to_suspend.id].was_booted


@pytest.mark.settings(max_lifetime_seconds=1000)
async def test_a_new_timeout_counts_from_now_and_stays_within_the_longest_lifetime(installation, clock):
    sandbox = await installation.create(lifetime_seconds=100)
    await clock.advance(50)
    assert (await installation.set_timeout(sandbox, 300)).timeout_at == clock.after(300)
    assert (await installation.set_timeout(sandbox, 200, extend_only=True)).timeout_at == clock.after(300)
    assert (await installation.set_timeout(sandbox, 10**9)).timeout_at == sandbox.started_at + 1000 * SECOND
    with pytest.raises(InvalidError, match="negative"):
        await installation.set_timeout(sandbox, -1)
    await clock.advance(400)
    assert await installation.state(sandbox) == "running"

    assert (await installation.set_timeout(sandbox, 5)).timeout_at == clock.after(5)
    await clock.advance(5)
    assert await installation.messages(sandbox) == [
        "Sandbox created",
        *["Timeout changed"] * 3,
        "Sandbox killed: its timeout passed",
    ]


@pytest.mark.settings(max_lifetime_seconds=1000, idle_suspend_seconds=0)
async def test_a_sandbox_without_a_timeout_gets_one_only_when_that_is_set(installation, clock):
    sandbox = await installation.create()
    await clock.jump(30 * DAY_SECONDS)
    connected, _ = await installation.connect(sandbox, 5)
    assert (connected.state, connected.timeout_at) == ("running", None)
    await installation.suspend(sandbox)
    connected, _ = await installation.connect(sandbox, 5)
    assert connected.timeout_at is None

    await clock.jump(DAY_SECONDS)
    assert (await installation.set_timeout(sandbox, 5000)).timeout_at == clock.after(1000)
    assert (await installation.set_policy(sandbox, lifetime_seconds=None)).timeout_at is None
    await clock.jump(DAY_SECONDS)
    assert await installation.state(sandbox) == "running"


@pytest.mark.settings(max_lifetime_seconds=1000)
async def test_connect_extends_a_timeout_and_gives_a_paused_sandbox_a_new_one(installation, clock):
    async def connect(seconds):
        connected, was_paused = await installation.connect(sandbox, seconds)
        assert connected.state == "running"
        return (connected.timeout_at - clock.now) / SECOND, was_paused

    sandbox = await installation.create(lifetime_seconds=100)
    assert await connect(200) == (200, False)
    assert await connect(50) == (200, False)
    await installation.drain()
    assert await connect(50) == (200, False)
    await installation.drain()
    assert await connect(300) == (300, False)

    await installation.suspend(sandbox)
    await clock.advance(900)
    assert await connect(50) == (50, True)
    await installation.pause(sandbox)
    assert await connect(0) == (50, True)
    await installation.pause(sandbox)
    assert await connect(5000) == (1000, True)


async def test_a_policy_change_takes_effect_from_now(installation, clock):
    sandbox = await installation.create(lifetime_seconds=1000)
    await clock.advance(10)
    changed = await installation.set_policy(sandbox, lifetime_seconds=20, on_timeout=OnTimeout.SUSPEND)
    assert changed.timeout_at == clock.after(20)
    for changes in ({"lifetime_seconds": 0}, {"idle_seconds": -1}, {"idle_seconds": 10**30}, {"retention_seconds": 1}):
        with pytest.raises(InvalidError):
            await installation.set_policy(sandbox, **changes)
    assert await installation.get(sandbox) == changed

    await clock.advance(100)
    assert await installation.state(sandbox) == "suspended"
    assert (await installation.set_policy(sandbox, lifetime_seconds=40)).timeout_at is None
    await clock.advance(100)
    assert (await installation.wake(sandbox)).timeout_at == clock.after(40)


async def test_retention_counts_from_an_owner_pause_and_then_deletes(installation, clock, worker):
    retained = await installation.create(lifetime_seconds=100, retention_seconds=HOUR_SECONDS)
    for_ever = await installation.suspend(await installation.create(lifetime_seconds=100))
    assert for_ever.downtime.delete_at is None
    await installation.pause(retained)
    await clock.jump(HOUR_SECONDS - 1)
    await installation.wake(retained)

    assert (await installation.suspend(retained)).downtime.delete_at == clock.after(HOUR_SECONDS)
    await installation.restart_engine()
    await clock.advance(HOUR_SECONDS - 1)
    assert await installation.state(retained) == "suspended"
    await clock.advance(1)
    assert list(worker.suspended) == [for_ever.id]
    assert (await installation.messages(retained))[-1] == "Sandbox deleted: its retention passed"


async def test_a_new_retention_counts_from_now_and_only_for_an_owner_pause(installation, clock):
    drained = await installation.create(retention_seconds=HOUR_SECONDS)
    await installation.drain()
    lifted = await installation.suspend(await installation.create(retention_seconds=HOUR_SECONDS))
    added = await installation.suspend(await installation.create())
    await clock.jump(1800)
    await installation.set_policy(lifted, retention_seconds=None)
    await installation.set_policy(added, retention_seconds=HOUR_SECONDS)

    await clock.jump(HOUR_SECONDS - 1)
    assert len(await installation.sandboxes()) == 3
    await clock.advance(1)
    assert {sandbox.id for sandbox in await installation.sandboxes()} == {drained.id, lifted.id}


async def test_a_log_outlasts_its_sandbox_by_seven_days_and_the_variables_do_not(installation, clock):
    sandbox = await installation.create(env={"TOKEN": "a secret"})
    await installation.kill(sandbox)
    assert "a secret" not in repr(installation.query("SELECT * FROM sandboxes"))
    await clock.jump(7 * DAY_SECONDS - 1)
    assert await installation.messages(sandbox) == ["Sandbox created", "Sandbox killed"]
    await clock.jump(HOUR_SECONDS)
    with pytest.raises(SandboxNotFoundError):
        await installation.log(sandbox)


async def test_a_timeout_that_passed_while_the_server_was_down_is_applied_at_its_start(installation, clock):
    overdue = await installation.create(lifetime_seconds=10)
    later = await installation.create(lifetime_seconds=100)
    await installation.stop_engine()
    await clock.advance(50)
    await installation.start_engine()
    assert await installation.sandboxes() == [later]
    assert (await installation.log(overdue))[-1].at == clock.now
    await clock.advance(50)
    assert await installation.sandboxes() == []


async def test_a_vm_that_is_slow_to_stop_keeps_no_other_alive(installation, clock, worker):
    slow = await installation.create(lifetime_seconds=10)
    await installation.create(lifetime_seconds=11)
    worker.hang("Stop")
    await clock.advance(11)
    assert list(worker.sandbox_vms) == [slow.id]
    assert await installation.sandboxes() == []


async def test_a_suspend_at_a_timeout_is_tried_again_until_it_succeeds(installation, clock, worker):
    sandbox = await installation.create(lifetime_seconds=10, on_timeout=OnTimeout.SUSPEND)
    fault = worker.fail("Suspend", NoCapacityError("Not enough disk space"), times=1000)
    await clock.advance(20)
    assert await installation.state(sandbox) == "running"
    assert 2 <= len(worker.requests("Suspend")) <= 11

    fault.release()
    await clock.advance(RETRY_SECONDS)
    assert (await installation.get(sandbox)).owner_pause.cause == "timeout"


@pytest.mark.parametrize(("on_timeout", "expired"), [(OnTimeout.DELETE, "deleted"), (OnTimeout.SUSPEND, "suspended")])
async def test_an_operation_that_races_the_timeout_either_wins_or_loses_whole(
    installation, clock, worker, on_timeout, expired
):
    for rival in ("suspend", "connect", "kill"):
        # The rival wins: it already waits, behind a snapshot, when the timeout passes.
        sandbox = await installation.create(lifetime_seconds=10, on_timeout=on_timeout)
        fault = worker.hang("Snapshot")
        snapshotting = asyncio.create_task(installation.snapshot(sandbox))
        await fault.reached.wait()
        racing = asyncio.create_task(model.perform(installation, sandbox, rival))
        await clock.advance(10)
        fault.release()
        await snapshotting
        await clock.settle()
        assert (await racing, await model.state_of(installation, sandbox)) == model.predict(model.RUNNING, rival)

        # The rival loses: it arrives while the timeout is being applied.
        sandbox = await installation.create(lifetime_seconds=10, on_timeout=on_timeout)
        fault = worker.hang("Stop" if expired == "deleted" else "Suspend")
        await fault.reached.wait()
        racing = asyncio.create_task(model.perform(installation, sandbox, rival))
        await clock.settle()
        fault.release()
        await clock.settle()
        assert (await racing, await model.state_of(installation, sandbox)) == model.predict(expired, rival)


@pytest.mark.parametrize("step_seconds", [-86400, -30, 30, 86400])
async def test_setting_the_date_changes_no_sandboxs_remaining_time(installation, clock, step_seconds):
    paused = await installation.suspend(await installation.create(retention_seconds=3600))
    await clock.advance(3300)
    running = await installation.create(lifetime_seconds=200)
    await clock.advance(100)
    clock.step_wall_clock(step_seconds)
    created_afterwards = await installation.create(lifetime_seconds=300)

    sandboxes = [running, paused, created_afterwards]
    for ended in range(len(sandboxes)):
        await clock.advance(98)
        assert [await installation.state(sandbox) for sandbox in sandboxes].count("deleted") == ended
        await clock.advance(2)
        assert await installation.state(sandboxes[ended]) == "deleted"


@pytest.mark.parametrize("step_seconds", [-86400, 86400])
async def test_a_step_of_the_date_is_noticed_on_a_server_that_nobody_uses(installation, clock, step_seconds):
    sandbox = await installation.create(lifetime_seconds=200)
    clock.step_wall_clock(step_seconds)
    await clock.advance(199)
    assert await installation.state(sandbox) == "running"
    await clock.advance(2)
    assert await installation.state(sandbox) == "deleted"


@pytest.mark.parametrize("step_seconds", [-86400, 3600])
async def test_a_change_just_after_a_step_of_the_date_keeps_the_old_deadline(installation, clock, step_seconds):
    sandbox = await installation.create(lifetime_seconds=3700)
    clock.step_wall_clock(step_seconds)
    await installation.snapshot(sandbox)
    await clock.advance(3699)
    assert await installation.state(sandbox) == "running"
    await clock.advance(2)
    assert await installation.state(sandbox) == "deleted"


async def test_correcting_a_clock_that_was_ahead_at_the_start_shortens_no_retention(installation, clock):
    sandbox = await installation.suspend(await installation.create(retention_seconds=36_000))
    await installation.stop_engine()
    clock.step_wall_clock(30_000)
    await installation.start_engine()
    clock.step_wall_clock(-30_000)
    await clock.advance(120)
    assert (await installation.get(sandbox)).due_at == sandbox.due_at
