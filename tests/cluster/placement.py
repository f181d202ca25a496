"""Measures what a create costs in PostgreSQL, with 10 workers and with 1,000. Run `python -m tests.cluster.placement`.

Both clusters have 100,000 sandbox records, of which 20 run on each worker. The workers are only rows, whose leases are
renewed as often as real ones. A create runs the queries that it runs in a replica, without the calls to its worker.
"""

import asyncio
import statistics
import time
from collections import deque
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from itertools import count

from hullbox.domain.cluster import Placement, PlacementRequest, RemoteSnapshot
from hullbox.domain.sandboxes.lifecycle import Intent
from hullbox.domain.sandboxes.sandbox import Event
from hullbox.domain.team import Team
from hullbox.engine.cluster.engine import registered_replica
from hullbox.store.cluster.database import SharedDatabase
from hullbox.store.cluster.snapshots import RemoteSnapshotIndex
from hullbox.store.cluster.warm_vms import WarmVmStore
from hullbox.store.cluster.workers import WorkerStore
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.tables import SandboxRow
from hullbox.store.teams import TeamStore
from hullbox.tasks.background import for_each_concurrently
from tests.harness.postgres import PostgresServer
from tests.harness.records import NOW, a_report, a_sandbox, a_worker

_RUNNING_PER_WORKER = 20
_LEASE_SECONDS = 120
_RENEWAL_INTERVAL_SECONDS = 10
_ROUNDS = 10
_CONCURRENT_CREATES = 16
_REPORT = a_report(limit_mib=4 * 1024 * 1024, limit_vms=100_000)
_REQUEST = PlacementRequest(memory_mib=512, snapshot_id="template", memory=True)


class SimulatedCluster:
    """Runs creates and lease renewals through one replica's stores, and records how long each takes."""

    def __init__(self, database, coordinator):
        self.database = database
        self.milliseconds = {"placement": [], "create": [], "renewal": []}
        self._coordinator = coordinator
        self._workers = WorkerStore(database, _LEASE_SECONDS)
        self._sandboxes = SandboxStore(database)
        self._warm_vms = WarmVmStore(database, self._workers)
        self._renewal_queue = deque()

    async def populate(self, worker_count, record_count):
        """Add the workers, of which every second has the template in its cache, and the sandboxes' records."""
        template = RemoteSnapshot(_REQUEST.snapshot_id, _REPORT.fit, size_bytes=1)
        for _ in range(worker_count):
            number = await a_worker(self._workers, limit_mib=_REPORT.limit_mib)
            self._renewal_queue.append(number)
            if number % 2:
                await RemoteSnapshotIndex(self.database).add(template, number)
        await self._add_records(worker_count, record_count)
        await self.database.execute("VACUUM ANALYZE")
        for number in self._renewal_queue:
            await self._workers.renew(number, _REPORT)

    async def create_one_by_one(self, creates):
        """Run the creates one after another, while the workers renew their leases."""
        await self._extend_all_leases()
        renewals = asyncio.create_task(self._renew_leases())
        for _ in range(creates):
            await self._create()
        renewals.cancel()
        with suppress(asyncio.CancelledError):
            await renewals

    async def create_concurrently(self, creates):
        """Return the creates per second, and the share of a core that this process used for them."""
        await self._extend_all_leases()
        started = time.perf_counter()
        cpu_before = time.process_time()
        await for_each_concurrently(range(creates), lambda _: self._create(), _CONCURRENT_CREATES)
        seconds = time.perf_counter() - started
        cpu_seconds = time.process_time() - cpu_before
        return creates / seconds, cpu_seconds / seconds

    async def _add_records(self, worker_count, record_count):
        """Add one sandbox, and have PostgreSQL copy its row, which is far quicker than adding each."""
        await self._sandboxes.add(a_sandbox())
        is_running = f"n < {worker_count * _RUNNING_PER_WORKER}"
        values = {name: f'"{name}"' for name in SandboxRow.model_fields}
        columns = ", ".join(values.values())
        values["id"] = "'r' || n"
        values["worker"] = f"CASE WHEN {is_running} THEN 1 + n % {worker_count} END"
        values["state"] = f"CASE WHEN {is_running} THEN 'running' ELSE 'suspended' END"
        copies = f"SELECT {', '.join(values.values())} FROM sandboxes, generate_series(2, {record_count}) n"
        await self.database.execute(f"INSERT INTO sandboxes ({columns}) {copies}")

    async def _extend_all_leases(self):
        """Make up for the renewals that this cluster has missed while the other one was measured."""
        await self.database.execute(f"UPDATE workers SET expires_at = localtimestamp + interval '{_LEASE_SECONDS} s'")

    async def _renew_leases(self):
        """Renew the leases in rotation, evenly spread, going on from where the previous round stopped."""
        first_due = time.monotonic()
        spacing_seconds = _RENEWAL_INTERVAL_SECONDS / len(self._renewal_queue)
        for renewals_done in count():
            await asyncio.sleep(first_due + renewals_done * spacing_seconds - time.monotonic())
            started = time.perf_counter()
            await self._workers.renew(self._renewal_queue[0], _REPORT)
            self._record("renewal", started)
            self._renewal_queue.rotate(-1)

    async def _create(self):
        started = time.perf_counter()
        await self._warm_vms.take("template", "default", _REQUEST.snapshot_id)
        number, _ = await self._workers.place(_REQUEST, ())
        self._record("placement", started)
        placement = Placement(worker=number, epoch=1, snapshot_id=_REQUEST.snapshot_id)
        sandbox = a_sandbox(intent=Intent.CREATE, placement=placement)
        async with self._coordinator.lock(sandbox.id):
            await self._sandboxes.add(sandbox)
            async with self._coordinator.lock(f"grant {sandbox.id}"):
                await self._sandboxes.get(sandbox.id)
            await self._sandboxes.save(replace(sandbox, intent=None), Event(NOW, "info", "Sandbox created"))
        self._record("create", started)

    def _record(self, step, started):
        self.milliseconds[step].append(1000 * (time.perf_counter() - started))


