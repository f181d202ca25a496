"""Random lifecycles and crashes, after which the reports must agree with what the worker really held.

The model reads no record. It looks at the worker's VMs and snapshots, and multiplies their sizes by the time.
"""

import random
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from copy import copy
from dataclasses import asdict, replace
from datetime import timedelta
from functools import partial
from itertools import pairwise
from unittest import mock

import pytest

from hullbox.domain.errors import HullboxError
from hullbox.domain.metering.report import ConsumptionQuery, Grouping
from hullbox.domain.metering.traffic import TrafficCount
from hullbox.domain.sandboxes.sizes import SizeRequest
from hullbox.domain.team import Team
from hullbox.engine import local
from hullbox.engine.metering.sampling import CONFIRM_SECONDS
from hullbox.engine.pools.registry import InMemoryWarmVmRegistry
from hullbox.store.backends.postgres import Postgres
from hullbox.store.teams import TeamStore
from tests.harness.in_memory.clock import START
from tests.harness.in_memory.coordinator import LinkedCoordinator
from tests.harness.in_memory.installation import OTHER_TEAM, TEAM, installed, sandbox_request

SEED = 3
HOUR = timedelta(hours=1)
BY_JOB = Grouping(team=True, metadata_keys=("job",))


@pytest.fixture(autouse=True)
def _instant_claims(monkeypatch):
    """The claim of a warm VM waits for a millisecond, which would be the only time that passes within a step."""
    monkeypatch.setattr("hullbox.engine.sandboxes.operations.create._REPLY_FIRST_SECONDS", 0)


class Model:
    """Keeps, for each pair of a team and a job, what it held during each wait and what it did at each moment."""

    def __init__(self, worker):
        self.worker = worker
        self.owners = {}
        self.waits = []
        self.moments = []
        self.losses = []

    def observe(self, start, end):
        rates = defaultdict(Counter)
        for sandbox_id, vm in self.worker.sandbox_vms.items():
            rates[self.owners[sandbox_id]].update(self.vm_rates(vm), disk_mib_seconds=vm.disk_mib)
        for sandbox_id, saved in self.worker.suspended.items():
            rates[self.owners[sandbox_id]].update(
                disk_mib_seconds=saved.disk_mib, snapshot_mib_seconds=memory_of(saved)
            )
        for snapshot_id, saved in self.worker.snapshots.items():
            rates[self.owners[snapshot_id]].update(snapshot_mib_seconds=saved.disk_mib + memory_of(saved))
        self.waits.append((start, end, rates))

    def adopt_new(self, now, owner, snapshot_owner):
        """Give whatever a step has left on the worker to its owner."""
        for sandbox_id in {*self.worker.sandbox_vms, *self.worker.suspended} - self.owners.keys():
            self.owners[sandbox_id] = owner
            self.moments.append((now, owner, {"sandboxes": 1}))
        for snapshot_id in self.worker.snapshots:
            self.owners.setdefault(snapshot_id, snapshot_owner)

    def note_loss(self, now, sandbox_id):
        """Allow the report to miss the end of this VM, which came after the engine last saw it."""
        rates = {self.owners[sandbox_id]: self.vm_rates(self.worker.vms[sandbox_id])}
        self.losses.append((now - timedelta(seconds=CONFIRM_SECONDS), now, rates))

    @staticmethod
    def vm_rates(vm):
        return {"vcpu_seconds": 0 if vm.is_paused else vm.machine.vcpus, "memory_mib_seconds": vm.machine.memory_mib}

    def check(self, rows, since, until):
        expected, slack = integrate(self.waits, since, until), integrate(self.losses, since, until)
        for at, owner, counts in self.moments:
            if since <= at < until:
                expected[owner].update(counts)
        reported = {(row.group.team_id, row.group.metadata["job"]): asdict(row.consumption) for row in rows}
        for owner in expected.keys() | reported.keys():
            figures = reported.get(owner, {})
            for name in expected[owner].keys() | figures.keys():
                missing = round(expected[owner][name] - figures.get(name, 0), 3)
                assert 0 <= missing <= slack[owner][name] + 1e-4, (owner, name, since, until)


def memory_of(saved):
    return 0 if saved.memory is None else saved.machine.memory_mib


