"""Tests what replicas settle through PostgreSQL: locks, leases, placement, snapshots, warm VMs and rate limits."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest

from hullbox.domain.cluster import HostFeatures, Placement, PlacementRequest, RemoteSnapshot, WarmVm
from hullbox.domain.errors import BusyError, NoCapacityError, NotFoundError, UnavailableError, UnusableSnapshotError
from hullbox.domain.network.credential import RateLimit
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

SMALL_VM = PlacementRequest(memory_mib=512, snapshot_id=None, memory=True)
LEASE_SECONDS = 120


@pytest.fixture
def on_replicas(postgres):
    """Give a function that runs an async scenario with two replicas' connections to a new database with a team `t`."""

    async def run(scenario):
        url = postgres.new_database()
        databases = [SharedDatabase(url), SharedDatabase(url)]
        async with AsyncExitStack() as undo:
            for database in databases:
                undo.push_async_callback(database.close)
            await databases[0].migrate()
            await TeamStore(databases[0]).add(Team("t", "team", {}, NOW))
            await asyncio.wait_for(scenario(*databases), 120)

    return lambda scenario: asyncio.run(run(scenario))


async def expire_lease(database, table, row_id):
    await database.execute(f"UPDATE {table} SET expires_at = localtimestamp - interval '1 s' WHERE id = $1", row_id)


def test_a_lock_keeps_others_out_through_a_restart_of_the_database(on_replicas, postgres):
    counter = 0

    async def increment_under_lock(replica):
        nonlocal counter
        for _ in range(20):
            async with replica.lock("counter"):
                value = counter
                await asyncio.sleep(0.001)
                counter = value + 1

    async def scenario(first_database, second_database):
        async with registered_replica(first_database) as first, registered_replica(second_database) as second:
            await asyncio.gather(*(increment_under_lock(replica) for replica in (first, second, first, second)))
            assert counter == 80

            has_reconnected = asyncio.Event()
            second.listen(Topic.MISSED, lambda _: has_reconnected.set())
            async with first.lock("kept"), first.pin("pinned"):
                # This lock cannot be released during the outage, so a later heartbeat has to do it.
                async with first.lock("abandoned"):
                    await asyncio.to_thread(postgres.crash)
                has_reconnected.clear()
                postgres.start()
                await has_reconnected.wait()
                async with second.lock("abandoned"):
                    assert await second.pins() == {"pinned"}
                with pytest.raises(BusyError):
                    await second.lock("kept", fail_if_busy=True).__aenter__()
            assert await first_database.fetch_rows("SELECT FROM holds") == []

    on_replicas(scenario)


def test_a_replica_that_is_declared_dead_loses_its_locks_and_can_write_no_more(on_replicas):
    async def scenario(dead_database, live_database):
        dead = ReplicaStore(dead_database)
        live = ReplicaStore(live_database)
        await dead.register()
        await live.register()
        assert await dead.try_lock("a", 1, None, will_wait=True)
        assert not await live.try_lock("a", 1, None, will_wait=True)
        assert not await live.remove_dead()

        await expire_lease(live_database, "replicas", dead.name)
        assert await live.remove_dead()
        assert await live.try_lock("a", 2, None, will_wait=True)
        with pytest.raises(UnavailableError):
            await SandboxStore(dead_database).add(a_sandbox())
        with pytest.raises(UnavailableError):
            await dead.try_lock("b", 2, None, will_wait=True)
        assert dead_database.is_fenced.is_set()
        assert not live_database.is_fenced.is_set()

    on_replicas(scenario)


