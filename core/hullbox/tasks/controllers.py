"""Runs the loops that last as long as a process, and runs a step again after it has failed."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from hullbox.domain.errors import HullboxError
from hullbox.tasks.background import BackgroundTasks
from hullbox.tasks.timer import WakeupTimer

log = logging.getLogger(__name__)
RETRY_SECONDS = 1
Step = Callable[[], Awaitable[object]]


class Controllers:
    """Owns a set of controllers. A controller runs one step whenever its timer fires, and again if the step raises.

    `what` names the step for the log, and completes the sentence "Will ... again".
    """

    def __init__(self) -> None:
        self._tasks = BackgroundTasks()

    def watch(self, timer: WakeupTimer, what: str, step: Step) -> None:
        """Run the step whenever the timer fires."""
        self._tasks.start(_control(timer, what, step))

    async def run_and_watch(self, timer: WakeupTimer, what: str, step: Step) -> None:
        """Run the step now, and then whenever the timer fires. Return after that first attempt."""
        await _attempt(timer, what, step, last_failure="")
        self.watch(timer, what, step)

    def run_until_done(self, what: str, step: Step) -> None:
        """Start the step now, and again after each failure. This also keeps a step alive that never returns."""
        timer = WakeupTimer()
        timer.set_in()
        self.watch(timer, what, step)

    def repeat(self, seconds: float, what: str, step: Step) -> None:
        """Run the step now, and then that long after each success."""
        timer = WakeupTimer()

        async def run_and_set_timer() -> None:
            await step()
            timer.set_in(seconds)

        timer.set_in()
        self.watch(timer, what, run_and_set_timer)

    async def stop(self) -> None:
        await self._tasks.cancel_all()


async def _control(timer: WakeupTimer, what: str, step: Step) -> None:
    failure = ""
    while True:
        await timer.wait()
        failure = await _attempt(timer, what, step, failure)
        if failure:
            await asyncio.sleep(RETRY_SECONDS)


async def _attempt(timer: WakeupTimer, what: str, step: Step, last_failure: str) -> str:
    """Run the step once, and return its failure or an empty string. A repeated failure is logged only once."""
    try:
        await step()
    except Exception as error:
        if repr(error) != last_failure:
            log.warning("Will %s again: %s", what, error, exc_info=not isinstance(error, HullboxError))
        timer.set_in()
        return repr(error)
    return ""
