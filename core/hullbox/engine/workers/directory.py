"""Gives the engine handles on the machines that run VMs."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection
from enum import StrEnum
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from hullbox.agent_client.connection import RemoteSocket
from hullbox.agent_client.spare_sockets import SpareSockets
from hullbox.domain.cluster import PlacementRequest
from hullbox.domain.measures import WorkerMeasures
from hullbox.domain.sandboxes.machine import BuiltInDisk, Machine
from hullbox.domain.storage import WorkerStatus
from hullbox.rpc import wire
from hullbox.rpc.gateway import GatewayClient
from hullbox.rpc.handoff import HandoffClient
from hullbox.rpc.worker import WorkerClient
from hullbox.siblings.calls import Siblings
from hullbox.tasks.timer import WakeupTimer

T = TypeVar("T")


class WorkerTask(StrEnum):
    """Names a recurring task for one worker.

    Replicas of different releases exchange these values, so they never change.
    """

    RECONCILE = "reconcile"
    SEND_GRANTS = "send the grants"
    RENEW_TOKENS = "renew the identity tokens"
    COLLECT_AUDIT = "collect the audit records"
    COLLECT_TRAFFIC = "collect the counts of traffic"
    CONFIRM_VMS = "confirm the VMs"
    SUSPEND_IDLE = "look for idle sandboxes"
    TAKE_CHECKPOINTS = "take the checkpoints that are due"
    RELIEVE_MEMORY = "free memory"
    CHECK_WARM_VMS = "check the spare VMs"
    CHECK_SNAPSHOT_CACHE = "check the cache"
    PREPARE = "start a first VM"
    DRAIN = "drain"


class WorkerHandle:
    """Holds the clients for one worker and its gateway, with the timers of that worker's tasks."""

    def __init__(self, number: int | None, client: WorkerClient, gateway: GatewayClient) -> None:
        self.number = number
        """This is the number of the worker's lease in a cluster. The worker of a single machine has none."""
        self.client = client
        self.gateway = gateway
        self.timers = {task: WakeupTimer() for task in WorkerTask}
        self.reported_status: WorkerStatus | None = None
        """This came with the worker's last confirmation of its VMs. It is None if that failed."""
        self._prepared: dict[tuple[Machine, bool], BuiltInDisk] = {}
        self._lineage = ""

    async def is_reachable(self) -> bool:
        """Check this before choosing the worker: an unanswered call ties a sandbox to it until it is back or lost."""
        return True

    async def prepare(self, machine: Machine, *, memory: bool) -> BuiltInDisk:
        """Make the worker ready to start VMs from one of its built-in disks."""
        if (machine, memory) not in self._prepared:
            self._prepared[machine, memory] = await self.client.prepare(machine, memory)
        return self._prepared[machine, memory]

    async def lineage(self) -> str:
        """Return the hash of the worker's kernel, agent and host, on which a snapshot's memory depends."""
        if not self._lineage:
            self._lineage = (await self.client.describe()).lineage
        return self._lineage

    def clear_caches(self) -> None:
        """Forget what the worker has said about itself, because it has restarted."""
        self._lineage = ""
        self._prepared.clear()


