"""Warm pools: for each template in use, VMs that are restored, warmed up and frozen.

A spare VM has a sandbox's id and no record. Every replica takes from the pools and follows their demand, and one of
them, the keeper, fills and trims them.
"""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass

from hullbox.domain.cluster import PlacementRequest, WarmVm
from hullbox.domain.errors import ConflictError, HullboxError, InvalidError, NoCapacityError, UnavailableError
from hullbox.domain.lifecycle import State
from hullbox.domain.machine import GuestIdentity
from hullbox.domain.sandbox import new_sandbox_id
from hullbox.domain.template import SandboxSource
from hullbox.engine.coordinator import Topic
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.pools.sizing import PoolSizer
from hullbox.engine.sandboxes.lifecycle import Lifecycle
from hullbox.engine.snapshots.service import SnapshotService
from hullbox.engine.templates.built_in import BASE, BUILT_IN
from hullbox.engine.templates.service import source_of
from hullbox.engine.workers.directory import WorkerHandle
from hullbox.store.templates import TemplateStore
from hullbox.tasks.timer import WakeupTimer

log = logging.getLogger(__name__)
# A sandbox's first command most often follows its create at once, and should have the CPUs to itself.
_QUIET_SECONDS = 0.25
_REST_SECONDS, _LONGEST_REST_SECONDS = 10, 1200
_MAX_POOLS = 100


@dataclass
class Pool:
    origin: SandboxSource
    demand: PoolSizer
    ready: int = 0
    rests_until: float = 0
    failures: int = 0
    """In a row. A template that hangs holds up every pool, so each doubles the rest."""


