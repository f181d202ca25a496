"""Runs the agent's background work, so that no failure goes unreported and no loop stays dead.

Reports go to standard error, which is the VM's console.
"""

import contextlib
import sys
import threading
import time
from collections.abc import Callable

_RETRY_SECONDS = 1


def start(work: Callable[[], None]) -> threading.Thread:
    """Run the work once on a new thread. If it raises, Python prints the traceback."""
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def start_until_done(work: Callable[[], None]) -> None:
    """Call `run_until_done` on a new thread. This also keeps a loop alive that never returns."""
    threading.Thread(target=run_until_done, args=(work,), daemon=True).start()


def run_until_done(work: Callable[[], None]) -> None:
    """Run the work, and run it again after each failure. A failure of the same type as the last is not reported."""
    last_failure: type[Exception] | None = None
    while True:
        try:
            work()
            return
        except Exception as error:
            if type(error) is not last_failure:
                report(error)
            last_failure = type(error)
        time.sleep(_RETRY_SECONDS)


def report(error: Exception) -> None:
    """Print an unexpected error with its traceback. This does not fail, even if memory has run out."""
    with contextlib.suppress(Exception):
        sys.excepthook(type(error), error, error.__traceback__)
