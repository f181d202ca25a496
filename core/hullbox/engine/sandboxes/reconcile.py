"""Finds where the records and a worker disagree, and finishes or undoes the changes that were interrupted."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress

from hullbox.domain.errors import HullboxError, SandboxNotFoundError
from hullbox.domain.sandboxes.lifecycle import Intent, State
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.sandboxes.operations.delete import SandboxDeleter
from hullbox.engine.sandboxes.operations.grow_disk import DiskGrower
from hullbox.engine.sandboxes.state import StateChanger
from hullbox.engine.workers.directory import WorkerHandle, WorkerTask
from hullbox.store.sandboxes import SandboxStore
from hullbox.tasks.controllers import RETRY_SECONDS

log = logging.getLogger(__name__)

# A slow change to one sandbox must not keep the next death of a VM from being noticed.
_MAX_WAIT_SECONDS = 2


class Reconciler:
    """Repairs sandboxes after a crash, a failed call or the death of a VM."""

    def __init__(
        self,
        dependencies: EngineDependencies,
        store: SandboxStore,
        state: StateChanger,
        deleter: SandboxDeleter,
        disks: DiskGrower,
    ) -> None:
        self._coordinator = dependencies.coordinator
        self._workers = dependencies.workers
        self._warm_vms = dependencies.warm_vms
        self._tasks = dependencies.tasks
        self._store = store
        self._state = state
        self._deleter = deleter
        self._disks = disks
        self._in_progress: set[tuple[WorkerHandle | None, str]] = set()
        self._states_on_worker = {State.RUNNING, State.PAUSED}
        if dependencies.snapshot_storage.is_on_worker:
            self._states_on_worker.add(State.SUSPENDED)

    async def reconcile(self, worker: WorkerHandle) -> None:
        """Compare the worker's sandboxes with their records, and repair each one that differs."""
        recorded = await self._store.states_on_worker(worker.number)
        actual = await worker.client.states()
        # This is read last, because a warm VM is registered before it starts.
        warm_ids = {warm_vm.id for warm_vm in await self._warm_vms.on_worker(worker.number)}
        differing = []
        for sandbox_id in (recorded.keys() | actual.keys()) - warm_ids:
            state = actual.get(sandbox_id)
            if state not in self._states_on_worker or state != recorded.get(sandbox_id):
                differing.append(sandbox_id)
        await self._reconcile_each(worker, differing)

    async def reconcile_unplaced(self) -> None:
        """Finish the interrupted changes to a cluster's sandboxes that are on no worker."""
        await self._reconcile_each(None, await self._store.unplaced_with_intent())

    async def reconcile_one(self, sandbox_id: str, worker: WorkerHandle | None = None) -> None:
        """Repair one sandbox. `worker` is one that may hold something of it, whatever its record says."""
        async with self._coordinator.lock(sandbox_id):
            # Read the record under the lock, because a change may have been under way and have finished since.
            sandbox = await self._store.get(sandbox_id)
            if sandbox is None or sandbox.state == State.DELETED:
                if worker:
                    log.info("Removing whatever is left of sandbox %s, which has no live record", sandbox_id)
                    await worker.client.stop(sandbox_id)
            elif worker and worker.number != sandbox.placement.worker:
                await worker.client.stop(sandbox_id, sandbox.placement.epoch)
            elif sandbox.intent in (Intent.CREATE, Intent.DELETE):
                await self._deleter.clean_up(sandbox, sandbox.intent)
            else:
                with suppress(SandboxNotFoundError):
                    await self._disks.try_to_finish(await self._state.refresh(sandbox))

    async def _reconcile_each(self, worker: WorkerHandle | None, sandbox_ids: Iterable[str]) -> None:
        tasks = []
        for sandbox_id in sandbox_ids:
            if (worker, sandbox_id) in self._in_progress:
                self._schedule_again(worker)  # That task may have looked before this difference arose.
            else:
                self._in_progress.add((worker, sandbox_id))
                tasks.append(self._tasks.start(self._try_to_reconcile(worker, sandbox_id)))
        if tasks:
            await asyncio.wait(tasks, timeout=_MAX_WAIT_SECONDS)

    async def _try_to_reconcile(self, worker: WorkerHandle | None, sandbox_id: str) -> None:
        try:
            await self.reconcile_one(sandbox_id, worker)
        except Exception as error:
            is_bug = not isinstance(error, HullboxError)
            log.warning("Will look at sandbox %s again: %s", sandbox_id, error, exc_info=is_bug)
            self._schedule_again(worker)
        finally:
            self._in_progress.discard((worker, sandbox_id))

    def _schedule_again(self, worker: WorkerHandle | None) -> None:
        self._workers.schedule(worker.number if worker else None, WorkerTask.RECONCILE, RETRY_SECONDS)
