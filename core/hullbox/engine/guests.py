"""The engine's connections into running sandboxes."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

from hullbox.agent.client import Agent
from hullbox.agent.connection import Dialer
from hullbox.domain.errors import SandboxNotFoundError, UnavailableError
from hullbox.rpc.client import WorkerClient


class Guests:
    def __init__(self, worker: WorkerClient, wake_for_use: Callable[[str], Awaitable[object]]) -> None:
        self._worker = worker
        self._wake_for_use = wake_for_use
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

    def disconnect(self, sandbox_id: str, failure: Callable[[], Exception] | None = None) -> None:
        """End every request that is using the sandbox."""
        for wake in (False, True):
            if dialer := self._dialers.get((sandbox_id, wake)):
                dialer.fail(failure or partial(SandboxNotFoundError, sandbox_id))

    def disconnect_all(self) -> None:
        for dialer in list(self._dialers.values()):
            dialer.fail(partial(UnavailableError, "The server is stopping. The sandbox and its commands run on."))

    async def _socket(self, sandbox_id: str, wake: bool) -> socket.socket:
        if ready := self._held.get(sandbox_id):
            await asyncio.wait([ready])
        if wake:
            with suppress(SandboxNotFoundError):
                return await self._worker.tcp_socket(sandbox_id)
            await self._wake_for_use(sandbox_id)
        return await self._worker.tcp_socket(sandbox_id)