class PoolService:
    def __init__(
        self, ground: EngineDependencies, store: TemplateStore, lifecycle: Lifecycle, saved: SnapshotService
    ) -> None:
        self._settings, self._peers, self._nodes = ground.settings, ground.peers, ground.nodes
        self._stock, self._tasks = ground.stock, ground.tasks
        self._store = store
        self._lifecycle = lifecycle
        self._saved = saved
        self._pools: dict[tuple[str, str], Pool] = {}
        self._sizes: dict[tuple[str, str], int] = {}
        """Those that an admin has set."""
        self.hits = self.misses = 0
        self._period_ends = self._quiet_from = self._wanted_since = 0.0
        self._adding: dict[asyncio.Task[None], Pool] = {}
        self._starting: set[str] = set()
        self._is_open = self._is_keeper = False
        self.due = WakeupTimer()
        self.review_due = WakeupTimer()
        self._peers.listen(Topic.TAKE, lambda news: self._tasks.start(self._note_others_take(*news.split(" "))))
        for topic in (Topic.POOLS, Topic.MISSED):
            self._peers.listen(topic, lambda _: self.review_due.set_in())

    async def open(self) -> None:
        self._is_open = self._settings.pool_size > 0
        await self.review()

    async def keep(self) -> None:
        """Be the keeper from when no other replica is."""
        async with self._peers.lock("pools"):
            self._is_keeper = True
            self.due.set_in()
            await asyncio.Future()

    async def resize(self, origin: SandboxSource, size: int | None) -> Pool:
        """Set the least that it keeps, for good. None is the default."""
        if not self._is_open:
            raise ConflictError("Pools are off, since the server's setting pool_size is 0")
        if origin.tagged and origin.tagged.build.is_snapshot:
            raise InvalidError("A snapshot has no pool, since its processes would run there")
        if origin.tagged and origin.tagged.build.retained_since:
            raise InvalidError("Only a build that has a tag can have a pool")
        if (pool := self._pool_of(origin)) is None:
            raise ConflictError(f"There are {_MAX_POOLS} pools already")
        await self._store.set_pool_size(*_key(origin), size)
        self._sizes = await self._store.pool_sizes()
        pool.demand.floor = pool.demand.target = self._floor(origin)
        self._peers.announce(Topic.POOLS)
        await self._survey()
        return pool

    async def close(self) -> None:
        """A cluster's spare VMs stay, for the next keeper."""
        self._is_open = False
        if self._settings.role == "all":
            await self.empty()

    async def all(self) -> list[Pool]:
        await self._survey()
        return list(self._pools.values())

    async def take(self, origin: SandboxSource) -> WarmVm | None:
        """A snapshot has no pool, since its processes would run there. Nor has a build without a tag."""
        build = origin.tagged and origin.tagged.build
        if not self._is_open or (build and (build.is_snapshot or build.retained_since)):
            return None
        if (pool := self._pool_of(origin)) is None:
            return None
        self._follow(pool, origin)
        spare = await self._stock.take(*_key(origin), origin.snapshot_id)
        self.hits, self.misses = self.hits + bool(spare), self.misses + (not spare)
        self._note_take(pool, hit=bool(spare))
        self._peers.tell_others(Topic.TAKE, " ".join([*_key(origin), "hit" if spare else "miss"]))
        return spare

    async def empty(self, worker: int | None = None) -> None:
        """Returns when that worker has no spare VM. They come back unless it is drained or the server is stopping."""
        await asyncio.gather(*map(self._discard, await self._stock.on(worker)))
        if worker is None and self._adding:
            await asyncio.wait(list(self._adding))
            await asyncio.gather(*map(self._discard, await self._stock.on(worker)))
        self._peers.announce(Topic.POOLS)

    async def review(self) -> None:
        """After templates or sizes have changed."""
        if not self._is_open:
            return
        self._sizes = await self._store.pool_sizes()
        for key in {_key(BASE), *self._sizes} - self._pools.keys():
            await self._load(*key)
        for key, pool in list(self._pools.items()):
            if pool.demand.floor != (floor := self._floor(pool.origin)):
                pool.demand.floor = pool.demand.target = floor
            if before := pool.origin.tagged:
                found = await self._store.tagged(before.template, before.tag)
                if found and not found[0].build.is_snapshot:
                    self._follow(pool, source_of(found[0]))
                else:
                    self._pools.pop(key, None)
        self.due.set_in()

    async def check(self, node: WorkerHandle) -> None:
        """After its worker has lost or ended VMs."""
        if expected := [spare for spare in await self._stock.on(node.number) if spare.is_ready]:
            states = await node.worker.states()
            if lost := [spare for spare in expected if states.get(spare.id) != State.RUNNING]:
                await asyncio.gather(*map(self._discard, lost))
                self._peers.announce(Topic.POOLS)

    async def tend(self) -> None:
        """Adds one VM at a time for each worker, so that a refill takes about one core of each."""
        if not self._is_open:
            return
        now = time.monotonic()
        if now >= self._period_ends:
            self._end_period(now)
        if any(pool.demand.target > pool.demand.floor or not pool.demand.floor for pool in self._pools.values()):
            self.due.set_in(self._period_ends - now)
        if not self._is_keeper:
            return
        coming = list(self._adding.values())
        await self._survey()
        counted = [(pool, pool.ready + sum(pool is other for other in coming)) for pool in self._pools.values()]
        if not (short := [(pool, count / pool.demand.target) for pool, count in counted if count < pool.demand.target]):
            self._wanted_since = 0
            return
        pool, _ = min(short, key=lambda one: (max(one[0].rests_until, now), one[1]))
        # Steady creates must not put it off for ever.
        begin = max(pool.rests_until, min(self._quiet_from, self._wanted_since + 4 * _QUIET_SECONDS))
        if begin > now:
            self.due.set_in(begin - now)
        elif len(self._adding) < await self._nodes.count_open() and not self._lifecycle.drains:
            self._adding[task := self._tasks.start(self._add(pool))] = pool
            task.add_done_callback(self._added)
            self.due.set_in()
        elif not self._adding:
            self.due.set_in(1)

    async def _survey(self) -> None:
        """Count the spare VMs. The keeper ends those that no pool wants, and those that a crash left half made."""
        starting = set(self._starting)
        spares = await self._stock.all()
        for pool in self._pools.values():
            pool.ready = 0
        for spare in reversed(
            [spare for spare in spares if spare.is_ready or spare.id not in starting | self._starting]
        ):
            own = self._pools.get((spare.template_id, spare.tag))
            is_current = own and spare.is_ready and spare.snapshot_id == own.origin.snapshot_id
            if own and is_current and (own.ready < own.demand.target or not self._is_keeper):
                own.ready += 1
            elif self._is_keeper and self._is_open:
                self._tasks.start(self._discard(spare))

    async def _add(self, pool: Pool) -> None:
        origin = pool.origin

        async def add_on(node: WorkerHandle) -> None:
            spare = WarmVm(name := new_sandbox_id(), *_key(origin), origin.snapshot_id, node.number)
            identity = GuestIdentity(name, origin.context.user, origin.context.workdir, origin.context.env)
            self._starting.add(name)
            try:
                await self._stock.add(spare)
                await node.worker.start(name, origin.machine, identity, origin.snapshot_id, True, spare=True)
                if not await self._stock.mark_ready(spare):
                    raise UnavailableError("It is no longer wanted")
            except HullboxError:
                await self._stock.remove(spare)
                await self._stop(spare)
                raise
            finally:
                self._starting.remove(name)

        try:
            with self._saved.pinned(origin.snapshot_id):
                await self._nodes.placing(
                    PlacementRequest(origin.machine.size.memory_mib, origin.snapshot_id, True), add_on
                )
            pool.failures = 0
        except HullboxError as error:
            pool.failures = 0 if isinstance(error, NoCapacityError | UnavailableError) else pool.failures + 1
            level = logging.WARNING if pool.failures else logging.DEBUG
            log.log(level, "Cannot add to the pool of %s: %s", origin.name, error)
            pool.rests_until = time.monotonic() + min(_REST_SECONDS << pool.failures, _LONGEST_REST_SECONDS)
            if isinstance(error, NoCapacityError):  # Creates that were refused have raised it too.
                pool.demand.target = max(pool.demand.floor, pool.ready)

    def _added(self, task: asyncio.Task[None]) -> None:
        del self._adding[task]
        self.due.set_in()

    async def _note_others_take(self, template_id: str, tag: str, result: str) -> None:
        if self._is_open and (pool := self._pools.get((template_id, tag)) or await self._load(template_id, tag)):
            self._note_take(pool, hit=result == "hit")

    def _note_take(self, pool: Pool, *, hit: bool) -> None:
        if (now := time.monotonic()) >= self._period_ends + 1:  # Nothing was there to shrink, so nobody has kept time.
            self._period_ends = now + self._settings.pool_idle_seconds
        pool.demand.note(hit=hit)
        self._quiet_from, self._wanted_since = now + _QUIET_SECONDS, self._wanted_since or now
        self.due.set_in(_QUIET_SECONDS)

    async def _load(self, template_id: str, tag: str) -> Pool | None:
        if template_id in BUILT_IN:
            return self._pool_of(BUILT_IN[template_id])
        template = await self._store.by_id(template_id)
        found = await self._store.tagged(template, tag) if template else []
        return self._pool_of(source_of(found[0])) if found else None

    def _pool_of(self, origin: SandboxSource) -> Pool | None:
        if _key(origin) not in self._pools and len(self._pools) < _MAX_POOLS:
            self._pools[_key(origin)] = Pool(origin, PoolSizer(self._floor(origin), self._settings.pool_max_size))
        return self._pools.get(_key(origin))

    def _floor(self, origin: SandboxSource) -> int:
        return self._sizes.get(_key(origin), self._settings.pool_size if origin is BASE else 0)

    def _end_period(self, now: float) -> None:
        self._period_ends = now + self._settings.pool_idle_seconds
        for key, pool in list(self._pools.items()):
            pool.demand.end_period()
            if pool.demand.is_over:
                del self._pools[key]

    def _follow(self, pool: Pool, origin: SandboxSource) -> None:
        if pool.origin.snapshot_id != origin.snapshot_id:
            pool.origin, pool.rests_until, pool.failures = origin, 0, 0

    async def _discard(self, spare: WarmVm) -> None:
        if await self._stock.remove(spare):
            await self._stop(spare)

    async def _stop(self, spare: WarmVm) -> None:
        with suppress(HullboxError):  # Without a record, it goes when its worker is next reconciled.
            if node := await self._nodes.of(spare.worker):
                await node.worker.stop(spare.id)


def _key(origin: SandboxSource) -> tuple[str, str]:
    return origin.template_id, origin.tagged.tag if origin.tagged else ""
