"""Runs one step of set-up in a thread, so that it overlaps with another."""

import contextvars
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager

from hullbox.host.programs import ProgramGroup

_SIGNAL_CHECK_SECONDS = 0.1


@contextmanager
def in_background(work: Callable[[], None]) -> Iterator[None]:
    """Run `work` in a new thread during the block. At the block's end, wait for it and raise its error.

    If the block fails or the wait is interrupted, this kills the work's programs, and waits until it has cleaned up.
    So the work must wait for nothing but `programs.run`, whose deadlines also bound the waits here.
    """
    group = ProgramGroup()
    outcome: Future[None] = Future()

    def run() -> None:
        group.enter()
        try:
            work()
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    # A daemon lets a second Ctrl+C end the process. The next set-up then removes the unfinished files.
    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    try:
        yield
        _wait_for(outcome)
        outcome.result()
    finally:
        group.kill()
        _wait_for(outcome)


def _wait_for(outcome: Future[None]) -> None:
    """Wait for the outcome, and wake often enough to handle Ctrl+C.

    The kernel may deliver a signal to any thread. Python handles it only in the main thread, which may be asleep.
    """
    while not outcome.done():
        wait([outcome], _SIGNAL_CHECK_SECONDS)
