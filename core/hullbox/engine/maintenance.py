"""Keeps VMs from starting while a single machine is drained."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from hullbox.domain.errors import UnavailableError
from hullbox.host import shared_locks


class MaintenanceMode:
    """Tells creates, wakes and pools that the server is being drained.

    Each drain holds a shared lock on `directory`. Every process on the machine therefore sees the drain, and it ends if
    its process dies. A cluster drains each worker instead, and passes None.
    """

    def __init__(self, directory: Path | None) -> None:
        self._directory = directory
        self._locks: set[ExitStack] = set()

    @property
    def is_on(self) -> bool:
        return self._directory is not None and shared_locks.is_held(self._directory)

    def enter(self) -> Callable[[float], None]:
        """Begin a drain, and return a function that ends it after some seconds. Drains may overlap."""
        lock = ExitStack()
        if self._directory is not None:
            lock.enter_context(shared_locks.held(self._directory))
        self._locks.add(lock)

        def leave_after(seconds: float) -> None:
            asyncio.get_running_loop().call_later(seconds, self._leave, lock)

        return leave_after

    def require_off(self) -> None:
        if self.is_on:
            raise UnavailableError("The server is being drained for maintenance. Try again shortly.")

    def close(self) -> None:
        """End this process's drains."""
        for lock in list(self._locks):
            self._leave(lock)

    def _leave(self, lock: ExitStack) -> None:
        self._locks.discard(lock)
        lock.close()
