"""Lets many callers share one attempt at slow work."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from typing import Any, Generic, TypeVar

from hullbox.tasks.background import BackgroundTasks

T = TypeVar("T")


class SharedAttempts(Generic[T]):
    """Runs at most one attempt for each key, and can give its outcome to later callers too.

    `seconds_to_keep` is given a finished attempt, and says for how long new callers get that outcome.
    """

    def __init__(self, tasks: BackgroundTasks, seconds_to_keep: Callable[[asyncio.Task[T]], float]) -> None:
        self._tasks = tasks
        self._seconds_to_keep = seconds_to_keep
        self._attempts: dict[Hashable, asyncio.Task[T]] = {}

    def join(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
        """Return the key's current attempt, and start one if there is none."""
        if key not in self._attempts:
            attempt = self._tasks.start_awaited(work())
            attempt.add_done_callback(partial(self._on_done, key))
            self._attempts[key] = attempt
        return self._attempts[key]

    def forget(self, key: Hashable) -> None:
        """Let the next caller start a new attempt."""
        self._attempts.pop(key, None)

    def cancel_all(self) -> None:
        for attempt in self._attempts.values():
            attempt.cancel()

    def _on_done(self, key: Hashable, attempt: asyncio.Task[T]) -> None:
        seconds = self._seconds_to_keep(attempt)
        if seconds:
            asyncio.get_running_loop().call_later(seconds, self._expire, key, attempt)
        else:
            self._expire(key, attempt)

    def _expire(self, key: Hashable, attempt: asyncio.Task[T]) -> None:
        if self._attempts.get(key) is attempt:
            del self._attempts[key]
