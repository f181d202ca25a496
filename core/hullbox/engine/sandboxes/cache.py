"""Saves requests to a sandbox a read of SQLite, and keeps running sandboxes usable while PostgreSQL is unreachable."""

from collections import OrderedDict
from collections.abc import Callable

from hullbox.domain.errors import SandboxNotFoundError, UnavailableError
from hullbox.domain.sandboxes.sandbox import SANDBOX_ID, Sandbox
from hullbox.store.sandboxes import SandboxStore

_MAX_CACHED = 10_000
_MAX_CURRENT = 256


class SandboxCache:
    """Reads a sandbox's record from the database, and falls back on the last one that it read.

    An old record is safe for using a sandbox: its tokens never change, and only a worker that runs it accepts a
    connection to it.
    """

    def __init__(
        self, store: SandboxStore, *, is_enabled: bool, is_database_down: Callable[[], bool] = lambda: False
    ) -> None:
        self._store = store
        self._is_database_down = is_database_down
        self._limit = _MAX_CACHED if is_enabled else 0
        self._running: OrderedDict[str, Sandbox] = OrderedDict()
        self._version: int | None = None
        self._current: dict[str, Sandbox] = {}
        """These records were read at that version of the database, and are exact for as long as it lasts."""

    async def get(self, sandbox_id: str) -> Sandbox:
        # A database that drops packets would make each request wait for its timeout.
        if sandbox_id in self._running and self._is_database_down():
            return self._running[sandbox_id]
        try:
            sandbox = await self._read(sandbox_id) if SANDBOX_ID.fullmatch(sandbox_id) else None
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

    async def _read(self, sandbox_id: str) -> Sandbox | None:
        version = self._store.data_version()
        if version is None:
            return await self._store.get(sandbox_id)
        if version != self._version:
            self._version = version
            self._current = {}
        # If a commit comes during the read, the record goes into a dictionary that no later call consults.
        current = self._current
        sandbox = current.get(sandbox_id) or await self._store.get(sandbox_id)
        if sandbox and len(current) < _MAX_CURRENT:
            current[sandbox_id] = sandbox
        return sandbox
