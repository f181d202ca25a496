"""Opens the engine's connections into running sandboxes, and closes them when a sandbox stops."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from weakref import WeakValueDictionary

from hullbox.agent_client.client import Agent
from hullbox.agent_client.connection import Dialer, RemoteSocket
from hullbox.agent_client.kept_connections import KeptConnections
from hullbox.domain.errors import SandboxNotFoundError, SandboxStoppedError, UnavailableError
from hullbox.domain.sandboxes.lifecycle import State
from hullbox.engine.coordinator import Coordinator, Topic
from hullbox.engine.workers.directory import WorkerDirectory
from hullbox.store.sandboxes import SandboxStore
from hullbox.tasks.timer import WakeupTimer

_MAX_REASON_CHARACTERS = 1000
_RECHECK_SECONDS = 1


class GuestConnections:
    """Gives out clients for sandboxes' agents, and can end every request that is using one sandbox."""

    def __init__(
        self,
        workers: WorkerDirectory,
        coordinator: Coordinator,
        store: SandboxStore,
        wake: Callable[[str], Awaitable[object]],
    ) -> None:
        self._store = store
        self._workers = workers
        self._coordinator = coordinator
        self._wake = wake
        # A dialer lasts only as long as a request uses it, so an idle sandbox costs nothing here.
        self._dialers: WeakValueDictionary[tuple[str, bool], Dialer] = WeakValueDictionary()
        self._kept: WeakValueDictionary[str, KeptConnections] = WeakValueDictionary()
        self._not_ready: dict[str, asyncio.Event] = {}
        self.without_reuse = coordinator.siblings.hold_in_all("stop reusing connections", self._without_reuse)
        self.delaying = coordinator.siblings.hold_in_all("delay connections", self._delaying)
        coordinator.listen(Topic.DISCONNECT, self._on_disconnect)
        self._unchecked_ids: set[str] = set()
        self.recheck_timer = WakeupTimer()
        """This fires when `recheck` has work to do."""
        coordinator.listen(Topic.MISSED, self._on_missed)
        self.before_stop: Callable[[str], Awaitable[object]] = partial(asyncio.sleep, 0)
        """This is awaited, with its id, before a sandbox is paused, rolled back or deleted. It ends within seconds."""

    def agent(self, sandbox_id: str, *, wake: bool = False) -> Agent:
        """Return a client for the sandbox's agent.

        With `wake`, the sandbox is woken if it is suspended between the caller's look at it and a connection.
        """
        return Agent(self.dialer(sandbox_id, wake=wake))

    def dialer(self, sandbox_id: str, *, wake: bool = False) -> Dialer:
        """Return the dialer of the client that `agent` returns."""
        dialer = self._dialers.get((sandbox_id, wake))
        if dialer is None:
            dialer = self._dialers[sandbox_id, wake] = Dialer(partial(self._socket, sandbox_id, wake))
        return dialer

    def kept_connections(self, sandbox_id: str) -> KeptConnections | None:
        """Return the idle connections to the sandbox's ports.

        A cluster keeps none. Another replica could save the VM with one open, and its server would wait on it for ever.
        """
        if self._coordinator.is_cluster:
            return None
        kept = self._kept.get(sandbox_id)
        if kept is None:
            kept = self._kept[sandbox_id] = KeptConnections()
        return kept

    async def disconnect(self, sandbox_id: str, reason: str = "") -> None:
        """End every request that is using the sandbox, in every replica.

        With a reason, the requests are told that the sandbox is unavailable, and otherwise that it is gone.
        """
        self._coordinator.notify(Topic.DISCONNECT, f"{sandbox_id} {reason[:_MAX_REASON_CHARACTERS]}")
        await self._coordinator.flush()

    async def disconnect_paused(self, sandbox_id: str) -> None:
        """End every request that is using the sandbox, in every replica, because its owner has paused it."""
        # Only the missing space marks a pause. A replica of an earlier release then reports the sandbox as gone.
        self._coordinator.notify(Topic.DISCONNECT, sandbox_id)
        await self._coordinator.flush()

    async def recheck(self) -> None:
        """End the requests to the sandboxes that have stopped while notifications may have been lost."""
        for sandbox_id in list(self._unchecked_ids):
            sandbox = await self._store.get(sandbox_id)
            if sandbox is None or not sandbox.is_visible:
                self._fail(sandbox_id, partial(SandboxNotFoundError, sandbox_id))
            elif sandbox.intent:
                self.recheck_timer.set_in(_RECHECK_SECONDS)
                continue
            elif sandbox.owner_pause:
                self._fail(sandbox_id, partial(SandboxStoppedError, sandbox_id))
            elif sandbox.state != State.RUNNING:
                self._fail(sandbox_id, partial(UnavailableError, "The sandbox has stopped. Its next use wakes it."))
            self._unchecked_ids.discard(sandbox_id)

    def disconnect_all(self) -> None:
        """End this replica's requests to all sandboxes, because it is stopping."""
        for kept in list(self._kept.values()):
            kept.close_all()
        for dialer in list(self._dialers.values()):
            dialer.fail(partial(UnavailableError, "The server is stopping. The sandbox and its commands run on."))

    @asynccontextmanager
    async def _without_reuse(self, sandbox_id: str) -> AsyncIterator[None]:
        """Hold nothing ready for the sandbox's requests during the block, which may stop, save or replace its VM."""
        with ExitStack() as undo:
            if spares := self._workers.spare_sockets(sandbox_id):
                undo.enter_context(spares.disabled())
            if kept := self.kept_connections(sandbox_id):
                undo.enter_context(kept.disabled())
            yield

    @asynccontextmanager
    async def _delaying(self, sandbox_id: str) -> AsyncIterator[None]:
        """Make new connections to the sandbox wait until the block has ended."""
        ready = self._not_ready[sandbox_id] = asyncio.Event()
        try:
            yield
        finally:
            del self._not_ready[sandbox_id]
            ready.set()

    def _on_disconnect(self, notification: str) -> None:
        sandbox_id, space, reason = notification.partition(" ")
        if reason:
            self._fail(sandbox_id, partial(UnavailableError, reason))
        else:
            self._fail(sandbox_id, partial(SandboxNotFoundError if space else SandboxStoppedError, sandbox_id))

    def _on_missed(self, _: str) -> None:
        self._unchecked_ids.update(sandbox_id for sandbox_id, _ in self._dialers)
        self.recheck_timer.set_in()

    def _fail(self, sandbox_id: str, make_error: Callable[[], Exception]) -> None:
        if spares := self._workers.spare_sockets(sandbox_id):
            spares.discard()
        if kept := self._kept.get(sandbox_id):
            kept.close_all()
        for wake in (False, True):
            if dialer := self._dialers.get((sandbox_id, wake)):
                dialer.fail(make_error)

    async def _socket(self, sandbox_id: str, wake: bool) -> socket.socket | RemoteSocket:
        if ready := self._not_ready.get(sandbox_id):
            await ready.wait()
        if wake:
            with suppress(SandboxNotFoundError):
                return await self._workers.dial(sandbox_id)
            await self._wake(sandbox_id)
        return await self._workers.dial(sandbox_id)
