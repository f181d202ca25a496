"""Gives the engine handles on a cluster's workers, and chooses the worker for each new VM."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import TypeVar

import grpc

from hullbox.domain.cluster import PlacementRequest
from hullbox.domain.errors import HullboxError, NoCapacityError, QuotaError, SandboxNotFoundError, UnavailableError
from hullbox.domain.measures import WorkerMeasures
from hullbox.domain.storage import WorkerStatus
from hullbox.engine.coordinator import Coordinator, Topic
from hullbox.engine.sandboxes.cache import SandboxCache
from hullbox.engine.workers.directory import WorkerDirectory, WorkerHandle, WorkerTask
from hullbox.rpc import mutual_tls
from hullbox.rpc.gateway import GatewayClient
from hullbox.rpc.generated import cluster_pb2_grpc
from hullbox.rpc.tunnel import Tunnel
from hullbox.rpc.worker import WorkerClient
from hullbox.store.cluster.workers import WorkerStore
from hullbox.tasks.background import BackgroundTasks
from hullbox.tasks.timer import WakeupTimer

T = TypeVar("T")

PERIODIC_TASKS_SECONDS = 60
"""A worker's periodic tasks run this often, whether or not anything has scheduled them."""
_SAMPLE_SIZE = 16
_MAX_WORKERS_TRIED = 4
_REACHABLE_TIMEOUT_SECONDS = 5
_CACHE_LINEAGES_SECONDS = 10


class RemoteWorkerHandle(WorkerHandle):
    """Reaches a worker on another machine, through its relay over mutual TLS."""

    def __init__(self, number: int, address: str, tls: mutual_tls.TlsCredentials) -> None:
        self.address = address
        self.channel = tls.channel(address, mutual_tls.WORKER)
        channel_with_lease = mutual_tls.with_lease_header(self.channel, number)
        super().__init__(number, WorkerClient(channel_with_lease), GatewayClient(channel_with_lease, is_local=False))
        self.relay = cluster_pb2_grpc.RelayStub(channel_with_lease)
        self.is_dropped = asyncio.Event()
        """This is set when the worker is lost or has a new address. Calls through this handle then fail."""

    async def is_reachable(self) -> bool:
        """Make a call to find out, because a channel looks ready for a while after its peer has gone."""
        with suppress(HullboxError, TimeoutError, grpc.aio.UsageError):
            await asyncio.wait_for(self.client.describe(), _REACHABLE_TIMEOUT_SECONDS)
            return True
        return False