class WorkerDirectory(ABC):
    """Looks workers up, chooses one for a new VM, and schedules their tasks."""

    @abstractmethod
    async def get(self, number: int | None) -> WorkerHandle | None:
        """Return that worker, or None if it is lost or there is none. A lost worker never runs a sandbox again."""

    @abstractmethod
    async def any(self) -> WorkerHandle:
        """Return some worker, for a question that they would all answer alike."""

    @abstractmethod
    async def sample(self, sandbox_id: str | None) -> list[WorkerHandle]:
        """Return a few workers, including the one that has this sandbox."""

    @abstractmethod
    async def place(self, request: PlacementRequest, start_on: Callable[[WorkerHandle], Awaitable[T]]) -> T:
        """Choose a worker and call `start_on` with it.

        If that finds no room on the worker, it must leave nothing behind, and it is called with another.
        """

    @abstractmethod
    async def recount_capacity(self, worker: WorkerHandle) -> None:
        """Count a worker's free room again, because a sandbox has left it."""

    @abstractmethod
    async def count_accepting(self) -> int:
        """Count the workers that accept new VMs. A large cluster is not counted to the end."""

    @abstractmethod
    async def lineages(self) -> Collection[str]:
        """Return the lineage of every worker."""

    @abstractmethod
    async def statuses(self) -> list[WorkerStatus]: ...

    @abstractmethod
    async def reported_statuses(self) -> list[WorkerStatus]:
        """Return what the workers have reported in the last minute or so, without calling them."""

    @abstractmethod
    async def measures(self) -> dict[str, WorkerMeasures]:
        """Return the latest measures of each worker that has any, by its name."""

    @abstractmethod
    async def dial(self, sandbox_id: str) -> socket.socket | RemoteSocket:
        """Return an unconnected socket from which the sandbox's guest can be reached."""

    def spare_sockets(self, sandbox_id: str) -> SpareSockets | None:
        """Return the sockets that `dial` holds ready for the sandbox, or None if it never holds any."""
        return None

    @abstractmethod
    def schedule(self, number: int | None, task: WorkerTask, within_seconds: float = 0) -> None:
        """Have the task done for that worker within the given time."""


class LocalWorkerDirectory(WorkerDirectory):
    """Finds the worker of a single machine, which is always the same one."""

    def __init__(self, worker: WorkerHandle, handoff: HandoffClient, siblings: Siblings) -> None:
        self._worker = worker
        # The first sibling runs the worker's tasks.
        self._set_timer = siblings.tell_first("schedule a worker's task", self._set_own_timer)
        self._reported_status = siblings.call_first("read the worker's last report", self._own_reported_status)
        self._handoff = handoff
        # Each of these lasts as long as it is in use or has sockets.
        self._spares: WeakValueDictionary[str, SpareSockets] = WeakValueDictionary()

    async def get(self, number: int | None) -> WorkerHandle:
        return self._worker

    async def any(self) -> WorkerHandle:
        return self._worker

    async def sample(self, sandbox_id: str | None) -> list[WorkerHandle]:
        return [self._worker]

    async def place(self, request: PlacementRequest, start_on: Callable[[WorkerHandle], Awaitable[T]]) -> T:
        return await start_on(self._worker)

    async def recount_capacity(self, worker: WorkerHandle) -> None:
        """Do nothing, because only the worker itself counts its room."""

    async def count_accepting(self) -> int:
        return 1

    async def lineages(self) -> Collection[str]:
        return [await self._worker.lineage()]

    async def statuses(self) -> list[WorkerStatus]:
        return [wire.worker_status_from(await self._worker.client.status())]

    async def reported_statuses(self) -> list[WorkerStatus]:
        status = await self._reported_status()
        return [status] if status else []

    async def measures(self) -> dict[str, WorkerMeasures]:
        status = await self._worker.client.status()
        measures = wire.worker_measures_from(status)
        return {status.name: measures} if measures else {}

    async def dial(self, sandbox_id: str) -> socket.socket:
        return await self.spare_sockets(sandbox_id).take()

    def spare_sockets(self, sandbox_id: str) -> SpareSockets:
        spares = self._spares.get(sandbox_id)
        if spares is None:
            spares = self._spares[sandbox_id] = SpareSockets(partial(self._fetch_sockets, sandbox_id))
        return spares

    def schedule(self, number: int | None, task: WorkerTask, within_seconds: float = 0) -> None:
        self._set_timer(task, within_seconds)

    def _set_own_timer(self, task: WorkerTask, within_seconds: float) -> None:
        self._worker.timers[task].set_in(within_seconds)

    async def _own_reported_status(self) -> WorkerStatus | None:
        return self._worker.reported_status

    async def _fetch_sockets(self, sandbox_id: str, is_batch: bool) -> list[socket.socket]:
        return await (self._handoff.batch if is_batch else self._handoff.sockets)(sandbox_id)
