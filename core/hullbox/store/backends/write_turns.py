"""Lets the front ends of one machine queue for SQLite's one writer.

SQLite's own wait sleeps for up to 100 ms between attempts, so under load a process can miss its turn again and again.
"""

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Executor
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path


class WriteTurns:
    """Holds a lock on a directory during each write. With None for the directory, it does nothing.

    Only one write of this process may use it at a time. Nothing is lost without it, since SQLite has its own lock.
    """

    def __init__(self, directory: Path | None) -> None:
        self._descriptor = None if directory is None else os.open(directory, os.O_RDONLY)

    @contextmanager
    def taken(self) -> Iterator[None]:
        """Block this thread until it is this process's turn."""
        self._flock(fcntl.LOCK_EX)
        try:
            yield
        finally:
            self._flock(fcntl.LOCK_UN)

    @asynccontextmanager
    async def taken_in(self, thread: Executor) -> AsyncIterator[None]:
        """Wait for the turn in the one thread that also calls `taken`, so that the next write finds it released."""
        if self._descriptor is None:
            yield
            return
        try:
            await asyncio.wrap_future(thread.submit(self._flock, fcntl.LOCK_EX))
            yield
        finally:
            thread.submit(self._flock, fcntl.LOCK_UN)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _flock(self, operation: int) -> None:
        if self._descriptor is not None:
            fcntl.flock(self._descriptor, operation)