def integrate(periods, since, until):
    totals = defaultdict(Counter)
    for start, end, rates_by_owner in periods:
        seconds = (min(end, until) - max(start, since)).total_seconds()
        for owner, rates in rates_by_owner.items() if seconds > 0 else ():
            totals[owner].update({name: rate * seconds for name, rate in rates.items()})
    return totals


class History:
    """Takes random steps through one or two engines, and tells the model of each."""

    def __init__(self, seed, replicas):
        self.random = random.Random(seed)
        self.replicas = replicas
        self.clock, self.worker, self.gateway = replicas[0].clock, replicas[0].worker, replicas[0].gateway
        self.model = Model(self.worker)
        self.ids = []

    async def step(self):
        replica = self.random.choice(self.replicas)
        self.ids = [one for one in self.model.owners if one in self.worker.vms or one in self.worker.suspended]
        kind = self.random.choices(["change", "traffic", "loss", "outage"], [14, 2, 2, 1])[0] if self.ids else "change"
        started_at = self.clock.now
        await getattr(self, kind)(replica)
        assert kind == "outage" or self.clock.now == started_at, "The model takes a change to be instant"
        await self.wait()

    async def wait(self):
        start = self.clock.now
        seconds = self.random.choice([2.125, 45, 100, 5000, 30_000])
        self.model.observe(start, self.clock.after(seconds))
        await (self.clock.advance if seconds < 1000 else self.clock.jump)(seconds)

    async def change(self, replica):
        engine = replica.engine
        sandboxes = engine.sandboxes
        if len(self.ids) < self.random.randrange(1, 5):
            name = "create"
            owner = self.random.choice([TEAM, OTHER_TEAM]), self.random.choice(["a", "b", None])
            request = sandbox_request(metadata={"job": owner[1]} if owner[1] else {}, idle_seconds=0)
            operation = partial(sandboxes.create, owner[0], replace(request, vcpus=self.random.choice([None, None, 1])))
        else:
            sandbox_id = self.random.choice(self.ids)
            owner = self.model.owners[sandbox_id]
            target = owner[0], sandbox_id
            operations = {
                "pause": partial(sandboxes.pause, *target),
                "suspend": partial(sandboxes.suspend, *target, memory=self.random.random() < 0.7),
                "wake": partial(sandboxes.wake, *target, memory=True),
                "resize": partial(sandboxes.wake, *target, memory=False, size=SizeRequest(1, 1024)),
                "grow": partial(sandboxes.grow_disk, *target, 8192 + 64 * len(self.model.waits)),
                "fork": partial(sandboxes.fork, *target, 1, None, None),
                "snapshot": partial(engine.snapshots.create, *target, "saved", memory=self.random.random() < 0.5),
                "checkpoint": partial(engine.checkpoints.create, *target, None),
                "rollback": partial(self.roll_back, engine, target),
                "kill": partial(sandboxes.kill, *target),
            }
            is_stopped = self.worker.state_of(sandbox_id) != "running"
            name = self.random.choice([*operations, *(["wake", "resize"] * 2 if is_stopped else ["rollback"] * 3)])
            operation = operations[name]
        await self.perform(replica, operation)
        self.model.adopt_new(self.clock.now, owner, (owner[0], None) if name == "snapshot" else owner)

    async def roll_back(self, engine, target):
        if checkpoints := await engine.checkpoints.find(*target):
            await engine.checkpoints.roll_back(*target, self.random.choice(checkpoints).id)
        else:
            await engine.checkpoints.create(*target, None)

    async def perform(self, replica, operation):
        """Only SQLite's file can be put back as a crash would have left it."""
        crashes = len(self.replicas) == 1 and self.random.random() < 0.25
        with replica.crashing_before_step(self.random.randint(1, 4) if crashes else 0), suppress(HullboxError):
            await operation()
        if replica.has_crashed:
            await replica.crash_engine()
            await replica.start_engine()
        await self.clock.settle()

    async def traffic(self, _replica):
        """Report a count, its final form twice, and then its first form again."""
        sandbox_id = self.random.choice(self.ids)
        first = TrafficCount(str(self.clock.now), sandbox_id, self.clock.now, 1, 2)
        final = replace(first, sent_bytes=self.random.randrange(1, 2**40), received_bytes=self.random.randrange(2, 99))
        for count in (first, final, final, first):
            self.gateway.report_traffic(count)
            await self.clock.settle()
        counts = {"egress_sent_bytes": final.sent_bytes, "egress_received_bytes": final.received_bytes}
        self.model.moments.append((self.clock.now, self.model.owners[sandbox_id], counts))

    async def loss(self, _replica):
        if vm_ids := list(self.worker.sandbox_vms):
            sandbox_id = self.random.choice(vm_ids)
            self.model.note_loss(self.clock.now, sandbox_id)
            self.random.choice([self.worker.kill_vm, self.worker.lose])(sandbox_id)
            await self.clock.settle()

    async def outage(self, _replica):
        """Stop every engine for a while. The VMs either go on, or end with their host."""
        for replica in self.replicas:
            await replica.stop_engine()
        if self.random.random() < 0.5:
            for sandbox_id in self.worker.sandbox_vms:
                self.model.note_loss(self.clock.now, sandbox_id)
            for warm_id in self.worker.warm_ids:
                self.worker.lose(warm_id)
            self.worker.reboot_host()
        await self.wait()
        for replica in self.replicas:
            await replica.start_engine()

    async def check(self):
        milliseconds = (self.clock.now - START) // timedelta(milliseconds=1)
        part = sorted(START + timedelta(milliseconds=self.random.randrange(milliseconds)) for _ in range(2))
        for (since, until), bucket in (((START, self.clock.now), None), (part, None), (part, HOUR), (part, 24 * HOUR)):
            query = ConsumptionQuery(since, until, grouping=BY_JOB, bucket=bucket)
            rows = (await self.random.choice(self.replicas).engine.metering.report(query)).rows
            edges = [START + number * bucket for number in range((until - START) // bucket + 1)] if bucket else []
            edges = [since, *(edge for edge in edges if since < edge < until), until]
            assert {(row.since, row.until) for row in rows} <= set(pairwise(edges))
            for start, end in pairwise(edges):
                self.model.check([row for row in rows if row.since == start], start, end)


async def run_history(seed, replicas, steps):
    for replica in replicas:
        await replica.start_engine()
    history = History(seed, replicas)
    for _ in range(steps):
        await history.step()
    await history.check()


async def test_reports_agree_with_the_worker(stopped_installation):
    await run_history(SEED, [stopped_installation], steps=35)


@contextmanager
def waiting_for_postgres(clock):
    """Keep the time from moving while any transaction is open."""
    open_transactions = []
    real_reading, real_write = Postgres.reading, Postgres.write

    @contextmanager
    def counted():
        open_transactions.append(None)
        try:
            yield
        finally:
            open_transactions.pop()

    @asynccontextmanager
    async def reading(database):
        with counted():
            async with real_reading(database) as session:
                yield session

    def counting(method):
        async def call(*arguments):
            with counted():
                return await method(*arguments)

        return call

    clock.busy_checks.append(lambda: bool(open_transactions))
    others = {name: counting(getattr(Postgres, name)) for name in ("read", "run_maintenance", "close")}
    with mock.patch.multiple(Postgres, reading=reading, write=counting(real_write), **others):
        yield


async def test_so_they_do_with_two_replicas_on_postgresql(postgres, database_content, clock):
    url = postgres.new_database()
    async with AsyncExitStack() as undo:
        undo.enter_context(waiting_for_postgres(clock))
        undo.enter_context(mock.patch.object(local, "Coordinator", partial(LinkedCoordinator, [])))
        undo.enter_context(mock.patch.object(local, "InMemoryWarmVmRegistry", return_value=InMemoryWarmVmRegistry()))
        first = await undo.enter_async_context(installed(clock, database_content, database_url=url))
        async with first.database() as database:
            await database.migrate()
            for team_id, name in ((TEAM, "default"), (OTHER_TEAM, "other")):
                await TeamStore(database).add(Team(team_id, name, {}, START))
        second = copy(first)
        second._engine_context = AsyncExitStack()
        undo.push_async_callback(second.stop_engine)
        await run_history(SEED, [first, second], steps=12)
