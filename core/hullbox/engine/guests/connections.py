"""The engine's connections into running sandboxes."""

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

_MAX_WHY_CHARACTERS = 1000


class GuestConnections:
    def __init__(
        self, nodes: WorkerDirectory, peers: Coordinator, wake_for_use: Callable[[str], Awaitable[object]]
    ) -> None:
        self._nodes = nodes
        self._peers = peers
        self._wake_for_use = wake_for_use
        peers.listen(Topic.DISCONNECT, self._on_disconnect)
        # A dialer lasts as long as a request uses it, so an idle sandbox costs nothing here.
        self._dialers: WeakValueDictionary[tuple[str, bool], Dialer] = WeakValueDictionary()
        self._held: dict[str, asyncio.Task[None]] = {}

    def agent(self, sandbox_id: str, *, wake: bool = False) -> Agent:
        """With `wake`, a sandbox that is suspended between the caller's look at it and the dial is woken."""
        fresh = Dialer(partial(self._socket, sandbox_id, wake))
        return Agent(self._dialers.setdefault((sandbox_id, wake), fresh))

    def hold_until(self, sandbox_id: str, ready: asyncio.Task[None]) -> None:
        """No connection is made to the sandbox before that has ended."""
        self._held[sandbox_id] = ready
        ready.add_done_callback(lambda _: self._held.pop(sandbox_id))

    async def disconnect(self, sandbox_id: str, why: str = "") -> None:
        """End every request that is using the sandbox. With a reason it is only away, and otherwise gone."""
        self._peers.announce(Topic.DISCONNECT, f"{sandbox_id} {why[:_MAX_WHY_CHARACTERS]}")
        await self._peers.flush()

    def disconnect_all(self) -> None:
        for dialer in list(self._dialers.values()):
            dialer.fail(partial(UnavailableError, "The server is stopping. The sandbox and its commands run on."))

    def _on_disconnect(self, news: str) -> None:
        sandbox_id, _, why = news.partition(" ")
        for wake in (False, True):
            if dialer := self._dialers.get((sandbox_id, wake)):
                dialer.fail(partial(UnavailableError, why) if why else partial(SandboxNotFoundError, sandbox_id))

    async def _socket(self, sandbox_id: str, wake: bool) -> socket.socket | RemoteSocket:
        if ready := self._held.get(sandbox_id):
            await asyncio.wait([ready])
        if wake:
            with suppress(SandboxNotFoundError):
                return await self._nodes.dial(sandbox_id)
            await self._wake_for_use(sandbox_id)
        return await self._nodes.dial(sandbox_id)
