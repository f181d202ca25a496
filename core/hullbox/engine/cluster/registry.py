"""Keeps track of a cluster's workers as they join, renew their leases, drain and leave."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from hullbox.domain.errors import BusyError, HullboxError
from hullbox.engine.cluster.coordinator import ClusterCoordinator
from hullbox.engine.cluster.directory import PERIODIC_TASKS_SECONDS, ClusterWorkerDirectory, RemoteWorkerHandle
from hullbox.engine.cluster.rescheduling import Rescheduler
from hullbox.engine.coordinator import Topic
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.sandboxes.drain import Drainer
from hullbox.engine.sandboxes.reconcile import Reconciler
from hullbox.engine.templates.built_in import preload, prepare_unlisted
from hullbox.engine.workers.directory import WorkerHandle, WorkerTask
from hullbox.engine.workers.monitor import WorkerMonitor, WorkerTasks
from hullbox.store.cluster.workers import LeaseRenewal, WorkerReport, WorkerStore
from hullbox.store.sandboxes import SandboxStore
from hullbox.tasks.background import BackgroundTasks, for_each_concurrently
from hullbox.tasks.controllers import Controllers
from hullbox.tasks.shared_attempts import SharedAttempts

log = logging.getLogger(__name__)

_AT_ONCE = 8
_PAUSE_AFTER_FAILED_DRAIN_SECONDS = 5
_PERIODIC_TASKS = (
    WorkerTask.RECONCILE,
    WorkerTask.SUSPEND_IDLE,
    WorkerTask.TAKE_CHECKPOINTS,
    WorkerTask.CHECK_WARM_VMS,
    WorkerTask.CHECK_SNAPSHOT_CACHE,
)


class WorkerRegistry:
    """Records workers' leases, and makes sure that exactly one replica monitors each worker.

    The replica that gets a worker's renewal while no other one monitors that worker does so from then on.
    """

    def __init__(
        self,
        dependencies: EngineDependencies,
        *,
        coordinator: ClusterCoordinator,
        workers: ClusterWorkerDirectory,
        store: WorkerStore,
        reconciler: Reconciler,
        drainer: Drainer,
        rescheduler: Rescheduler,
        worker_tasks: WorkerTasks,
    ) -> None:
        self._settings = dependencies.settings
        self._changes = dependencies.tasks
        self._sandboxes = SandboxStore(dependencies.database)
        self._coordinator = coordinator
        self._workers = workers
        self._store = store
        self._reconciler = reconciler
        self._drainer = drainer
        self._rescheduler = rescheduler
        self._worker_tasks = {**worker_tasks, WorkerTask.PREPARE: self._prepare, WorkerTask.DRAIN: self._drain}
        self._own_tasks = BackgroundTasks()
        """These are cancelled when the replica stops, while changes to sandboxes run to their end."""
        self._monitor_attempts = SharedAttempts[None](self._own_tasks, lambda _: 0)
        self._monitored: set[RemoteWorkerHandle] = set()
        coordinator.listen(Topic.MISSED, lambda _: self._run_all_tasks_soon())

    async def join(self, name: str, address: str, number: int) -> int:
        """Register a worker, and return the number of its lease. `number` is that of the lease that it had before."""
        number = await self._store.join(name, address, number)
        log.info("Worker %s has joined as %d, at %s", name, number, address)
        self._coordinator.notify(Topic.WORKERS_CHANGED)
        return number

    async def renew(self, number: int, report: WorkerReport) -> LeaseRenewal | None:
        """Extend a worker's lease. Return None if the cluster has given that worker up."""
        renewed = await self._store.renew(number, report)
        if renewed is None:
            return None
        self._monitor_attempts.join(number, partial(self._monitor, number))
        if report.is_draining and (renewed.sandboxes or report.status.vms):
            self._workers.schedule(number, WorkerTask.DRAIN)
        if not renewed.is_prepared:
            self._workers.schedule(number, WorkerTask.PREPARE)
        return renewed

    async def leave(self, number: int) -> None:
        await self._store.mark_lost(number)
        log.info("Worker %d has left", number)
        self._coordinator.notify(Topic.WORKERS_CHANGED)

    async def stop(self) -> None:
        await self._own_tasks.cancel_all()

    async def remove_lost(self) -> None:
        """Give up the workers whose leases have ended, and recover their sandboxes."""
        # No worker can renew its lease while the database is down, so each gets a whole lease after it is back.
        if self._coordinator.connected_seconds > self._settings.lease_seconds:
            for number, name in (await self._store.mark_overdue_lost()).items():
                log.error("Worker %s (%d) is lost: its lease has ended", name, number)
                self._coordinator.notify(Topic.WORKERS_CHANGED)
        for number in await self._store.lost_numbers():
            with suppress(BusyError):
                async with self._coordinator.lock(f"bury {number}", fail_if_busy=True):
                    sandbox_ids = list(await self._sandboxes.states_on_worker(number))
                    await for_each_concurrently(sandbox_ids, self._reconciler.reconcile_one, _AT_ONCE)
                    await self._store.remove(number)
                    self._coordinator.notify(Topic.POOLS_CHANGED)
                    self._rescheduler.add(sandbox_ids)

    async def _monitor(self, number: int) -> None:
        """Monitor a worker until it is lost or moves, unless another replica does."""
        with suppress(HullboxError):  # Its next renewal tries again.
            async with self._coordinator.lock(f"tend {number}", fail_if_busy=True):
                worker = await self._workers.get(number)
                if worker is None:
                    return
                controllers = Controllers()
                self._monitored.add(worker)
                try:
                    controllers.run_until_done(
                        f"monitor worker {number}", partial(self._run_tasks, worker, controllers)
                    )
                    await worker.is_dropped.wait()
                finally:
                    self._monitored.discard(worker)
                    await controllers.stop()

    async def _run_tasks(self, worker: RemoteWorkerHandle, controllers: Controllers) -> None:
        if not await worker.is_reachable():
            log.warning("Worker %d does not answer at %s. Check its worker_host.", worker.number, worker.address)
        await WorkerMonitor(worker, self._worker_tasks, controllers).start()
        while True:
            await asyncio.sleep(PERIODIC_TASKS_SECONDS)
            for task in _PERIODIC_TASKS:
                worker.timers[task].set_in()

    def _run_all_tasks_soon(self) -> None:
        for worker in self._monitored:
            for timer in worker.timers.values():
                timer.set_in()

    async def _prepare(self, worker: WorkerHandle) -> None:
        await preload(worker, self._settings.preload_templates)
        if await self._store.mark_prepared(worker.number or 0):
            log.info("Worker %d is ready", worker.number)
            self._coordinator.notify(Topic.POOLS_CHANGED)
            self._own_tasks.start(prepare_unlisted(worker, self._settings.preload_templates))

    async def _drain(self, worker: WorkerHandle) -> None:
        if not await self._store.is_draining(worker.number or 0):
            return
        result = await self._changes.finish(self._drainer.drain_worker(worker.number))
        self._rescheduler.add(result.suspended)
        if result.failed:
            await asyncio.sleep(_PAUSE_AFTER_FAILED_DRAIN_SECONDS)  # Each renewal schedules this task again.
