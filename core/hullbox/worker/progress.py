"""Shows the progress of a template's preparation in the worker's log."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from hullbox.images.cache import Report

log = logging.getLogger(__name__)
_LOG_INTERVAL_SECONDS = 15
_MAX_DETAIL_CHARACTERS = 100


class ProgressLog:
    """Logs each step when it begins, at intervals while it runs, and when it is done. Any thread may use it."""

    def __init__(self) -> None:
        self._title = ""
        self._started_at = 0.0

    def describe_current_step(self) -> str:
        """Return a sentence for a client that is waiting, or an empty string between steps."""
        if not self._title:
            return ""
        return f"Now: {self._title} ({time.monotonic() - self._started_at:.0f} s so far)."

    @contextmanager
    def step(self, title: str) -> Iterator[Report]:
        """Log the block as one step, and yield a function that sets the detail for the next periodic line."""
        started_at = time.monotonic()
        ended = threading.Event()
        detail = ""

        def report(line: str) -> None:
            nonlocal detail
            detail = line[:_MAX_DETAIL_CHARACTERS]

        def log_until_ended() -> None:
            while not ended.wait(_LOG_INTERVAL_SECONDS):
                log.info("%s", f"{title}: {time.monotonic() - started_at:.0f} s so far. {detail}".strip())

        log.info("%s", title)
        self._title = title
        self._started_at = started_at
        threading.Thread(target=log_until_ended, daemon=True).start()
        try:
            yield report
        finally:
            ended.set()
            self._title = ""
        log.info("%s: done in %.0f s", title, time.monotonic() - started_at)
