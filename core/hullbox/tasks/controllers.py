"""Runs steps when their alarms ring, and again after a failure."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from hullbox.domain.errors import HullboxError
from hullbox.tasks.timer import WakeupTimer

log = logging.getLogger(__name__)
_RETRY_SECONDS = 1
Step = Callable[[], Awaitable[object]]


class Controllers:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        self._running.add(asyncio.create_task(work))

    def watch(self, alarm: WakeupTimer, what: str, step: Step) -> None:
        self.start(_control(alarm, what, step))

    async def add(self, alarm: WakeupTimer, what: str, step: Step) -> None:
        """Returns after a first attempt."""
        await _attempt(alarm, what, step, "")
        self.watch(alarm, what, step)

    def repeat(self, seconds: float, what: str, step: Step) -> None:
        async def timed() -> None:
            await step()
            alarm.set_in(seconds)

        (alarm := WakeupTimer()).set_in()
        self.watch(alarm, what, timed)

    async def stop(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)


async def _control(alarm: WakeupTimer, what: str, step: Step) -> None:
    failure = ""
    while True:
        await alarm.wait()
        if failure := await _attempt(alarm, what, step, failure):
            await asyncio.sleep(_RETRY_SECONDS)


async def _attempt(alarm: WakeupTimer, what: str, step: Step, last_failure: str) -> str:
    """Returns its failure, which is logged unless it is the last one over again."""
    try:
        await step()
    except Exception as error:
        if repr(error) != last_failure:
            log.warning("Will %s again: %s", what, error, exc_info=not isinstance(error, HullboxError))
        alarm.set_in()
        return repr(error)
    return ""
