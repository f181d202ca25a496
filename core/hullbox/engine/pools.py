"""Warm pools: for each template in use, VMs that are restored, warmed up and frozen.

A spare VM has a sandbox's id and no record. So after a crash it is reclaimed as any VM without a record is.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Collection
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from hullbox.config.settings import Settings
from hullbox.domain.errors import ConflictError, HullboxError, InvalidError, NoCapacityError, UnavailableError
from hullbox.domain.machine import Identity
from hullbox.domain.sandbox import new_sandbox_id
from hullbox.domain.tasks import Tasks
from hullbox.domain.template import Origin
from hullbox.engine.alarm import Alarm
from hullbox.engine.demand import Demand
from hullbox.engine.lifecycle import Lifecycle
from hullbox.engine.saved import SavedVms
from hullbox.engine.templates import BASE, BUILT_IN, origin_of
from hullbox.rpc.client import WorkerClient
from hullbox.store.templates import TemplateStore

log = logging.getLogger(__name__)
# A sandbox's first command most often follows its create at once, and should have the CPUs to itself.
_QUIET_SECONDS = 0.25
_REST_SECONDS, _LONGEST_REST_SECONDS = 10, 1200
_MAX_POOLS = 100


@dataclass
class Pool:
    origin: Origin
    demand: Demand
    ready: deque[str] = field(default_factory=deque)
    rests_until: float = 0
    failures: int = 0
    """In a row. A template that hangs holds up every pool, so each doubles the rest."""


class Pools:
    def __init__(
        self,
        settings: Settings,
        store: TemplateStore,
        lifecycle: Lifecycle,
        saved: SavedVms,
        worker: WorkerClient,
        tasks: Tasks,
    ) -> None:
        self._settings = settings
        self._store = store
        self._lifecycle = lifecycle
        self._saved = saved
        self._worker = worker
        self._tasks = tasks
        self._pools: dict[tuple[str, str], Pool] = {}
        self._sizes: dict[tuple[str, str], int] = {}
        """Those that an admin has set."""
        self.hits = self.misses = 0
        self._period_ends = self._quiet_from = self._wanted_since = 0.0
        self._turn = asyncio.Lock()
        self._adding: str | None = None
        self._is_open = False
        self.due = Alarm()
        self.review_due = Alarm()

    async def open(self) -> None:
        self._is_open = self._settings.pool_size > 0
        if self._is_open:
            self._sizes = await self._store.pool_sizes()
            await self.review()

    async def resize(self, origin: Origin, size: int | None) -> Pool:
        """Set the least that it keeps, for good. None is the default."""
        if not self._is_open:
            raise ConflictError("Pools are off, since the server's setting pool_size is 0")
        if origin.tagged and origin.tagged.build.is_snapshot:
            raise InvalidError("A snapshot has no pool, since its processes would run there")
        if (pool := self._pool_of(origin)) is None:
            raise ConflictError(f"There are {_MAX_POOLS} pools already")
        await self._store.set_pool_size(*_key(origin), size)
        self._sizes = await self._store.pool_sizes()
        pool.demand.floor = pool.demand.target = self._floor(origin)
        self._trim(pool, pool.demand.target)
        self._look_in(0)
        return pool

    async def close(self) -> None:
        self._is_open = False
        await self.empty()

    def all(self) -> Collection[Pool]:
        return self._pools.values()

    def take(self, origin: Origin) -> str | None:
        """The id of a spare VM, if there is one. A snapshot has no pool, since its processes would run there."""
        if not self._is_open or (origin.tagged and origin.tagged.build.is_snapshot):
            return None
        if (pool := self._pool_of(origin)) is None:
            return None
        self._follow(pool, origin)
        if time.monotonic() >= self._period_ends + 1:  # Nothing was there to shrink, so nobody has kept time.
            self._period_ends = time.monotonic() + self._settings.pool_idle_seconds
        pool.demand.note(hit=bool(pool.ready))
        self.hits, self.misses = self.hits + bool(pool.ready), self.misses + (not pool.ready)
        self._quiet_from = time.monotonic() + _QUIET_SECONDS
        self._wanted_since = self._wanted_since or time.monotonic()
        self._look_in(_QUIET_SECONDS)
        return pool.ready.popleft() if pool.ready else None

    async def empty(self) -> None:
        """Returns when no spare VM is left. They come back unless the server is drained or stopping."""
        for turn in (nullcontext(), self._turn):  # The ready ones need not wait for one that is starting.
            async with turn:
                doomed = [self._discard(pool.ready.pop()) for pool in self._pools.values() for _ in list(pool.ready)]
                doomed += [self._discard(self._adding)] if self._adding else []
                await asyncio.gather(*doomed, return_exceptions=True)
        self._look_in(1)

    async def review(self) -> None:
        """After templates have changed, or the worker has lost or ended VMs."""
        for template_id, tag in {_key(BASE), *self._sizes} - self._pools.keys() if self._is_open else ():
            if template_id in BUILT_IN:
                self._pool_of(BUILT_IN[template_id])
            elif template := await self._store.by_id(template_id):
                for tagged in await self._store.tagged(template, tag):
                    self._pool_of(origin_of(tagged))
        for key, pool in list(self._pools.items()):
            if before := pool.origin.tagged:
                found = await self._store.tagged(before.template, before.tag)
                if found and not found[0].build.is_snapshot:
                    self._follow(pool, origin_of(found[0]))
                elif self._pools.pop(key, None):
                    self._trim(pool, 0)
        if expected := {name for pool in self._pools.values() for name in pool.ready}:
            lost = expected - {name for name, state in (await self._worker.states()).items() if state == "running"}
            for pool in self._pools.values():
                for name in lost.intersection(pool.ready):
                    pool.ready.remove(name)
                    self._discard(name)
        self._look_in(0)

    async def tend(self) -> None:
        """Adds one VM at a time, so that a refill takes one core at most."""
        if not self._is_open:
            return
        now = time.monotonic()
        if now >= self._period_ends:
            self._end_period(now)
        if any(pool.demand.target > pool.demand.floor or not pool.demand.floor for pool in self._pools.values()):
            self._look_in(self._period_ends - now)
        if not (short := [pool for pool in self._pools.values() if len(pool.ready) < pool.demand.target]):
            self._wanted_since = 0
            return
        pool = min(short, key=lambda pool: (max(pool.rests_until, now), len(pool.ready) / pool.demand.target))
        # Steady creates must not put it off for ever.
        begin = max(pool.rests_until, min(self._quiet_from, self._wanted_since + 4 * _QUIET_SECONDS))
        if begin > now or self._lifecycle.drains:
            self._look_in(1 if self._lifecycle.drains else begin - now)
        else:
            await self._tasks.finish(self._add(pool))
            self._look_in(0)

    async def _add(self, pool: Pool) -> None:
        name, origin = new_sandbox_id(), pool.origin
        identity = Identity(name, origin.context.user, origin.context.workdir, origin.context.env)
        async with self._turn:
            self._lifecycle.spares.add(name)
            self._adding = name
            try:
                with self._saved.pinned(origin.saved_id):
                    await self._worker.start(name, origin.machine, identity, origin.saved_id, True, spare=True)
            except HullboxError as error:
                pool.failures = 0 if isinstance(error, NoCapacityError | UnavailableError) else pool.failures + 1
                level = logging.WARNING if pool.failures else logging.DEBUG
                log.log(level, "Cannot add to the pool of %s: %s", origin.name, error)
                pool.rests_until = time.monotonic() + min(_REST_SECONDS << pool.failures, _LONGEST_REST_SECONDS)
                if isinstance(error, NoCapacityError):  # Creates that were refused have raised it too.
                    pool.demand.target = max(pool.demand.floor, len(pool.ready))
                self._discard(name)
                return
            finally:
                self._adding = None
            pool.failures = 0
            if (
                name in self._lifecycle.spares
                and self._pools.get(_key(origin)) is pool
                and pool.origin.saved_id == origin.saved_id
            ):
                pool.ready.append(name)
            else:
                self._discard(name)

    def _pool_of(self, origin: Origin) -> Pool | None:
        if _key(origin) not in self._pools and len(self._pools) < _MAX_POOLS:
            self._pools[_key(origin)] = Pool(origin, Demand(self._floor(origin), self._settings.pool_max_size))
        return self._pools.get(_key(origin))

    def _floor(self, origin: Origin) -> int:
        return self._sizes.get(_key(origin), self._settings.pool_size if origin is BASE else 0)

    def _end_period(self, now: float) -> None:
        self._period_ends = now + self._settings.pool_idle_seconds
        for key, pool in list(self._pools.items()):
            pool.demand.end_period()
            self._trim(pool, pool.demand.target)
            if pool.demand.is_over:
                del self._pools[key]

    def _follow(self, pool: Pool, origin: Origin) -> None:
        if pool.origin.saved_id != origin.saved_id:
            self._trim(pool, 0)
            pool.origin, pool.rests_until, pool.failures = origin, 0, 0

    def _trim(self, pool: Pool, size: int) -> None:
        while len(pool.ready) > size:
            self._discard(pool.ready.popleft())

    def _discard(self, name: str) -> asyncio.Task[None]:
        async def discard() -> None:
            with suppress(HullboxError):  # Without a record, it goes when the worker is next heard from.
                await self._worker.stop(name)

        self._lifecycle.spares.discard(name)
        return self._tasks.start(discard())

    def _look_in(self, seconds: float) -> None:
        self.due.set(datetime.now(UTC) + timedelta(seconds=seconds))


def _key(origin: Origin) -> tuple[str, str]:
    return origin.template_id, origin.tagged.tag if origin.tagged else ""
