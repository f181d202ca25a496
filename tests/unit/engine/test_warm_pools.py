"""The sizes of the pools, claims of warm VMs, and warm VMs that die."""

import asyncio
import uuid
from unittest import mock

import pytest

from hullbox.domain.errors import ConflictError, InvalidError, VmError
from hullbox.domain.sandboxes.machine import Machine, Size
from hullbox.domain.templates.template import Build, BuildStatus
from hullbox.rpc.worker import WorkerClient
from hullbox.store.templates import TemplateStore
from tests.harness.in_memory.installation import TEAM, sandbox_request
from tests.harness.in_memory.worker import DISK_MIB, Snapshot

PERIOD_SECONDS = 300
REFILL_SECONDS = 1


async def add_build(installation, tag, content):
    """Record a finished build of the template `made`, whose sandboxes have that content on their disks."""
    snapshot_id = str(uuid.uuid4())
    build = Build(
        id=str(uuid.uuid4()),
        template_id="",
        status=BuildStatus.READY,
        machine=Machine("base", Size(1, 256)),
        wanted_tags=(tag,),
        created_at=installation.clock.now,
        disk_mib=DISK_MIB,
        disk_id=snapshot_id,
        memory_id=snapshot_id,
        lineage=installation.worker.lineage,
    )
    async with installation.database() as database:
        template, _ = await TemplateStore(database).add_build(TEAM, "made", build)
    installation.worker.snapshots[snapshot_id] = Snapshot(memory="", disk=content)
    return template


async def resize(installation, template, size):
    return await installation.engine.pools.resize(await installation.engine.templates.resolve(TEAM, template), size)


async def create_at_once(installation, count):
    await asyncio.gather(*(installation.engine.sandboxes.create(TEAM, sandbox_request()) for _ in range(count)))


async def test_base_has_two_warm_vms_and_a_claimed_one_is_replaced_after_a_pause(installation, clock, worker):
    assert await installation.pools() == {"base": (2, 2)}
    assert await installation.sandboxes() == []
    assert (await installation.engine.teams.usage(TEAM)).running_sandboxes == 0
    oldest, newer = worker.warm_ids

    assert (await installation.create()).id == oldest
    assert worker.warm_ids == [newer]
    await clock.advance(REFILL_SECONDS)
    assert await installation.pools() == {"base": (2, 2)}
    assert (installation.engine.pools.hits, installation.engine.pools.misses) == (1, 0)

    await installation.stop_engine()
    assert list(worker.vms) == [oldest]
    await installation.start_engine()


async def test_a_claim_waits_neither_for_the_guest_nor_for_the_gateway(installation, clock, worker, gateway):
    worker.hang("Inspect")
    gateway.hang("Attach")
    asked_at = clock.now
    sandbox = await installation.engine.sandboxes.create(TEAM, sandbox_request())
    assert (clock.now, await installation.get(sandbox)) == (asked_at, sandbox)


async def test_a_server_with_nothing_to_do_only_lists_its_vms_once_a_minute(installation, clock, worker, gateway):
    await installation.create()
    await clock.advance(REFILL_SECONDS)
    worker.log.clear()
    gateway.log.clear()
    await clock.advance(290)
    assert ([method for method, _ in worker.log], gateway.log) == (["List"] * 4, [])


@pytest.mark.settings(pool_max_size=5)
async def test_a_pool_grows_by_one_for_each_miss_up_to_its_limit_and_shrinks_when_unused(installation, clock, worker):
    await create_at_once(installation, 3)
    await clock.advance(REFILL_SECONDS)
    assert await installation.pools() == {"base": (3, 3)}
    await create_at_once(installation, 7)
    await clock.advance(REFILL_SECONDS)
    assert await installation.pools() == {"base": (5, 5)}
    assert (installation.engine.pools.hits, installation.engine.pools.misses) == (5, 5)

    # The period with the misses takes nothing away. Each later one takes half of the VMs that were not claimed.
    await clock.advance(PERIOD_SECONDS)
    assert len(worker.warm_ids) == 5
    await create_at_once(installation, 1)
    await clock.advance(PERIOD_SECONDS)
    assert len(worker.warm_ids) == 3
    await clock.advance(2 * PERIOD_SECONDS)
    assert len(worker.warm_ids) == 2


