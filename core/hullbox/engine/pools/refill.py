"""Starts and stops warm VMs until each pool has as many as it should."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from hullbox.domain.cluster import PlacementRequest, WarmVm
from hullbox.domain.errors import HullboxError, NoCapacityError, UnavailableError
from hullbox.domain.sandboxes.lifecycle import State
from hullbox.domain.sandboxes.machine import GuestIdentity
from hullbox.domain.sandboxes.sandbox import new_sandbox_id
from hullbox.domain.templates.template import SandboxSource
from hullbox.engine.coordinator import Topic
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.pools.keys import key_of
from hullbox.engine.pools.table import Pool, PoolTable
from hullbox.engine.workers.directory import WorkerHandle
from hullbox.tasks.controllers import RETRY_SECONDS
from hullbox.tasks.timer import WakeupTimer

log = logging.getLogger(__name__)

# A sandbox's first command most often follows its create at once, and should have the CPUs to itself.
_QUIET_SECONDS = 0.25
# Steady creates must not put a refill off for ever.
_MAX_REFILL_DELAY_SECONDS = 1
_MIN_BACKOFF_SECONDS = 10
_MAX_BACKOFF_SECONDS = 1200


class PoolRefiller:
    """Starts and stops warm VMs, as a controller.

    It starts one at a time for each worker, so that a refill takes about one core. `with_snapshot` makes the snapshot
    that a pool at another size lacks.
    """

    def __init__(
        self,
        dependencies: EngineDependencies,
        table: PoolTable,
        with_snapshot: Callable[[SandboxSource], Awaitable[SandboxSource]],
    ) -> None:
        self._coordinator = dependencies.coordinator
        self._workers = dependencies.workers
        self._registry = dependencies.warm_vms
        self._storage = dependencies.snapshot_storage
        self._maintenance = dependencies.maintenance
        self._tasks = dependencies.tasks
        self._table = table
        self._with_snapshot = with_snapshot
        self._is_leader = False
        self._additions: dict[asyncio.Task[None], Pool] = {}
        self._starting_ids: set[str] = set()
        self._last_take_at = 0.0
        self._first_unreplaced_take_at = 0.0
        self.timer = WakeupTimer()

    async def run_as_leader(self) -> None:
        """Become the leader as soon as no other replica is, and stay it until cancelled."""
        async with self._coordinator.lock("pools"):
            self._is_leader = True
            self.timer.set_in()
            await asyncio.Future()

    def record_take(self, pool: Pool, *, hit: bool) -> None:
        """Count a create towards the pool's demand, and refill after a short pause."""
        now = _now()
        if now >= self._table.period_ends_at + 1:  # No pool could shrink, so no period has been running.
            self._table.start_period(now)
        pool.sizer.record_create(hit=hit)
        pool.last_take_at = now
        pool.has_served |= hit
        self._last_take_at = now
        if not self._first_unreplaced_take_at:
            self._first_unreplaced_take_at = now
        self.timer.set_in(_QUIET_SECONDS)

    async def refill(self) -> None:
        """Shrink the pools if a period has ended, and start one VM for the pool that is emptiest."""
        if not self._table.is_enabled:
            return
        now = _now()
        if now >= self._table.period_ends_at:
            self._table.end_period(now)
        if self._table.can_shrink:
            self.timer.set_in(self._table.period_ends_at - now)
        if not self._is_leader:
            return

        being_filled = list(self._additions.values())
        await self.count_warm_vms()
        pool = self._emptiest_pool(being_filled, now)
        if pool is None:
            self._first_unreplaced_take_at = 0
            return
        quiet_at = min(self._last_take_at + _QUIET_SECONDS, self._first_unreplaced_take_at + _MAX_REFILL_DELAY_SECONDS)
        start_at = max(pool.next_attempt_at, quiet_at)
        if start_at > now:
            self.timer.set_in(start_at - now)
        elif len(self._additions) < await self._workers.count_accepting() and not self._maintenance.is_on:
            addition = self._tasks.start(self._add_warm_vm(pool))
            self._additions[addition] = pool
            addition.add_done_callback(self._on_addition_done)
            self.timer.set_in()
        elif not self._additions:
            self.timer.set_in(RETRY_SECONDS)

    async def count_warm_vms(self) -> None:
        """Set each pool's `ready`. The leader also removes the VMs that no pool wants or a crash left half started."""
        starting_before = set(self._starting_ids)
        warm_vms = await self._registry.all()
        starting = starting_before | self._starting_ids
        for each_pool in self._table.pools.values():
            each_pool.ready = 0
        for warm_vm in reversed(warm_vms):
            if warm_vm.id in starting and not warm_vm.is_ready:
                continue
            pool = self._table.pools.get((warm_vm.template_id, warm_vm.tag))
            if pool and self._counts_for(pool, warm_vm):
                pool.ready += 1
            elif self._is_leader and self._table.is_enabled:
                self._tasks.start(self._remove(warm_vm))

    async def remove_dead_vms(self, worker: WorkerHandle) -> None:
        """Forget the warm VMs that the worker has lost, or has ended to make room."""
        expected = [warm_vm for warm_vm in await self._registry.on_worker(worker.number) if warm_vm.is_ready]
        if not expected:
            return
        states = await worker.client.states()
        dead = [warm_vm for warm_vm in expected if states.get(warm_vm.id) != State.RUNNING]
        if dead:
            await asyncio.gather(*map(self._remove, dead))
            self._coordinator.notify(Topic.POOLS_CHANGED)

    async def remove_warm_vms(self, worker_number: int | None) -> None:
        """Return when that worker has no warm VM. They come back unless it is drained or the server is stopping."""
        await asyncio.gather(*map(self._remove, await self._registry.on_worker(worker_number)))
        if worker_number is None and self._additions:
            await asyncio.wait(list(self._additions))
            await asyncio.gather(*map(self._remove, await self._registry.on_worker(worker_number)))
        self._coordinator.notify(Topic.POOLS_CHANGED)

    def _counts_for(self, pool: Pool, warm_vm: WarmVm) -> bool:
        is_current = warm_vm.is_ready and warm_vm.snapshot_id == pool.source.snapshot_id
        is_surplus = self._is_leader and pool.ready >= pool.sizer.target
        return is_current and not is_surplus

    def _emptiest_pool(self, being_filled: list[Pool], now: float) -> Pool | None:
        """Choose among the pools that are short of VMs. One that is waiting after a failure comes last."""

        def expected_vms(pool: Pool) -> int:
            return pool.ready + len([other for other in being_filled if other is pool])

        def priority(pool: Pool) -> tuple[float, float]:
            return max(pool.next_attempt_at, now), expected_vms(pool) / pool.sizer.target

        short = [pool for pool in self._table.pools.values() if expected_vms(pool) < pool.sizer.target]
        return min(short, key=priority, default=None)

    async def _add_warm_vm(self, pool: Pool) -> None:
        source = pool.source
        try:
            if source.must_boot:
                source = await self._with_snapshot(source)
                pool.use_source(source)
            async with self._storage.in_use(source.snapshot_id):
                request = PlacementRequest(source.machine.size.memory_mib, source.snapshot_id, memory=True)
                await self._workers.place(request, partial(self._start_on, source))
            pool.failures = 0
        except Exception as error:
            if isinstance(error, NoCapacityError | UnavailableError):
                pool.failures = 0
            else:
                pool.failures += 1
            level = logging.WARNING if pool.failures else logging.DEBUG
            is_bug = not isinstance(error, HullboxError)
            log.log(level, "Cannot add to the pool of %s: %s", source.name, error, exc_info=is_bug)
            # A template that hangs holds up every pool, so each of its failures doubles the wait.
            pool.next_attempt_at = _now() + min(_MIN_BACKOFF_SECONDS * 2**pool.failures, _MAX_BACKOFF_SECONDS)
            if isinstance(error, NoCapacityError):
                pool.sizer.record_no_capacity(pool.ready)

    async def _start_on(self, source: SandboxSource, worker: WorkerHandle) -> None:
        template_id, tag = key_of(source)
        warm_vm = WarmVm(new_sandbox_id(), template_id, tag, source.snapshot_id, worker.number)
        identity = GuestIdentity(warm_vm.id, source.context.user, source.context.workdir, source.context.env)
        self._starting_ids.add(warm_vm.id)
        try:
            await self._registry.add(warm_vm)
            await worker.client.start(
                warm_vm.id,
                source.machine,
                identity,
                source.snapshot_id,
                memory=True,
                warm=True,
                resized=source.is_resized,
            )
            if not await self._registry.mark_ready(warm_vm):
                raise UnavailableError("It is no longer wanted")
        except Exception:
            await self._registry.remove(warm_vm)
            await self._stop(warm_vm)
            raise
        finally:
            self._starting_ids.remove(warm_vm.id)

    def _on_addition_done(self, addition: asyncio.Task[None]) -> None:
        del self._additions[addition]
        self.timer.set_in()

    async def _remove(self, warm_vm: WarmVm) -> None:
        if await self._registry.remove(warm_vm):
            await self._stop(warm_vm)

    async def _stop(self, warm_vm: WarmVm) -> None:
        with suppress(HullboxError):  # The VM has no record, so it goes when its worker is next reconciled.
            if worker := await self._workers.get(warm_vm.worker):
                await worker.client.stop(warm_vm.id)


def _now() -> float:
    return asyncio.get_running_loop().time()