def test_saved_memory_goes_only_to_a_worker_with_its_cpu_flags_and_a_kernel_that_is_as_new(on_replicas):
    async def scenario(database, _):
        workers = WorkerStore(database, LEASE_SECONDS)
        saved_on = HostFeatures(6001, ("avx2", "rtm"))
        await RemoteSnapshotIndex(database).add(RemoteSnapshot("saved", "cpu-1", 1, features=saved_on), None)
        request = replace(SMALL_VM, snapshot_id="saved")

        await a_worker(workers, limit_mib=99_000, features=HostFeatures(5015, ("avx2", "rtm")))
        lacking_a_flag = await a_worker(workers, limit_mib=999_000, features=HostFeatures(6001, ("avx2",)))
        with pytest.raises(UnusableSnapshotError, match="a kernel and a Hullbox as new"):
            await workers.place(request, ())
        assert (await workers.place(replace(request, memory=False), ()))[0] == lacking_a_flag

        newer = await a_worker(workers, features=HostFeatures(6012, ("amx_tile", "avx2", "rtm")))
        assert (await workers.place(request, ()))[0] == newer
        of_an_earlier_release = await a_worker(workers)
        assert (await workers.place(request, [newer]))[0] == of_an_earlier_release

        with_new_agent = RemoteSnapshot("new", "cpu-1", 1, features=HostFeatures(agent_version=6))
        await RemoteSnapshotIndex(database).add(with_new_agent, None)
        upgraded = await a_worker(workers, limit_mib=512, features=HostFeatures(agent_version=6))
        assert (await workers.place(replace(request, snapshot_id="new"), ()))[0] == upgraded

    on_replicas(scenario)


def test_placement_weighs_room_caches_and_the_kind_of_cpu(on_replicas):
    async def scenario(database, _):
        workers = WorkerStore(database, LEASE_SECONDS)
        snapshots = RemoteSnapshotIndex(database)

        async def choose(request, avoided=()):
            """Return the worker that is chosen, and give its room back."""
            number, _ = await workers.place(request, avoided)
            await workers.recount(number)
            return number

        with pytest.raises(UnavailableError):
            await choose(SMALL_VM)
        large = await a_worker(workers, limit_mib=8192)
        with_cache = await a_worker(workers, limit_mib=5000)
        other_cpu = await a_worker(workers, limit_mib=9000, fit="cpu-2")
        # These three have the most memory, and none of them may be chosen.
        await a_worker(workers, limit_mib=99_000, is_draining=True)
        await a_worker(workers, limit_mib=99_000, limit_vms=0)
        await expire_lease(database, "workers", await a_worker(workers, limit_mib=99_000))
        await snapshots.add(RemoteSnapshot("cached", "cpu-1", size_bytes=1), with_cache)
        await snapshots.add(RemoteSnapshot("incompatible", "cpu-3", size_bytes=1), with_cache)

        from_snapshot = replace(SMALL_VM, snapshot_id="cached")
        assert await choose(SMALL_VM) == other_cpu
        assert await choose(from_snapshot) == with_cache
        assert await choose(from_snapshot, avoided=[with_cache]) == large
        assert await choose(replace(from_snapshot, memory_mib=6000)) == large
        assert await choose(replace(from_snapshot, memory_mib=8500, memory=False)) == other_cpu
        with pytest.raises(NoCapacityError):
            await choose(replace(from_snapshot, memory_mib=8500))
        with pytest.raises(UnusableSnapshotError):
            await choose(replace(SMALL_VM, snapshot_id="incompatible"))
        with pytest.raises(NotFoundError):
            await choose(replace(SMALL_VM, snapshot_id="deleted"))

        # A worker with the snapshot loses once it has less than half the free memory of another.
        for _ in range(2):
            await SandboxStore(database).add(a_sandbox(placement=Placement(worker=with_cache, epoch=1)))
        renewal = await workers.renew(with_cache, a_report(limit_mib=5000))
        assert renewal.sandboxes == 2
        assert await choose(from_snapshot) == large

        # The room that a placement has reserved counts at once.
        for expected in (other_cpu, large):
            number, _ = await workers.place(replace(SMALL_VM, memory_mib=8000), ())
            assert number == expected

    on_replicas(scenario)


def test_a_lease_stands_until_it_is_given_up_and_an_old_epoch_writes_nothing(on_replicas):
    async def scenario(database, _):
        workers = WorkerStore(database, LEASE_SECONDS)
        sandboxes = SandboxStore(database)
        late = await a_worker(workers)
        lost = await a_worker(workers)
        sandbox = a_sandbox(placement=Placement(worker=lost, epoch=1))
        await sandboxes.add(sandbox)
        await expire_lease(database, "workers", late)
        await expire_lease(database, "workers", lost)

        assert await workers.renew(late, a_report())
        # A replica with a shorter setting does not shorten the lease.
        await WorkerStore(database, lease_seconds=12).renew(late, a_report())
        assert await database.fetch_value("SELECT max(expires_at) > localtimestamp + interval '1 min' FROM workers")
        assert list(await workers.mark_overdue_lost()) == [lost]
        assert await workers.renew(lost, a_report()) is None
        assert await workers.join("w", "a:1", late) == late
        assert await workers.join("w", "a:1", lost) == lost + 1
        await workers.remove(lost)
        assert await workers.lost_numbers() == [lost]

        moved = replace(sandbox, placement=Placement(worker=late, epoch=3))
        await sandboxes.save(moved, None)
        with pytest.raises(UnavailableError, match="moved"):
            await sandboxes.save(sandbox, None)
        with pytest.raises(UnavailableError, match="moved"):
            await sandboxes.save_within_quota(sandbox)
        await workers.remove(lost)
        assert await sandboxes.get(sandbox.id) == moved
        assert await workers.lost_numbers() == []

    on_replicas(scenario)


