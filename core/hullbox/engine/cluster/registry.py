"""Workers as they come, renew their leases, drain and go."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress

from hullbox.domain.errors import BusyError, HullboxError, NoCapacityError, UnavailableError
from hullbox.domain.lifecycle import Cause, State
from hullbox.engine.cluster.coordinator import ClusterCoordinator
from hullbox.engine.cluster.directory import ROUND_SECONDS, ClusterWorkerDirectory, RemoteWorkerHandle
from hullbox.engine.coordinator import Topic
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.pools.service import PoolService
from hullbox.engine.sandboxes.drain import suspend_all
from hullbox.engine.sandboxes.lifecycle import Lifecycle
from hullbox.engine.templates.built_in import preload, prepare_unlisted
from hullbox.engine.workers.directory import WorkerHandle, WorkerTask
from hullbox.engine.workers.monitor import WorkerMonitor, WorkerTasks
from hullbox.store.cluster.workers import Renewed, Report, WorkerStore
from hullbox.store.sandboxes import SandboxStore
from hullbox.tasks.background import for_each_concurrently
from hullbox.tasks.controllers import Controllers

log = logging.getLogger(__name__)
_AT_ONCE = 8
_RETRY_SECONDS, _WAKE_ATTEMPTS = 5, 60
_MOVING = (Cause.DRAIN, Cause.CRASH)
_OF_EACH_ROUND = (WorkerTask.RECONCILE, WorkerTask.IDLENESS, WorkerTask.SPARES, WorkerTask.CACHE)


class WorkerRegistry:
    """The replica that gets a worker's renewal while no other tends that worker tends it from then on."""

    def __init__(
        self,
        ground: EngineDependencies,
        replica: ClusterCoordinator,
        nodes: ClusterWorkerDirectory,
        store: WorkerStore,
        lifecycle: Lifecycle,
        pools: PoolService,
        chores: WorkerTasks,
    ) -> None:
        self._settings, self._tasks, self._sandboxes = ground.settings, ground.tasks, SandboxStore(ground.database)
        self._replica = replica
        self._nodes = nodes
        self._store = store
        self._lifecycle = lifecycle
        self._pools = pools
        self._chores = {**chores, WorkerTask.PREPARE: self._prepare, WorkerTask.DRAIN: self._drain}
        self._tending: dict[int, asyncio.Task[None]] = {}
        self._waking: set[asyncio.Task[None]] = set()
        self._preparing: set[asyncio.Task[None]] = set()
        self._tended: set[RemoteWorkerHandle] = set()
        replica.listen(Topic.MISSED, lambda _: self._ring_all(WorkerTask))

    async def join(self, name: str, address: str, number: int) -> int:
        number = await self._store.join(name, address, number)
        log.info("Worker %s has joined as %d, at %s", name, number, address)
        self._replica.announce(Topic.WORKER)
        return number

    async def renew(self, number: int, report: Report) -> Renewed | None:
        if renewed := await self._store.renew(number, report):
            if number not in self._tending:
                self._tending[number] = asyncio.create_task(self._tend(number))
                self._tending[number].add_done_callback(lambda _: self._tending.pop(number))
            if report.is_draining and (renewed.sandboxes or report.status.vms):
                self._nodes.ring(number, WorkerTask.DRAIN)
            if not renewed.is_prepared:
                self._nodes.ring(number, WorkerTask.PREPARE)
        return renewed

    async def leave(self, number: int) -> None:
        await self._store.give_up(number)
        log.info("Worker %d has left", number)
        self._replica.announce(Topic.WORKER)

    async def stop(self) -> None:
        for task in (tasks := [*self._tending.values(), *self._waking, *self._preparing]):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def bury_lost(self) -> None:
        if self._replica.steady_seconds > self._settings.lease_seconds:
            for number, name in (await self._store.give_up_overdue()).items():
                log.error("Worker %s (%d) is lost: its lease has ended", name, number)
                self._replica.announce(Topic.WORKER)
        for number in await self._store.lost():
            with suppress(BusyError):
                async with self._replica.lock(f"bury {number}", or_yield=True):
                    sandbox_ids = list(await self._sandboxes.unended(number))
                    await for_each_concurrently(sandbox_ids, self._lifecycle.reconcile_one, _AT_ONCE)
                    await self._store.remove(number)
                    self._replica.announce(Topic.POOLS)
                    self._wake_elsewhere(sandbox_ids)

    async def _tend(self, number: int) -> None:
        async def run() -> None:
            assert node
            if not await node.answers():
                log.warning("Worker %d does not answer at %s. Check its worker_host.", number, node.address)
            await WorkerMonitor(node, self._chores, controllers).start()
            while True:
                await asyncio.sleep(ROUND_SECONDS)
                self._ring_all(_OF_EACH_ROUND, [node])

        controllers = Controllers()
        with suppress(HullboxError):  # Its next renewal tries again.
            async with self._replica.lock(f"tend {number}", or_yield=True):
                if node := await self._nodes.of(number):
                    self._tended.add(node)
                    try:
                        controllers.run_until_done("monitor", run)
                        await node.is_dropped.wait()
                    finally:
                        self._tended.discard(node)
                        await controllers.stop()

    def _ring_all(self, chores: Iterable[WorkerTask], nodes: Iterable[WorkerHandle] | None = None) -> None:
        for node in nodes or self._tended:
            for chore in chores:
                node.due[chore].set_in()

    async def _prepare(self, node: WorkerHandle) -> None:
        await preload(node, self._settings.preload_templates)
        if await self._store.mark_prepared(node.number or 0):
            log.info("Worker %d is ready", node.number)
            self._replica.announce(Topic.POOLS)
            self._preparing.add(task := self._tasks.start(prepare_unlisted(node, self._settings.preload_templates)))
            task.add_done_callback(self._preparing.discard)

    async def _drain(self, node: WorkerHandle) -> None:
        """Builds are left to finish, since their steps cannot be taken up elsewhere."""
        if not await self._store.is_draining(node.number or 0):
            return
        await self._pools.empty(node.number)
        builders = {sandbox.id for sandbox in await self._sandboxes.builders()}
        sandbox_ids = (await self._sandboxes.unended(node.number)).keys() - builders
        outcome = await self._tasks.finish(suspend_all(self._lifecycle, sandbox_ids, node.number))
        self._wake_elsewhere(outcome.suspended)
        if outcome.failed:
            await asyncio.sleep(_RETRY_SECONDS)

    def _wake_elsewhere(self, sandbox_ids: Iterable[str]) -> None:
        """One that finds no room for some time wakes at its next use."""

        async def wake(sandbox_id: str) -> None:
            try:
                sandbox = await self._lifecycle.get(None, sandbox_id)
                if sandbox.state == State.SUSPENDED and sandbox.downtime and sandbox.downtime.cause in _MOVING:
                    await self._lifecycle.wake_for_use(sandbox_id)
            except HullboxError as error:
                if isinstance(error, UnavailableError | NoCapacityError):
                    return
            waiting.discard(sandbox_id)

        async def wake_all() -> None:
            for _ in range(_WAKE_ATTEMPTS):
                await for_each_concurrently(list(waiting), wake, _AT_ONCE)
                if waiting:
                    await asyncio.sleep(_RETRY_SECONDS)

        waiting = set(sandbox_ids)
        self._waking.add(task := self._tasks.start(wake_all()))
        task.add_done_callback(self._waking.discard)
