"""Follows one worker and its gateway, and does their chores."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial

from hullbox.domain.errors import HullboxError
from hullbox.engine.workers.directory import WorkerHandle, WorkerTask
from hullbox.tasks.controllers import Controllers

WorkerTasks = Mapping[WorkerTask, Callable[[WorkerHandle], Awaitable[object]]]
_AFTER_NEWS = {"worker": (WorkerTask.RECONCILE, WorkerTask.SPARES, WorkerTask.CACHE), "gateway": (WorkerTask.AUDIT,)}
_AFTER_RETURN = {"worker": (WorkerTask.PREPARE,), "gateway": (WorkerTask.GRANTS,)}


class WorkerMonitor:
    def __init__(self, node: WorkerHandle, chores: WorkerTasks, controllers: Controllers) -> None:
        self._node = node
        self._chores = chores
        self._controllers = controllers
        self._is_up: dict[str, asyncio.Event] = {}

    @property
    def missing(self) -> str | None:
        """A process that is down."""
        return next((name for name, is_up in self._is_up.items() if not is_up.is_set()), None)

    async def start(self) -> None:
        """Returns when both have been heard from, and each chore has been tried."""
        node = self._node
        for name, watch in (("worker", node.worker.watch), ("gateway", node.gateway.watch)):
            self._is_up[name] = asyncio.Event()
            self._controllers.run_until_done("follow", partial(self._follow, name, watch))
            await self._is_up[name].wait()
        for chore, step in self._chores.items():
            what = f"{chore} on worker {node.number}" if node.number else chore
            await self._controllers.run_and_watch(node.due[chore], what, partial(step, node))

    async def _follow(self, name: str, watch: Callable[[], AsyncIterator[None]]) -> None:
        is_up = self._is_up[name]
        while True:
            with suppress(HullboxError):
                async for _ in watch():
                    if name == "worker" and not is_up.is_set():
                        self._node.forget()
                    for chore in (*_AFTER_NEWS[name], *(() if is_up.is_set() else _AFTER_RETURN[name])):
                        self._node.due[chore].set_in()
                    is_up.set()
            is_up.clear()
            await asyncio.sleep(0.1)
