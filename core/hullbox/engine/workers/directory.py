"""The machines that run VMs, as the engine reaches them."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection
from enum import StrEnum
from typing import TypeVar

from hullbox.agent_client.connection import RemoteSocket
from hullbox.domain.cluster import PlacementRequest
from hullbox.domain.machine import BuiltInDisk, Machine
from hullbox.domain.storage import WorkerStatus
from hullbox.rpc import wire
from hullbox.rpc.gateway import GatewayClient
from hullbox.rpc.handoff import HandoffClient
from hullbox.rpc.worker import WorkerClient
from hullbox.tasks.timer import WakeupTimer

T = TypeVar("T")


class WorkerTask(StrEnum):
    """What has to be done for each worker, by one replica."""

    RECONCILE = "reconcile"
    GRANTS = "send the grants"
    AUDIT = "collect the audit records"
    IDLENESS = "look for idle sandboxes"
    SPARES = "check the spare VMs"
    CACHE = "check the cache"
    PREPARE = "start a first VM"
    DRAIN = "drain"


class WorkerHandle:
    """A worker and its gateway. One machine's has no number."""

    def __init__(self, number: int | None, worker: WorkerClient, gateway: GatewayClient) -> None:
        self.number = number
        self.worker = worker
        self.gateway = gateway
        self.due = {chore: WakeupTimer() for chore in WorkerTask}
        self._prepared: dict[tuple[Machine, bool], BuiltInDisk] = {}
        self._lineage = ""

    async def answers(self) -> bool:
        """Ask before choosing it: an order with no answer ties its sandbox to the worker until that is back or lost."""
        return True

    async def prepare(self, machine: Machine, *, memory: bool) -> BuiltInDisk:
        """Have it ready to start a machine from its own disk."""
        if (machine, memory) not in self._prepared:
            self._prepared[machine, memory] = await self.worker.prepare(machine, memory)
        return self._prepared[machine, memory]

    async def lineage(self) -> str:
        self._lineage = self._lineage or (await self.worker.describe()).lineage
        return self._lineage

    def forget(self) -> None:
        """After its worker has started again."""
        self._lineage = ""
        self._prepared.clear()


class WorkerDirectory(ABC):
    @abstractmethod
    async def of(self, worker: int | None) -> WorkerHandle | None:
        """None for no worker, and for one that is lost. Nothing of that one's runs, or ever will again."""

    @abstractmethod
    async def any(self) -> WorkerHandle:
        """For what all workers know alike."""

    @abstractmethod
    async def around(self, sandbox_id: str | None) -> list[WorkerHandle]:
        """A few of them, with the sandbox's own."""

    @abstractmethod
    async def placing(self, need: PlacementRequest, attempt: Callable[[WorkerHandle], Awaitable[T]]) -> T:
        """If the attempt finds no room it must leave nothing behind, and is made on another."""

    @abstractmethod
    async def note_freed(self, node: WorkerHandle) -> None:
        """After a sandbox has left it."""

    @abstractmethod
    async def count_open(self) -> int:
        """Those that take new VMs, up to some number."""

    @abstractmethod
    async def lineages(self) -> Collection[str]: ...

    @abstractmethod
    async def statuses(self) -> list[WorkerStatus]: ...

    @abstractmethod
    async def dial(self, sandbox_id: str) -> socket.socket | RemoteSocket: ...

    @abstractmethod
    def ring(self, worker: int | None, chore: WorkerTask, seconds: float = 0) -> None:
        """Have the chore done within that time."""


class LocalWorkerDirectory(WorkerDirectory):
    def __init__(self, node: WorkerHandle, handoff: HandoffClient) -> None:
        self._node = node
        self._handoff = handoff

    async def of(self, worker: int | None) -> WorkerHandle:
        return self._node

    async def any(self) -> WorkerHandle:
        return self._node

    async def around(self, sandbox_id: str | None) -> list[WorkerHandle]:
        return [self._node]

    async def placing(self, need: PlacementRequest, attempt: Callable[[WorkerHandle], Awaitable[T]]) -> T:
        return await attempt(self._node)

    async def note_freed(self, node: WorkerHandle) -> None:
        """Its worker alone keeps count."""

    async def count_open(self) -> int:
        return 1

    async def lineages(self) -> Collection[str]:
        return [await self._node.lineage()]

    async def statuses(self) -> list[WorkerStatus]:
        return [wire.status_from(await self._node.worker.status())]

    async def dial(self, sandbox_id: str) -> socket.socket:
        return (await self._handoff.sockets(sandbox_id))[0]

    def ring(self, worker: int | None, chore: WorkerTask, seconds: float = 0) -> None:
        self._node.due[chore].set_in(seconds)
