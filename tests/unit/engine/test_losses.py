"""VMs that die, and memory or disks that cannot be used."""

import asyncio

import pytest

from hullbox.domain.errors import SandboxNotFoundError, UnusableSnapshotError
from tests.harness.in_memory.installation import TEAM
from tests.harness.in_memory.worker import NO_GUEST

STOPPED = "Sandbox stopped: its VMM died. Its memory was lost, and it boots from its disk when it wakes"
BOOTED = "Sandbox booted from its disk, without its memory"


async def test_a_dead_vm_is_recorded_at_once_and_boots_from_its_disk_at_its_next_use(installation, clock, worker):
    sandbox = await installation.create(lifetime_seconds=600)
    worker.vms[sandbox.id].disk = "on disk"
    worker.kill_vm(sandbox.id)
    await clock.settle()

    stopped = await installation.get(sandbox)
    assert (stopped.state, stopped.downtime.cause, stopped.downtime.memory) == ("suspended", "crash", "lost")
    assert (stopped.owner_pause, stopped.timeout_at) == (None, sandbox.timeout_at)
    await installation.assert_consistent()

    assert await installation.use(sandbox) == sandbox
    assert worker.vms[sandbox.id].disk == "on disk"
    assert dict(worker.vms[sandbox.id].identity.env) == {"SANDBOX_ID": sandbox.id}
    assert [(event.level, event.message) for event in await installation.log(sandbox)] == [
        ("info", "Sandbox created"),
        ("error", STOPPED),
        ("info", BOOTED),
    ]

    # The engine has tried to run the template's start command, whose failure is only a warning.
    warning = (await installation.engine.sandboxes.log(TEAM, sandbox.id))[-1]
    assert (warning.level, warning.message) == ("warn", f"After the boot: {NO_GUEST}")


async def test_a_wake_that_finds_the_memory_gone_logs_the_loss_and_then_boots(installation, worker):
    sandbox = await installation.pause(await installation.create())
    worker.kill_vm(sandbox.id, notify=False)
    assert (await installation.wake(sandbox)).state == "running"
    assert (await installation.messages(sandbox))[-2:] == [STOPPED, BOOTED]


async def test_a_suspend_that_finds_the_vm_dead_says_that_the_memory_is_lost(installation, worker):
    sandbox = await installation.create()
    worker.kill_vm(sandbox.id, notify=False)
    suspended = await installation.suspend(sandbox)
    assert (suspended.state, suspended.downtime.cause, suspended.downtime.memory) == ("suspended", "request", "lost")
    assert (await installation.messages(sandbox))[-1] == STOPPED


async def test_after_a_host_reboot_only_suspended_sandboxes_have_their_memory(installation, worker):
    running = await installation.create()
    paused = await installation.pause(await installation.create())
    suspended = await installation.suspend(await installation.create())
    await installation.crash_engine()
    worker.reboot_host()
    installation.gateway.restart()
    await installation.start_engine()

    downtimes = [(await installation.get(sandbox)).downtime for sandbox in (running, paused, suspended)]
    assert [(downtime.cause, downtime.memory) for downtime in downtimes] == [
        ("crash", "lost"),
        ("request", "lost"),
        ("request", "kept"),
    ]
    assert "its host restarted" in (await installation.messages(paused))[-1]
    for sandbox in (running, paused, suspended):
        await installation.connect(sandbox, 60)
    assert [worker.vms[sandbox.id].was_booted for sandbox in (running, paused, suspended)] == [True, True, False]


async def test_a_sandbox_of_which_nothing_is_left_is_recorded_as_lost(installation, clock, worker):
    noticed = await installation.create()
    worker.lose(noticed.id)
    await clock.settle()

    unnoticed = await installation.suspend(await installation.create())
    del worker.suspended[unnoticed.id]
    with pytest.raises(SandboxNotFoundError):
        await installation.wake(unnoticed)

    assert await installation.sandboxes() == []
    for sandbox in (noticed, unnoticed):
        last = (await installation.log(sandbox))[-1]
        assert (last.level, last.message) == ("error", "Sandbox lost: nothing of it is left on its host")


async def test_damaged_memory_is_refused_with_the_reason_and_kept(installation, worker):
    sandbox = await installation.suspend(await installation.create(lifetime_seconds=600, retention_seconds=3600))
    worker.suspended[sandbox.id].damaged = "memory"
    with pytest.raises(UnusableSnapshotError, match=r"memory file does not match.*It is kept.*`memory: false`"):
        await installation.wake(sandbox)
    assert await installation.get(sandbox) == sandbox

    worker.suspended[sandbox.id].damaged = "disk"
    with pytest.raises(UnusableSnapshotError, match=r"disk file does not match its checksum\.$"):
        await installation.wake(sandbox, memory=False)

    worker.suspended[sandbox.id].damaged = ""
    await installation.wake(sandbox)
    assert not worker.vms[sandbox.id].was_booted


async def test_a_drained_sandbox_that_cannot_wake_stops_its_timeout_and_is_never_deleted(installation, clock, worker):
    sandbox = await installation.create(lifetime_seconds=600, retention_seconds=3600)
    await installation.drain()
    worker.suspended[sandbox.id].damaged = "memory"
    for _ in range(2):
        with pytest.raises(UnusableSnapshotError, match="memory file does not match"):
            await installation.use(sandbox)
    assert ["cannot be used" in message for message in await installation.messages(sandbox)] == [False, False, True]

    await clock.jump(30 * 86400)
    refused = await installation.get(sandbox)
    assert (refused.owner_pause.cause, refused.timeout_at) == ("refused", None)
    connected, was_paused = await installation.connect(sandbox, 60, memory=False)
    assert (connected.timeout_at, was_paused, worker.vms[sandbox.id].was_booted) == (clock.after(60), True, True)


async def test_connect_without_memory_drops_a_drained_sandboxs_memory_only_if_it_is_unusable(installation, worker):
    sandbox = await installation.create()
    await installation.drain()
    await installation.connect(sandbox, 60, memory=False)
    assert not worker.vms[sandbox.id].was_booted

    await installation.drain()
    worker.suspended[sandbox.id].damaged = "memory"
    await installation.connect(sandbox, 60, memory=False)
    assert worker.vms[sandbox.id].was_booted


async def test_a_wake_that_hangs_does_not_keep_another_vms_death_from_being_seen(installation, clock, worker):
    hung = await installation.create()
    await installation.drain()
    victims = [await installation.create(), await installation.create()]
    fault = worker.hang("Wake")
    using = asyncio.create_task(installation.use(hung))
    await fault.reached.wait()

    for victim in victims:
        worker.kill_vm(victim.id)
        await clock.advance(3)
        assert await installation.state(victim) == "suspended"
    fault.release()
    assert await using == hung