async def test_warm_vms_start_one_at_a_time_and_steady_creates_do_not_put_that_off(installation, clock, worker):
    worker.log.clear()
    await create_at_once(installation, 2)
    for _ in range(5):
        await clock.advance(0.21)
        await create_at_once(installation, 1)
    assert worker.warm_ids

    worker.hang("Start", times=100)
    worker.log.clear()
    await resize(installation, "base", 10)
    await clock.advance(5)
    assert len(worker.requests("Start")) == 1


async def test_a_template_gets_a_pool_at_its_second_miss_and_loses_it_when_unused(installation, clock, worker):
    await add_build(installation, "default", "built")
    for expected in ((0, 0), (1, 1)):
        await installation.create("made")
        await clock.advance(REFILL_SECONDS)
        assert (await installation.pools())["made"] == expected

    warm_ids = worker.warm_ids
    sandbox = await installation.create("made")
    assert (sandbox.id in warm_ids, worker.vms[sandbox.id].disk) == (True, "built")
    await clock.advance(2 * PERIOD_SECONDS)
    assert await installation.pools() == {"base": (2, 2)}


async def test_a_pool_follows_its_tag_to_a_new_build_and_ends_with_its_template(installation, clock, worker):
    def warm_disks():
        return [worker.vms[name].disk for name in worker.warm_ids if worker.vms[name].disk]

    template = await add_build(installation, "default", "old")
    await resize(installation, "made", 1)
    await clock.settle()
    assert warm_disks() == ["old"]

    # Nothing has told the engine of this build, so it first meets it in a create.
    await add_build(installation, "default", "new")
    assert worker.vms[(await installation.create("made")).id].disk == "new"
    await clock.advance(REFILL_SECONDS)
    assert set(warm_disks()) == {"new"}

    await add_build(installation, "next", "newest")
    await installation.engine.templates.assign_tags(TEAM, "made:next", ["default"])
    await clock.advance(REFILL_SECONDS)
    assert set(warm_disks()) == {"newest"}

    await installation.engine.builds.delete_template(template)
    await clock.advance(REFILL_SECONDS)
    assert (warm_disks(), await installation.pools()) == ([], {"base": (2, 2)})


async def test_a_snapshot_never_has_a_pool(installation, clock):
    await installation.snapshot(await installation.create(), "work")
    for _ in range(3):
        await installation.create("work")
    await clock.advance(REFILL_SECONDS)
    assert await installation.pools() == {"base": (2, 2)}
    with pytest.raises(InvalidError, match="A snapshot has no pool"):
        await resize(installation, "work", 1)


async def test_a_size_that_an_admin_sets_outlasts_a_restart_and_disuse(installation, clock, worker):
    await add_build(installation, "default", "built")
    await resize(installation, "made", 3)
    await resize(installation, "base", 1)
    await clock.settle()
    assert len(worker.warm_ids) == 4

    await installation.restart_engine()
    await clock.advance(3 * PERIOD_SECONDS)
    assert await installation.pools() == {"base": (1, 1), "made": (3, 3)}

    await resize(installation, "made", None)
    await resize(installation, "base", None)
    await clock.advance(PERIOD_SECONDS)
    assert await installation.pools() == {"base": (2, 2)}


@pytest.mark.settings(pool_size=0)
async def test_a_pool_size_of_zero_turns_every_pool_off(installation, clock, worker):
    await create_at_once(installation, 3)
    await clock.advance(REFILL_SECONDS)
    assert (worker.warm_ids, await installation.pools()) == ([], {})
    with pytest.raises(ConflictError, match="Pools are off"):
        await resize(installation, "base", 1)


