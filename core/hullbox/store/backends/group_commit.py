"""Lets the writes that wait for SQLite's one writer share a transaction, and so one sync of the disk."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import OperationalError

T = TypeVar("T")

MAX_GROUP_SIZE = 32
"""This many writes share a transaction at most, which bounds how long the first waits for the others."""


@dataclass
class _Write:
    """Holds one caller's function, and what came of it until the commit lets the caller have that."""

    work: Callable[[Connection], Any]
    answer: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None


class GroupCommitter:
    """Runs writes in the order of their arrival. While one commit runs, those for the next gather."""

    def __init__(self, lock: asyncio.Lock, commit: Callable[[Callable[[Connection], None]], Awaitable[None]]) -> None:
        """`commit` runs a function in a transaction, and is called only while `lock` is held."""
        self._lock = lock
        self._commit = commit
        self._waiting: deque[_Write] = deque()
        self._task: asyncio.Task[None] | None = None

    async def write(self, work: Callable[[Connection], T]) -> T:
        """Return the function's result once it is committed. If it raises, only its own changes are undone.

        A write that is cancelled before its turn does not run.
        """
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Write(work, answer))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._commit_all())
        return await answer

    async def wait_until_idle(self) -> None:
        if self._task and not self._task.done():
            await asyncio.wait([self._task])

    async def _commit_all(self) -> None:
        while self._waiting:
            async with self._lock:
                oldest = [self._waiting.popleft() for _ in range(min(len(self._waiting), MAX_GROUP_SIZE))]
                if group := [write for write in oldest if not write.answer.cancelled()]:
                    await self._commit_group(group)

    async def _commit_group(self, group: Sequence[_Write]) -> None:
        failure = None
        try:
            await self._commit(lambda connection: _run_group(connection, group))
        except Exception as error:
            failure = error
        for write in group:
            if write.answer.cancelled():
                continue
            # Even a write's own error does not stand after a failure, since it may be due to changes that are undone.
            if outcome := failure or write.error:
                write.answer.set_exception(outcome)
            else:
                write.answer.set_result(write.result)


def _run_group(connection: Connection, group: Sequence[_Write]) -> None:
    if len(group) == 1:
        group[0].result = group[0].work(connection)
        return
    for write in group:
        connection.exec_driver_sql("SAVEPOINT one_write")
        try:
            write.result = write.work(connection)
        except OperationalError:
            raise  # After a full disk or an I/O error, SQLite may have rolled back the whole transaction.
        except Exception as error:
            write.error = error
            connection.exec_driver_sql("ROLLBACK TO one_write")
        connection.exec_driver_sql("RELEASE one_write")