@asynccontextmanager
async def simulated_cluster(url, worker_count, record_count):
    database = SharedDatabase(url)
    try:
        await database.migrate()
        await TeamStore(database).add(Team("t", "team", {}, NOW))
        async with registered_replica(database) as coordinator:
            cluster = SimulatedCluster(database, coordinator)
            await cluster.populate(worker_count, record_count)
            yield cluster
    finally:
        await database.close()


async def measure(postgres, sizes=(10, 1000), records=100_000, creates=1000):
    """Measure a cluster of each size, and return the times and the rates.

    The times are lists of milliseconds, by size and then by step. The rates are the results of `create_concurrently`,
    by size and by whether the team had a quota.
    """
    async with AsyncExitStack() as undo:
        clusters = {}
        for size in sizes:
            clusters[size] = await undo.enter_async_context(simulated_cluster(postgres.new_database(), size, records))

        # The clusters alternate, so that a change in the machine's load affects them alike.
        for _ in range(_ROUNDS):
            for cluster in clusters.values():
                await cluster.create_one_by_one(creates // _ROUNDS)
        # These are copies, since the concurrent creates below would add their much longer times.
        times = {size: deepcopy(cluster.milliseconds) for size, cluster in clusters.items()}

        rates = {}
        for quota in (None, 10**6):
            for size, cluster in clusters.items():
                await TeamStore(cluster.database).amend_quota("t", {"running_sandboxes": quota})
                rates[size, quota is not None] = await cluster.create_concurrently(creates // 2)
        return times, rates


def print_times(few_workers, many_workers):
    print("| ms | 10 workers, p50 | p90 | 1,000 workers, p50 | p90 | Ratio of p50 | Of means |")
    print("|---" * 7 + "|")
    for step in few_workers:
        few_p50, few_p90 = p50_and_p90(few_workers[step])
        many_p50, many_p90 = p50_and_p90(many_workers[step])
        ratio_of_means = statistics.mean(many_workers[step]) / statistics.mean(few_workers[step])
        figures = [few_p50, few_p90, many_p50, many_p90, many_p50 / few_p50, ratio_of_means]
        cells = " | ".join(f"{figure:.2f}" for figure in figures)
        print(f"| {step} | {cells} |")


def p50_and_p90(samples):
    deciles = statistics.quantiles(samples, n=10)
    return deciles[4], deciles[8]


def main():
    postgres = PostgresServer(fsync=True)
    try:
        times, rates = asyncio.run(measure(postgres))
    finally:
        postgres.close()
    print_times(few_workers=times[10], many_workers=times[1000])
    for (size, has_quota), (rate, core_share) in rates.items():
        quota = "a quota" if has_quota else "no quota"
        print(f"{size} workers, {quota}: {rate:.0f} creates a second, {core_share:.0%} of a core")


if __name__ == "__main__":
    main()
