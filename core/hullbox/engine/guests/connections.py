"""Opens the engine's connections into running sandboxes, and closes them when a sandbox stops."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

from hullbox.agent_client.client import Agent
from hullbox.agent_client.connection import Dialer, RemoteSocket
from hullbox.domain.errors import SandboxNotFoundError, UnavailableError
from hullbox.engine.coordinator import Coordinator, Topic
from hullbox.engine.workers.directory import WorkerDirectory

_MAX_REASON_CHARACTERS = 1000


class GuestConnections:
    """Gives out clients for sandboxes' agents, and can end every request that is using one sandbox."""

    def __init__(
        self, workers: WorkerDirectory, coordinator: Coordinator, wake: Callable[[str], Awaitable[object]]
    ) -> None:
        self._workers = workers
        self._coordinator = coordinator
        self._wake = wake
        # A dialer lasts only as long as a request uses it, so an idle sandbox costs nothing here.
        self._dialers: WeakValueDictionary[tuple[str, bool], Dialer] = WeakValueDictionary()
        self._not_ready: dict[str, asyncio.Task[None]] = {}
        coordinator.listen(Topic.DISCONNECT, self._on_disconnect)

    def agent(self, sandbox_id: str, *, wake: bool = False) -> Agent:
        """Return a client for the sandbox's agent.

        With `wake`, the sandbox is woken if it is suspended between the caller's look at it and a connection.
        """
        new_dialer = Dialer(partial(self._socket, sandbox_id, wake))
        return Agent(self._dialers.setdefault((sandbox_id, wake), new_dialer))

    def delay_until(self, sandbox_id: str, ready: asyncio.Task[None]) -> None:
        """Make this replica's connections to the sandbox wait until the task has ended."""
        self._not_ready[sandbox_id] = ready
        ready.add_done_callback(lambda _: self._not_ready.pop(sandbox_id))

    async def disconnect(self, sandbox_id: str, reason: str = "") -> None:
        """End every request that is using the sandbox, in every replica.

        With a reason, the requests are told that the sandbox is unavailable, and otherwise that it is gone.
        """
        self._coordinator.notify(Topic.DISCONNECT, f"{sandbox_id} {reason[:_MAX_REASON_CHARACTERS]}")
        await self._coordinator.flush()

    def disconnect_all(self) -> None:
        """End this replica's requests to all sandboxes, because it is stopping."""
        for dialer in list(self._dialers.values()):
            dialer.fail(partial(UnavailableError, "The server is stopping. The sandbox and its commands run on."))

    def _on_disconnect(self, notification: str) -> None:
        sandbox_id, _, reason = notification.partition(" ")
        make_error = partial(UnavailableError, reason) if reason else partial(SandboxNotFoundError, sandbox_id)
        for wake in (False, True):
            if dialer := self._dialers.get((sandbox_id, wake)):
                dialer.fail(make_error)

    async def _socket(self, sandbox_id: str, wake: bool) -> socket.socket | RemoteSocket:
        if ready := self._not_ready.get(sandbox_id):
            await asyncio.wait([ready])
        if wake:
            with suppress(SandboxNotFoundError):
                return await self._workers.dial(sandbox_id)
            await self._wake(sandbox_id)
        return await self._workers.dial(sandbox_id)
