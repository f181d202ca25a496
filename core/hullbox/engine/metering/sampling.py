"""Asks a worker and its gateway for what metering cannot learn from the records."""

from datetime import UTC, datetime
from weakref import WeakKeyDictionary

from hullbox.domain.errors import HullboxError
from hullbox.engine.workers.directory import WorkerHandle, WorkerTask
from hullbox.store.metering.upkeep import MeterStore
from hullbox.tasks.timer import WallClockWatch

CONFIRM_SECONDS = 60
"""A VM is confirmed this often, so a lost one is counted until at most this long before its end."""
_MAX_BATCHES_AT_ONCE = 20


class WorkerSampler:
    """Runs the two tasks that metering has for each worker."""

    def __init__(self, store: MeterStore) -> None:
        self._store = store
        self._clocks = WeakKeyDictionary[WorkerHandle, WallClockWatch]()

    async def confirm_vms(self, worker: WorkerHandle) -> None:
        """Record which VMs the worker still has. Nothing else could tell later when a lost host stopped."""
        worker.timers[WorkerTask.CONFIRM_VMS].set_in(CONFIRM_SECONDS)
        clock = self._clocks.setdefault(worker, WallClockWatch())
        step_seconds = clock.step_seconds()
        asked_at = datetime.now(UTC)
        # No VM has run during the time that the date skips when it is set, or when the host has slept.
        try:
            states, worker.reported_status = await worker.client.states_and_status()
        except HullboxError:
            worker.reported_status = None
            raise
        await self._store.confirm_vms(states, asked_at, after_gap=step_seconds > 0)
        clock.accept(step_seconds)

    async def collect_traffic(self, worker: WorkerHandle, *, up_to_now: bool = False) -> None:
        """Store a gateway's counts. It deletes one only when the next call confirms that we have it."""
        received_through = 0
        for _ in range(_MAX_BATCHES_AT_ONCE):
            counts, received_through = await worker.gateway.collect_traffic(
                received_through, up_to_now=up_to_now and received_through == 0
            )
            if not counts:
                return
            await self._store.add_traffic(counts)
        worker.timers[WorkerTask.COLLECT_TRAFFIC].set_in()
