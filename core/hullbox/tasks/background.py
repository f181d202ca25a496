"""Runs tasks that end by themselves, and that must finish even if whoever asked for them goes away."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import partial
from socket import socket
from typing import IO, Any, TypeVar

from hullbox.domain.errors import HullboxError

log = logging.getLogger(__name__)
T = TypeVar("T")


class BackgroundTasks:
    """Holds tasks until they end, and logs every failure that no caller will see."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start work whose result nobody waits for. Any failure is logged."""
        return self._add(work, is_awaited=False)

    def start_awaited(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start work whose expected errors the caller will report. Only a bug is logged."""
        return self._add(work, is_awaited=True)

    async def finish(self, work: Coroutine[Any, Any, T], *, undo: Callable[[T], Awaitable[None]] | None = None) -> T:
        """Run the work and return its result. If the wait is cancelled, the work goes on and `undo` gets that."""
        task = self.start_awaited(work)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            if undo:
                self.start(_undo_when_done(task, undo))
            raise
        return task.result()

    async def wait_for_all(self, timeout_seconds: float) -> None:
        if self._running:
            await asyncio.wait(self._running, timeout=timeout_seconds)

    async def cancel_all(self) -> None:
        """Cancel every task, and return when all have ended."""
        tasks = list(self._running)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _add(self, work: Coroutine[Any, Any, T], *, is_awaited: bool) -> asyncio.Task[T]:
        task = asyncio.create_task(work, name=getattr(work, "__qualname__", None))
        self._running.add(task)
        task.add_done_callback(partial(self._on_done, is_awaited))
        return task

    def _on_done(self, is_awaited: bool, task: asyncio.Task[Any]) -> None:
        self._running.remove(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, HullboxError):
            if not is_awaited:
                log.warning("The task %s failed: %s", task.get_name(), error)
        elif error:
            log.error("The task %s failed", task.get_name(), exc_info=error)


async def _undo_when_done(task: asyncio.Task[T], undo: Callable[[T], Awaitable[None]]) -> None:
    await asyncio.wait([task])
    if not task.cancelled() and not task.exception():
        await undo(task.result())


async def for_each_concurrently(items: Iterable[T], work: Callable[[T], Awaitable[object]], at_once: int) -> None:
    """Do the work for every item, for at most `at_once` of them at a time."""
    remaining = iter(items)

    async def work_through_items() -> None:
        for item in remaining:
            await work(item)

    await asyncio.gather(*(work_through_items() for _ in range(at_once)))


async def readable(connection: socket | IO[bytes]) -> None:
    """Wait until the socket or pipe has something to read."""
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(connection.fileno(), ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(connection.fileno())
