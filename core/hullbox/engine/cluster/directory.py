"""A cluster's workers."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from typing import TypeVar

import grpc

from hullbox.domain.cluster import PlacementRequest
from hullbox.domain.errors import HullboxError, NoCapacityError, QuotaError, SandboxNotFoundError, UnavailableError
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
ROUND_SECONDS = 60
"""A worker's chores are done this often, whatever has rung."""
_FEW, _ATTEMPTS = 16, 4
_ANSWER_SECONDS = 5
_LINEAGES_SECONDS = 10


class RemoteWorkerHandle(WorkerHandle):
    def __init__(self, number: int, address: str, papers: mutual_tls.TlsCredentials) -> None:
        self.address = address
        self.channel = papers.channel(address, mutual_tls.WORKER)
        stamped = mutual_tls.stamped(self.channel, number)
        super().__init__(number, WorkerClient(stamped), GatewayClient(stamped, is_local=False))
        self.relay = cluster_pb2_grpc.RelayStub(stamped)
        self.is_dropped = asyncio.Event()

    async def answers(self) -> bool:
        """It takes a call to tell, since a channel looks ready for a while after its peer has gone."""
        with suppress(HullboxError, TimeoutError, grpc.aio.UsageError):
            await asyncio.wait_for(self.worker.describe(), _ANSWER_SECONDS)
            return True
        return False


class ClusterWorkerDirectory(WorkerDirectory):
    def __init__(
        self,
        store: WorkerStore,
        papers: mutual_tls.TlsCredentials,
        peers: Coordinator,
        recent: SandboxCache,
        tasks: BackgroundTasks,
    ) -> None:
        self._store = store
        self._papers = papers
        self._peers = peers
        self._recent = recent
        self._tasks = tasks
        self._known: dict[int, RemoteWorkerHandle] = {}
        self._any: RemoteWorkerHandle | None = None
        self._lineages: tuple[float, Collection[str]] = (-math.inf, ())
        self.strays_due, self.check_due = WakeupTimer(), WakeupTimer()
        peers.listen(Topic.CHORE, self._on_chore)
        for topic in (Topic.WORKER, Topic.MISSED):
            peers.listen(topic, lambda _: self.check_due.set_in())

    async def of(self, worker: int | None) -> RemoteWorkerHandle | None:
        return self._at(worker, (await self._store.addresses([worker])).get(worker)) if worker else None

    async def any(self) -> WorkerHandle:
        if (last := self._any) and not last.is_dropped.is_set() and await last.answers():
            return last
        self._any = None
        for number, address in (await self._store.answering(_ATTEMPTS)).items():
            if (node := self._at(number, address)) and node is not last and await node.answers():
                self._any = node
                return node
        raise UnavailableError("No worker is ready. Try again shortly.")

    async def around(self, sandbox_id: str | None) -> list[WorkerHandle]:
        first = None
        with suppress(SandboxNotFoundError):
            first = (await self._recent.get(sandbox_id or "")).placement.worker
        return [node for one in (await self._store.answering(_FEW, first)).items() if (node := self._at(*one))]

    async def placing(self, need: PlacementRequest, attempt: Callable[[WorkerHandle], Awaitable[T]]) -> T:
        avoided: list[int] = []
        refusal: HullboxError | None = None
        while len(avoided) < _ATTEMPTS:
            try:
                number, address = await self._store.place(need, avoided)
            except NoCapacityError as error:
                raise refusal or error from None
            avoided.append(number)
            node = self._at(number, address)
            try:
                if node and await node.answers():
                    return await attempt(node)
                refusal = refusal or UnavailableError("No worker with room is answering. Try again shortly.")
            except HullboxError as error:
                await self._recount(number)
                if not isinstance(error, NoCapacityError) or isinstance(error, QuotaError):
                    raise
                refusal = error
        assert refusal
        raise refusal

    async def note_freed(self, node: WorkerHandle) -> None:
        await self._recount(node.number or 0)

    async def count_open(self) -> int:
        return await self._store.count_open(_FEW)

    async def lineages(self) -> Collection[str]:
        if time.monotonic() > self._lineages[0] + _LINEAGES_SECONDS:
            self._lineages = (time.monotonic(), await self._store.lineages())
        return self._lineages[1]

    async def statuses(self) -> list[WorkerStatus]:
        return await self._store.statuses()

    async def dial(self, sandbox_id: str) -> Tunnel:
        worker = (await self._recent.get(sandbox_id)).placement.worker
        if (node := self._known.get(worker or 0) or await self.of(worker)) is None:
            raise SandboxNotFoundError(sandbox_id)
        return await Tunnel(node.relay, sandbox_id).open()

    def ring(self, worker: int | None, chore: WorkerTask, seconds: float = 0) -> None:
        if worker is None:
            self.strays_due.set_in(seconds)
        elif seconds < ROUND_SECONDS:
            self._peers.announce(Topic.CHORE, f"{worker} {seconds} {chore}")

    async def check(self) -> None:
        """Let go of the workers that are lost or have moved. Calls to them then fail."""
        addresses = await self._store.addresses(numbers := list(self._known))
        self._lineages = (-math.inf, ())
        for number in numbers:
            self._at(number, addresses.get(number))

    async def close(self) -> None:
        await asyncio.gather(*(node.channel.close() for node in self._known.values()))

    def _at(self, number: int, address: str | None) -> RemoteWorkerHandle | None:
        if (old := self._known.get(number)) and old.address != address:
            del self._known[number]
            old.is_dropped.set()
            self._tasks.start(old.channel.close())
        if address and number not in self._known:
            self._known[number] = RemoteWorkerHandle(number, address, self._papers)
        return self._known.get(number)

    async def _recount(self, number: int) -> None:
        with suppress(UnavailableError):  # Its next renewal counts too.
            await self._store.recount(number)

    def _on_chore(self, news: str) -> None:
        worker, seconds, chore = news.split(" ", 2)
        if node := self._known.get(int(worker)):
            node.due[WorkerTask(chore)].set_in(float(seconds))