def test_a_pack_outlives_its_snapshot_while_another_needs_it(on_replicas):
    async def scenario(database, _):
        snapshots = RemoteSnapshotIndex(database)
        sandboxes = SandboxStore(database)
        packs_by_snapshot = {"old": ("old",), "new": ("old", "new"), "pinned": ("pinned",)}
        for snapshot_id, packs in packs_by_snapshot.items():
            await snapshots.add(RemoteSnapshot(snapshot_id, fit="", size_bytes=1, packs=packs), None)
        sandbox = a_sandbox(placement=Placement(epoch=1, snapshot_id="new", pending_snapshot_id="pending"))
        await sandboxes.add(sandbox)

        async with registered_replica(database) as replica, replica.pin("pinned"):
            assert [removed.id for removed in await snapshots.remove_unreferenced()] == ["old"]
            is_pack_needed = await snapshots.find_unrecorded(["old", "new", "pinned", "pending", "stray"])
            assert is_pack_needed == {"old": True, "stray": False}
        with pytest.raises(NotFoundError):
            await sandboxes.add(a_sandbox(placement=Placement(epoch=1, snapshot_id="old")))

        await sandboxes.mark_deleted(sandbox.id, NOW)
        removed_packs = {removed.id: set(removed.packs) for removed in await snapshots.remove_unreferenced()}
        assert removed_packs == {"new": {"old", "new"}, "pinned": {"pinned"}}
        assert await snapshots.find_unrecorded(["old"]) == {"old": False}

    on_replicas(scenario)


def test_each_ready_warm_vm_on_a_worker_that_accepts_vms_is_claimed_once(on_replicas):
    async def scenario(*databases):
        workers = WorkerStore(databases[0], LEASE_SECONDS)
        stores = [WarmVmStore(database, workers) for database in databases]
        accepting = await a_worker(workers)
        draining = await a_worker(workers, is_draining=True)
        await stores[0].add(WarmVm("starting", "base", "", None, accepting, is_ready=False))
        for vm_id in "12345":
            await stores[0].add(WarmVm(vm_id, "base", "", None, accepting, is_ready=True))
        for vm_id in "67":
            await stores[0].add(WarmVm(vm_id, "base", "", None, draining, is_ready=True))
        claimed = await asyncio.gather(*(store.take("base", "", None) for store in stores * 6))
        assert sorted(vm.id for vm in claimed if vm) == list("12345")

    on_replicas(scenario)


def test_a_request_counts_against_all_its_rate_limits_or_against_none(on_replicas):
    async def scenario(*databases):
        stores = [RateLimitStore(database) for database in databases]
        strict = {"a": RateLimit(requests=5, seconds=3600)}
        lenient = {"b": RateLimit(requests=7, seconds=3600)}
        wait_seconds = await asyncio.gather(*(store.charge(strict | lenient) for store in stores * 6))
        assert wait_seconds.count(0) == 5
        assert 3000 < max(wait_seconds) <= 3600

        # The seven refused requests have not counted, so the lenient limit has two left.
        assert await stores[0].charge(lenient) == 0
        assert await stores[0].charge(lenient) == 0
        assert await stores[0].charge(lenient) > 0
        await databases[0].execute("UPDATE windows SET began_at = began_at - interval '1 hour'")
        assert await stores[1].charge(strict | lenient) == 0

    on_replicas(scenario)


def test_the_benchmark_of_placement_runs(postgres):
    times, _ = asyncio.run(placement.measure(postgres, sizes=(2, 20), records=1000, creates=20))
    assert [len(steps["create"]) for steps in times.values()] == [20, 20]
