"""The engine suspends the sandboxes of a worker that is short of memory, and no more of them than it must."""

from hullbox.domain.errors import NoCapacityError
from hullbox.domain.sandboxes.machine import MemoryPressure


async def three_sandboxes(installation, clock, **fields):
    """Return sandboxes that have been idle for 200, 100 and 0 seconds."""
    made = []
    for seconds in (100, 100, 0):
        made.append(await installation.create(**fields))
        await clock.advance(seconds)
    return made


async def states_of(installation, sandboxes):
    return [await installation.state(sandbox) for sandbox in sandboxes]


async def test_the_longest_idle_goes_first_and_its_next_use_wakes_it(installation, clock, worker):
    sandboxes = await three_sandboxes(installation, clock)
    worker.vms[sandboxes[0].id].memory = "its own"
    worker.memory_pressure = lambda: MemoryPressure.MODERATE if len(worker.sandbox_vms) > 2 else MemoryPressure.NONE
    worker.notify()
    await clock.advance(30)
    assert await states_of(installation, sandboxes) == ["suspended", "running", "running"]
    assert (await installation.messages(sandboxes[0]))[-1] == "Sandbox suspended: its host was short of memory"

    await installation.use(sandboxes[0])
    assert worker.vms[sandboxes[0].id].memory == "its own"


async def test_a_sandbox_that_is_in_use_goes_only_under_severe_pressure(installation, clock, worker):
    sandboxes = await three_sandboxes(installation, clock)
    never_idle = await installation.create(idle_seconds=0)
    worker.memory_pressure = lambda: MemoryPressure.MODERATE
    worker.notify()
    for _ in range(10):
        await clock.advance(30)
        worker.use(sandboxes[2].id)
    assert await states_of(installation, [*sandboxes, never_idle]) == ["suspended", "suspended", "running", "running"]

    worker.memory_pressure = lambda: MemoryPressure.SEVERE
    await clock.advance(5)
    assert worker.sandbox_vms == {}


async def test_a_frozen_sandbox_stays_its_owners_to_wake(installation, clock, worker):
    sandbox = await installation.pause(await installation.create())
    worker.memory_pressure = lambda: MemoryPressure.SEVERE
    worker.notify()
    await clock.settle()
    suspended = await installation.get(sandbox)
    assert (suspended.state, suspended.owner_pause) == ("suspended", sandbox.owner_pause)


async def test_sandboxes_that_cannot_be_saved_do_not_shield_the_others(installation, clock, worker, monkeypatch):
    def save(vm, *options):
        if vm.memory == "too large":
            raise NoCapacityError("Not enough disk space")
        return save_as_usual(vm, *options)

    save_as_usual = worker._save
    monkeypatch.setattr(worker, "_save", save)
    for sandbox in await three_sandboxes(installation, clock):
        worker.vms[sandbox.id].memory = "too large"
    await clock.advance(1)
    small = await installation.create()
    worker.memory_pressure = lambda: MemoryPressure.SEVERE
    worker.notify()
    await clock.settle()
    assert await installation.state(small) == "suspended"
