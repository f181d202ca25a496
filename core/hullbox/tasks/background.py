"""What asyncio lacks: work that finishes even if whoever asked for it goes away, and waiting on a socket."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from socket import socket
from typing import IO, Any, TypeVar

from hullbox.domain.errors import HullboxError

log = logging.getLogger(__name__)
T = TypeVar("T")


class BackgroundTasks:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    async def finish(self, work: Coroutine[Any, Any, T]) -> T:
        """Wait for the work. Cancelling the wait does not cancel the work."""
        task = self.start(work)
        await asyncio.wait([task])
        return task.result()

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.remove(task)
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, HullboxError):
            log.error("A task failed", exc_info=error)

    async def wait_for_all(self, timeout_seconds: float) -> None:
        if self._running:
            await asyncio.wait(self._running, timeout=timeout_seconds)


async def for_each_concurrently(items: Iterable[T], work: Callable[[T], Awaitable[object]], at_once: int) -> None:
    """Do the work for each item, for that many at a time."""

    async def take_turns() -> None:
        for item in queue:
            await work(item)

    queue = iter(items)
    await asyncio.gather(*(take_turns() for _ in range(at_once)))


async def readable(connection: socket | IO[bytes]) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(connection.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(connection.fileno())
