"""What replicas settle through PostgreSQL."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest

from hullbox.domain.cluster import Placement, PlacementRequest, RemoteSnapshot, WarmVm
from hullbox.domain.egress import RateLimit
from hullbox.domain.errors import BusyError, NoCapacityError, NotFoundError, UnavailableError, UnusableSnapshotError
from hullbox.domain.team import Team
from hullbox.engine.cluster.engine import registered_replica
from hullbox.engine.coordinator import Topic
from hullbox.store.cluster.database import SharedDatabase
from hullbox.store.cluster.rate_limits import RateLimitStore
from hullbox.store.cluster.replicas import ReplicaStore
from hullbox.store.cluster.snapshots import RemoteSnapshotIndex
from hullbox.store.cluster.warm_vms import WarmVmStore
from hullbox.store.cluster.workers import WorkerStore
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.teams import TeamStore
from tests.cluster import placement
from tests.harness.records import NOW, a_report, a_sandbox, a_worker

SMALL = PlacementRequest(512, None, True)
OVERDUE = "UPDATE {} SET expires_at = localtimestamp - interval '1 s' WHERE id = $1"


@pytest.fixture
def on_replicas(postgres):
    """Runs a function with two replicas' handles on a new database with the team `t`."""

    async def run(work):
        url = postgres.new_database()
        async with AsyncExitStack() as undo:
            for handle in (handles := [SharedDatabase(url), SharedDatabase(url)]):
                undo.push_async_callback(handle.close)
            await handles[0].migrate()
            await TeamStore(handles[0]).add(Team("t", "team", {}, NOW))
            await asyncio.wait_for(work(*handles), 120)

    return lambda work: asyncio.run(run(work))


def test_a_lock_keeps_others_out_through_a_restart_of_the_database(on_replicas, postgres):
    async def work(first, second):
        async def count(replica):
            for _ in range(20):
                async with replica.lock("counter"):
                    seen = counter[0]
                    await asyncio.sleep(0.001)
                    counter[0] = seen + 1

        async with registered_replica(first) as one, registered_replica(second) as other:
            counter, missed = [0], asyncio.Event()
            await asyncio.gather(*map(count, (one, other) * 2))
            assert counter == [80]
            other.listen(Topic.MISSED, lambda _: missed.set())
            async with one.lock("kept"), one.pin("pinned"):
                async with one.lock("abandoned"):
                    await asyncio.to_thread(postgres.crash)
                missed.clear()
                postgres.start()
                await missed.wait()
                async with other.lock("abandoned"):
                    assert await other.pins() == {"pinned"}
                with pytest.raises(BusyError):
                    await other.lock("kept", or_yield=True).__aenter__()
            assert await first.rows("SELECT FROM holds") == []

    on_replicas(work)


def test_a_replica_that_is_given_up_loses_its_locks_and_can_write_no_more(on_replicas):
    async def work(first, second):
        dead, living = ReplicaStore(first), ReplicaStore(second)
        for store in (dead, living):
            await store.enlist()
        assert [await store.hold("a", 1, None, will_wait=True) for store in (dead, living)] == [True, False]
        assert not await living.bury_dead()
        await second.rows(OVERDUE.format("replicas"), dead.name)
        assert await living.bury_dead()
        assert await living.hold("a", 2, None, will_wait=True)
        for attempt in (SandboxStore(first).add(a_sandbox()), dead.hold("b", 2, None, will_wait=True)):
            with pytest.raises(UnavailableError):
                await attempt
        assert (first.is_fenced.is_set(), second.is_fenced.is_set()) == (True, False)

    on_replicas(work)


def test_placement_weighs_room_caches_and_the_kind_of_cpu(on_replicas):
    async def work(database, _):
        async def place(need, *avoided):
            number, _ = await workers.place(need, avoided)
            await workers.recount(number)
            return number

        workers, saved = WorkerStore(database, 120), RemoteSnapshotIndex(database)
        with pytest.raises(UnavailableError):
            await place(SMALL)
        large, cached = await a_worker(workers, limit_mib=8192), await a_worker(workers, limit_mib=5000)
        alien = await a_worker(workers, limit_mib=9000, fit="cpu-2")
        await a_worker(workers, limit_mib=99_000, is_draining=True)
        await a_worker(workers, limit_mib=99_000, limit_vms=0)
        await database.rows(OVERDUE.format("workers"), await a_worker(workers, limit_mib=99_000))
        for name, fit in (("warm", "cpu-1"), ("foreign", "cpu-3")):
            await saved.add(RemoteSnapshot(name, fit, 1), cached)
        warm = replace(SMALL, snapshot_id="warm")
        assert [await place(SMALL), await place(warm), await place(warm, cached)] == [alien, cached, large]
        assert await place(replace(warm, memory_mib=6000)) == large
        assert await place(replace(warm, memory_mib=8500, memory=False)) == alien
        for need, error in (
            (replace(warm, memory_mib=8500), NoCapacityError),
            (replace(SMALL, snapshot_id="foreign"), UnusableSnapshotError),
            (replace(SMALL, snapshot_id="deleted"), NotFoundError),
        ):
            with pytest.raises(error):
                await place(need)

        # A cache is worth no more than half the room, and what is placed counts at once.
        for _ in range(2):
            await SandboxStore(database).add(a_sandbox(placement=Placement(cached, 1)))
        assert (await workers.renew(cached, a_report(5000))).sandboxes == 2
        assert await place(warm) == large
        assert [(await workers.place(replace(SMALL, memory_mib=8000), ()))[0] for _ in range(2)] == [alien, large]

    on_replicas(work)


