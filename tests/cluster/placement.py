"""python -m tests.cluster.placement: what a create costs in PostgreSQL, with 10 workers and with 1,000.

Both have 100,000 sandbox records, of which 20 run on each worker. The workers are rows, which renew their leases as
often as real ones. A create takes the steps and the code that it takes in a replica, without the calls to its worker.
"""

import asyncio
import statistics
import time
from contextlib import AsyncExitStack
from dataclasses import replace
from itertools import cycle

from hullbox.domain.cluster import Placement, PlacementRequest, RemoteSnapshot
from hullbox.domain.lifecycle import Intent
from hullbox.domain.sandbox import Event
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

_RUNNING_EACH, _RENEWAL_SECONDS, _ROUNDS, _AT_ONCE = 20, 10, 10, 16
_REPORT = a_report(4 * 1024 * 1024, limit_vms=100_000)
_NEED = PlacementRequest(512, "template", True)


class Simulation:
    async def open(self, url, undo, workers, records):
        self.database = database = SharedDatabase(url)
        undo.push_async_callback(database.close)
        await database.migrate()
        await TeamStore(database).add(Team("t", "team", {}, NOW))
        self.replica = await undo.enter_async_context(registered_replica(database))
        self.workers, self.sandboxes = WorkerStore(database, 120), SandboxStore(database)
        self.spares, self.numbers = WarmVmStore(database, self.workers), []
        for _ in range(workers):
            self.numbers.append(number := await a_worker(self.workers, limit_mib=_REPORT.limit_mib))
            if number % 2:
                await RemoteSnapshotIndex(database).add(RemoteSnapshot("template", _REPORT.fit, 1), number)
        await self.sandboxes.add(a_sandbox())
        varied = {
            "id": "'r' || n",
            "worker": f"CASE WHEN n < {workers * _RUNNING_EACH} THEN 1 + n % {workers} END",
            "state": f"CASE WHEN n < {workers * _RUNNING_EACH} THEN 'running' ELSE 'suspended' END",
        }
        names = SandboxRow.__table__.columns.keys()
        columns, values = (", ".join(some.get(name, f'"{name}"') for name in names) for some in ({}, varied))
        await database.rows(
            f"INSERT INTO sandboxes ({columns}) SELECT {values} FROM sandboxes, generate_series(2, {records}) n"
        )
        await database.rows("VACUUM ANALYZE")
        for number in self.numbers:
            await self.workers.renew(number, _REPORT)
        self.seconds = {"placement": [], "create": [], "renewal": []}
        return self

    async def renew(self):
        began = time.monotonic()
        for count, number in enumerate(cycle(self.numbers)):
            await asyncio.sleep(began + count * _RENEWAL_SECONDS / len(self.numbers) - time.monotonic())
            asked = time.perf_counter()
            await self.workers.renew(number, _REPORT)
            self.seconds["renewal"].append(time.perf_counter() - asked)

    async def create(self):
        began = time.perf_counter()
        await self.spares.take("template", "default", _NEED.snapshot_id)
        number, _ = await self.workers.place(_NEED, ())
        self.seconds["placement"].append(time.perf_counter() - began)
        sandbox = a_sandbox(intent=Intent.CREATE, placement=Placement(number, 1, _NEED.snapshot_id))
        async with self.replica.lock(sandbox.id):
            await self.sandboxes.add(sandbox)
            async with self.replica.lock(f"grant {sandbox.id}"):
                await self.sandboxes.get(sandbox.id)
            await self.sandboxes.save(replace(sandbox, intent=None), Event(NOW, "info", "Sandbox created"))
        self.seconds["create"].append(time.perf_counter() - began)

    async def run(self, creates):
        renewing = asyncio.create_task(self.renew())
        for _ in range(creates):
            await self.create()
        renewing.cancel()
        await asyncio.wait([renewing])
        self.numbers = self.numbers[(turn := len(self.seconds["renewal"]) % len(self.numbers)) :] + self.numbers[:turn]

    async def saturate(self, creates):
        """Returns the creates a second, and the share of a core that this process took."""
        await self.database.rows("UPDATE workers SET expires_at = localtimestamp + interval '120 s'")
        began, used = time.perf_counter(), time.process_time()
        await for_each_concurrently(range(creates), lambda _: self.create(), _AT_ONCE)
        seconds = time.perf_counter() - began
        return creates / seconds, (time.process_time() - used) / seconds


async def measure(postgres, sizes=(10, 1000), records=100_000, creates=1000):
    """Returns the times in ms, by the number of workers and the step, and the rates. The sizes take turns."""
    async with AsyncExitStack() as undo:
        clusters = {size: await Simulation().open(postgres.new_database(), undo, size, records) for size in sizes}
        for _ in range(_ROUNDS):
            for cluster in clusters.values():
                await cluster.database.rows("UPDATE workers SET expires_at = localtimestamp + interval '120 s'")
                await cluster.run(creates // _ROUNDS)
        times = {
            size: {step: [1000 * one for one in seconds] for step, seconds in cluster.seconds.items()}
            for size, cluster in clusters.items()
        }
        rates = {}
        for quota in (None, 10**6):
            for size, cluster in clusters.items():
                await TeamStore(cluster.database).amend_quota("t", {"running_sandboxes": quota})
                rates[size, bool(quota)] = await cluster.saturate(creates // 2)
        return times, rates


def main():
    postgres = PostgresServer()
    try:
        times, rates = asyncio.run(measure(postgres))
    finally:
        postgres.close()
    few, many = times.values()
    print("| ms | 10 workers, p50 | p90 | 1,000 workers, p50 | p90 | Ratio of p50 | Of means |\n" + "|---" * 7 + "|")
    for step in few:
        figures = [statistics.quantiles(some[step], n=10)[at] for some in (few, many) for at in (4, 8)]
        figures += [figures[2] / figures[0], statistics.mean(many[step]) / statistics.mean(few[step])]
        print(f"| {step} | {' | '.join(f'{figure:.2f}' for figure in figures)} |")
    for (size, has_quota), (rate, busy) in rates.items():
        print(f"{size} workers, {'a' if has_quota else 'no'} quota: {rate:.0f} creates a second, {busy:.0%} of a core")


if __name__ == "__main__":
    main()
