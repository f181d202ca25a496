"""Keeps running sandboxes within reach while PostgreSQL is not."""

from collections import OrderedDict
from collections.abc import Callable

from hullbox.domain.errors import SandboxNotFoundError, UnavailableError
from hullbox.domain.sandbox import SANDBOX_ID, Sandbox
from hullbox.store.sandboxes import SandboxStore

_REMEMBERED = 10_000


class SandboxCache:
    """An old record is safe for using a sandbox: its tokens never change, and only a worker that runs it lets us in."""

    def __init__(self, store: SandboxStore, *, remembers: bool, is_away: Callable[[], bool] = bool) -> None:
        self._is_away = is_away
        self._store = store
        self._limit = _REMEMBERED if remembers else 0
        self._running: OrderedDict[str, Sandbox] = OrderedDict()

    async def get(self, sandbox_id: str) -> Sandbox:
        # A database that drops packets would make each request wait for its timeout.
        if sandbox_id in self._running and self._is_away():
            return self._running[sandbox_id]
        try:
            sandbox = await self._store.get(sandbox_id) if SANDBOX_ID.fullmatch(sandbox_id) else None
        except UnavailableError:
            if sandbox_id in self._running:
                return self._running[sandbox_id]
            raise
        self._running.pop(sandbox_id, None)
        if sandbox is None:
            raise SandboxNotFoundError(sandbox_id)
        if sandbox.is_running:
            self._running[sandbox_id] = sandbox
            if len(self._running) > self._limit:
                self._running.popitem(last=False)
        return sandbox
