"""Watches one worker and its gateway, and runs their tasks."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial

from hullbox.domain.errors import HullboxError
from hullbox.engine.workers.directory import WorkerHandle, WorkerTask
from hullbox.tasks.controllers import Controllers

WorkerTasks = Mapping[WorkerTask, Callable[[WorkerHandle], Awaitable[object]]]
"""This gives the function that does each task for a worker."""

_TASKS_AFTER_NOTIFICATION = {
    "worker": (
        WorkerTask.RECONCILE,
        WorkerTask.CHECK_WARM_VMS,
        WorkerTask.CHECK_SNAPSHOT_CACHE,
        WorkerTask.RELIEVE_MEMORY,
    ),
    "gateway": (WorkerTask.COLLECT_AUDIT, WorkerTask.COLLECT_TRAFFIC),
}
_TASK_AFTER_RESTART = {"worker": WorkerTask.PREPARE, "gateway": WorkerTask.SEND_GRANTS}
_RECONNECT_SECONDS = 0.1


class WorkerMonitor:
    """Knows whether a worker and its gateway are up, and runs a task whenever its timer fires."""

    def __init__(self, worker: WorkerHandle, tasks: WorkerTasks, controllers: Controllers) -> None:
        self._worker = worker
        self._tasks = tasks
        self._controllers = controllers
        self._is_up: dict[str, asyncio.Event] = {}
        self.on_change: Callable[[], None] = lambda: None
        """This is called when the worker or the gateway has gone down or has come up."""

    @property
    def unavailable_process(self) -> str | None:
        for process, is_up in self._is_up.items():
            if not is_up.is_set():
                return process
        return None

    async def start(self) -> None:
        """Return when both processes have answered, and each task has been tried once."""
        worker = self._worker
        suffix = f" on worker {worker.number}" if worker.number else ""
        for process, watch in (("worker", worker.client.watch), ("gateway", worker.gateway.watch)):
            self._is_up[process] = asyncio.Event()
            self._controllers.run_until_done(f"watch the {process}{suffix}", partial(self._watch, process, watch))
            await self._is_up[process].wait()
        for task, do_task in self._tasks.items():
            await self._controllers.run_and_watch(worker.timers[task], task + suffix, partial(do_task, worker))

    async def _watch(self, process: str, watch: Callable[[], AsyncIterator[None]]) -> None:
        while True:
            try:
                with suppress(HullboxError):  # The process is down, and its supervisor says why.
                    async for _ in watch():
                        self._on_notification(process)
            finally:
                if self._is_up[process].is_set():
                    self._is_up[process].clear()
                    self.on_change()
            await asyncio.sleep(_RECONNECT_SECONDS)

    def _on_notification(self, process: str) -> None:
        for task in _TASKS_AFTER_NOTIFICATION[process]:
            self._worker.timers[task].set_in()
        if not self._is_up[process].is_set():
            if process == "worker":
                self._worker.clear_caches()
            self._worker.timers[_TASK_AFTER_RESTART[process]].set_in()
            self._is_up[process].set()
            self.on_change()
