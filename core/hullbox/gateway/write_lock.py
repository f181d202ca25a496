"""Lets a machine's gateway processes take turns at writing their SQLite file.

SQLite's own lock is not enough for that. Its waiters sleep ever longer, so a busy process starves the others. And it
is released before a checkpoint, so with several writers no checkpoint catches up and the log grows without end.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

WAIT_SECONDS = 1.0
"""A turn usually takes under a millisecond. This allows for one that includes a checkpoint on a slow disk."""
_RETRY_SECONDS = 0.0001


class WriteLock:
    """Locks a directory. The kernel releases the lock of a process that dies."""

    def __init__(self, directory: Path) -> None:
        self._descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        self._is_stuck = False

    def close(self) -> None:
        os.close(self._descriptor)

    @contextmanager
    def held(self, wait_seconds: float | None = None) -> Iterator[None]:
        """Hold the lock in the block, or raise `TimeoutError`. The wait blocks the event loop.

        After one timeout, nobody waits until the lock has been free again. So a process that hangs with the lock
        delays each of the others only once.
        """
        deadline = time.monotonic() + (0 if self._is_stuck else wait_seconds or WAIT_SECONDS)
        while not self._try_lock():
            if time.monotonic() >= deadline:
                self._is_stuck = True
                raise TimeoutError("another gateway process keeps it locked")
            time.sleep(_RETRY_SECONDS)
        self._is_stuck = False
        try:
            yield
        finally:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def _try_lock(self) -> bool:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True