async def test_a_dead_warm_vm_is_replaced_and_never_handed_out(installation, clock, worker):
    noticed = worker.warm_ids[0]
    worker.kill_vm(noticed)
    await clock.settle()
    assert (worker.suspended, len(worker.warm_ids)) == ({}, 2)

    unnoticed = worker.warm_ids
    for name in unnoticed:
        worker.kill_vm(name, notify=False)
    sandbox = await installation.create()
    assert list(worker.sandbox_vms) == [sandbox.id]
    assert (sandbox.id in unnoticed, worker.suspended) == (False, {})


async def test_a_claimed_vm_whose_guest_does_not_answer_boots_at_its_first_use(installation, clock, worker):
    sandbox = await installation.engine.sandboxes.create(TEAM, sandbox_request(env={"A": "1"}))
    worker.kill_vm(sandbox.id, "its VM did not answer when it was taken from the pool")
    await clock.advance(REFILL_SECONDS)
    await installation.use(sandbox)
    assert worker.vms[sandbox.id].identity.env["A"] == "1"


async def test_a_claim_outlasts_a_crash_and_warm_vms_do_not(installation, worker):
    sandbox = await installation.engine.sandboxes.create(TEAM, sandbox_request())
    (left_over,) = worker.warm_ids
    await installation.crash_engine()
    await installation.start_engine()
    assert await installation.sandboxes() == [sandbox]
    assert left_over not in worker.vms
    assert await installation.pools() == {"base": (2, 2)}
    await installation.assert_consistent()


async def test_a_pool_whose_vms_fail_to_start_waits_twice_as_long_each_time(installation, clock, worker):
    worker.log.clear()
    worker.fail("Start", VmError("The VM did not restore"), times=3)
    await resize(installation, "base", 3)
    await clock.settle()
    for attempts, wait_seconds in enumerate((20, 40, 80), 1):
        await clock.advance(wait_seconds - 0.5)
        assert len(worker.requests("Start")) == attempts
        await clock.advance(0.5)
    assert await installation.pools() == {"base": (3, 3)}


async def test_a_pool_also_waits_after_an_unexpected_error(installation, clock, caplog):
    with mock.patch.object(WorkerClient, "start", side_effect=[OSError("Nobody expected this")] * 5) as start:
        await resize(installation, "base", 3)
        await clock.advance(19)
    assert start.call_count == 1
    assert "OSError: Nobody expected this" in caplog.text
    caplog.clear()
    await clock.advance(2)
    assert await installation.pools() == {"base": (3, 3)}


@pytest.mark.settings(max_sandboxes=4)
async def test_a_pool_takes_only_the_room_that_is_left_and_refills_when_there_is_more(installation, clock):
    await create_at_once(installation, 3)
    await clock.advance(REFILL_SECONDS)
    assert await installation.pools() == {"base": (1, 2)}
    await installation.kill((await installation.sandboxes())[0])
    await clock.advance(10)
    assert await installation.pools() == {"base": (2, 2)}


async def test_pools_that_are_in_use_outlast_those_that_were_tried_twice(installation, clock, monkeypatch):
    async def create(memory_mib, times):
        for _ in range(times):
            await installation.kill(await installation.create(memory_mib=memory_mib))
            await clock.advance(REFILL_SECONDS)

    async def sizes():
        return {pool.source.machine.size.memory_mib for pool in await installation.engine.pools.all()}

    monkeypatch.setattr("hullbox.engine.pools.table.MAX_POOLS", 3)
    for memory_mib in (200, 202):
        await create(memory_mib, times=2)
    await create(300, times=3)
    assert (await sizes(), installation.engine.pools.hits) == ({512, 202, 300}, 1)
    for memory_mib in (204, 206):
        await create(memory_mib, times=2)
    assert await sizes() == {512, 300, 206}
    assert len(installation.worker.warm_ids) == 2 + 1 + 1