def test_a_lease_stands_until_it_is_given_up_and_an_old_epoch_writes_nothing(on_replicas):
    async def work(database, _):
        workers, sandboxes = WorkerStore(database, 120), SandboxStore(database)
        late, lost = await a_worker(workers), await a_worker(workers)
        await sandboxes.add(sandbox := a_sandbox(placement=Placement(lost, 1)))
        for number in (late, lost):
            await database.rows(OVERDUE.format("workers"), number)
        assert await workers.renew(late, a_report())
        await WorkerStore(database, 12).renew(late, a_report())
        assert await database.value("SELECT max(expires_at) > localtimestamp + interval '1 min' FROM workers")
        assert list(await workers.give_up_overdue()) == [lost]
        assert await workers.renew(lost, a_report()) is None
        assert [await workers.join("w", "a:1", number) for number in (late, lost)] == [late, lost + 1]
        await workers.remove(lost)
        assert await workers.lost() == [lost]

        await sandboxes.save(moved := replace(sandbox, placement=Placement(late, 3)), None)
        for write in (sandboxes.save(sandbox, None), sandboxes.save_getting_vm(sandbox)):
            with pytest.raises(UnavailableError, match="moved"):
                await write
        await workers.remove(lost)
        assert (await sandboxes.get(sandbox.id), await workers.lost()) == (moved, [])

    on_replicas(work)


def test_a_pack_outlives_its_saved_vm_while_another_needs_it(on_replicas):
    async def work(database, _):
        saved, sandboxes = RemoteSnapshotIndex(database), SandboxStore(database)
        for name, packs in (("old", ("old",)), ("new", ("old", "new")), ("pinned", ("pinned",))):
            await saved.add(RemoteSnapshot(name, "", 1, packs), None)
        await sandboxes.add(sandbox := a_sandbox(placement=Placement(None, 1, "new", pending_snapshot_id="coming")))
        async with registered_replica(database) as replica, replica.pin("pinned"):
            assert [one.id for one in await saved.drop_unnamed()] == ["old"]
            assert await saved.unknown(["old", "new", "pinned", "coming", "stray"]) == {"old": True, "stray": False}
        with pytest.raises(NotFoundError):
            await sandboxes.add(a_sandbox(placement=Placement(None, 1, "old")))
        await sandboxes.mark_deleted(sandbox.id, NOW)
        assert {one.id: set(one.packs) for one in await saved.drop_unnamed()} == {
            "new": {"old", "new"},
            "pinned": {"pinned"},
        }
        assert await saved.unknown(["old"]) == {"old": False}

    on_replicas(work)


def test_a_spare_vm_and_a_request_of_a_rate_limit_are_each_taken_once(on_replicas):
    async def work(*handles):
        workers = WorkerStore(handles[0], 120)
        stocks, windows = [WarmVmStore(one, workers) for one in handles], list(map(RateLimitStore, handles))
        open_one, draining = await a_worker(workers), await a_worker(workers, is_draining=True)
        for number in range(8):
            await stocks[0].add(WarmVm(str(number), "base", "", None, open_one if number < 6 else draining, number > 0))
        taken = await asyncio.gather(*(stock.take("base", "", None) for stock in stocks * 6))
        assert sorted(spare.id for spare in taken if spare) == list("12345")

        narrow, wide = {"a": RateLimit(5, 3600)}, {"b": RateLimit(7, 3600)}
        waits = await asyncio.gather(*(one.charge(narrow | wide) for one in windows * 6))
        assert (waits.count(0), 3000 < max(waits) <= 3600) == (5, True)
        assert [bool(await windows[0].charge(wide)) for _ in range(3)] == [False, False, True]
        await handles[0].rows("UPDATE windows SET began_at = began_at - interval '1 hour'")
        assert await windows[1].charge(narrow | wide) == 0

    on_replicas(work)


def test_the_benchmark_of_placement_runs(postgres):
    times, _ = asyncio.run(placement.measure(postgres, sizes=(2, 20), records=1000, creates=20))
    assert [len(steps["create"]) for steps in times.values()] == [20, 20]