class ClusterWorkerDirectory(WorkerDirectory):
    """Finds a cluster's workers. The database lists the workers, and this replica keeps a channel to each it uses."""

    def __init__(
        self,
        store: WorkerStore,
        tls: mutual_tls.TlsCredentials,
        coordinator: Coordinator,
        sandboxes: SandboxCache,
        tasks: BackgroundTasks,
    ) -> None:
        self._store = store
        self._tls = tls
        self._coordinator = coordinator
        self._sandboxes = sandboxes
        self._tasks = tasks
        self._handles: dict[int, RemoteWorkerHandle] = {}
        self._last_any: RemoteWorkerHandle | None = None
        self._lineages: Collection[str] = ()
        self._lineages_read_at = -math.inf
        self.refresh_timer = WakeupTimer()
        self.unplaced_timer = WakeupTimer()
        """This fires when the sandboxes that are on no worker should be reconciled."""
        coordinator.listen(Topic.WORKER_TASK, self._on_task_scheduled)
        for topic in (Topic.WORKERS_CHANGED, Topic.MISSED):
            coordinator.listen(topic, lambda _: self.refresh_timer.set_in())

    async def get(self, number: int | None) -> RemoteWorkerHandle | None:
        if not number:
            return None
        addresses = await self._store.addresses([number])
        return self._handle_for(number, addresses.get(number))

    async def any(self) -> WorkerHandle:
        last = self._last_any
        if last and not last.is_dropped.is_set() and await last.is_reachable():
            return last
        self._last_any = None
        for number, address in (await self._store.responsive_addresses(_MAX_WORKERS_TRIED)).items():
            worker = self._handle_for(number, address)
            if worker and worker is not last and await worker.is_reachable():
                self._last_any = worker
                return worker
        raise UnavailableError("No worker is ready. Try again shortly.")

    async def sample(self, sandbox_id: str | None) -> list[WorkerHandle]:
        first = None
        with suppress(SandboxNotFoundError):
            first = (await self._sandboxes.get(sandbox_id or "")).placement.worker
        addresses = await self._store.responsive_addresses(_SAMPLE_SIZE, first)
        workers = [self._handle_for(number, address) for number, address in addresses.items()]
        return [worker for worker in workers if worker]

    async def place(self, request: PlacementRequest, start_on: Callable[[WorkerHandle], Awaitable[T]]) -> T:
        tried: list[int] = []
        refusal: HullboxError | None = None
        while len(tried) < _MAX_WORKERS_TRIED:
            try:
                number, address = await self._store.place(request, tried)
            except NoCapacityError as error:
                raise refusal or error from None
            tried.append(number)
            worker = self._handle_for(number, address)
            try:
                if worker and await worker.is_reachable():
                    return await start_on(worker)
                refusal = refusal or UnavailableError("No worker with room is answering. Try again shortly.")
            except HullboxError as error:
                await self._recount(number)
                if not isinstance(error, NoCapacityError) or isinstance(error, QuotaError):
                    raise
                refusal = error
        assert refusal
        raise refusal

    async def recount_capacity(self, worker: WorkerHandle) -> None:
        await self._recount(worker.number or 0)

    async def count_accepting(self) -> int:
        return await self._store.count_accepting(_SAMPLE_SIZE)

    async def lineages(self) -> Collection[str]:
        now = time.monotonic()
        if now > self._lineages_read_at + _CACHE_LINEAGES_SECONDS:
            self._lineages = await self._store.lineages()
            self._lineages_read_at = now
        return self._lineages

    async def statuses(self) -> list[WorkerStatus]:
        return await self._store.statuses()

    async def reported_statuses(self) -> list[WorkerStatus]:
        return await self._store.statuses()

    async def measures(self) -> dict[str, WorkerMeasures]:
        return await self._store.measures()

    async def dial(self, sandbox_id: str) -> Tunnel:
        number = (await self._sandboxes.get(sandbox_id)).placement.worker
        # A handle that exists already needs no database, so this works while PostgreSQL is down.
        worker = self._handles.get(number or 0) or await self.get(number)
        if worker is None:
            raise SandboxNotFoundError(sandbox_id)
        return await Tunnel(worker.relay, sandbox_id).open()

    def schedule(self, number: int | None, task: WorkerTask, within_seconds: float = 0) -> None:
        if number is None:
            self.unplaced_timer.set_in(within_seconds)
        elif within_seconds < PERIODIC_TASKS_SECONDS:
            self._coordinator.notify(Topic.WORKER_TASK, f"{number} {within_seconds} {task}")

    async def refresh(self) -> None:
        """Drop the handles on workers that are lost or have moved."""
        numbers = list(self._handles)
        addresses = await self._store.addresses(numbers)
        self._lineages_read_at = -math.inf
        for number in numbers:
            self._handle_for(number, addresses.get(number))

    async def close(self) -> None:
        await asyncio.gather(*(worker.channel.close() for worker in self._handles.values()))

    def _handle_for(self, number: int, address: str | None) -> RemoteWorkerHandle | None:
        """Return the handle on a worker at its current address. A lost worker has no address, and no handle."""
        existing = self._handles.get(number)
        if existing and existing.address != address:
            del self._handles[number]
            existing.is_dropped.set()
            self._tasks.start(existing.channel.close())
        if address and number not in self._handles:
            self._handles[number] = RemoteWorkerHandle(number, address, self._tls)
        return self._handles.get(number)

    async def _recount(self, number: int) -> None:
        with suppress(UnavailableError):  # The worker's next renewal counts its room too.
            await self._store.recount(number)

    def _on_task_scheduled(self, notification: str) -> None:
        number, within_seconds, task = notification.split(" ", 2)
        if worker := self._handles.get(int(number)):
            worker.timers[WorkerTask(task)].set_in(float(within_seconds))
