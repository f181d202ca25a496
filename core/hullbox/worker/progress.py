"""Shows the progress of a template's preparation in the worker's log."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from hullbox.images.cache import Report

log = logging.getLogger(__name__)
_LOG_INTERVAL_SECONDS = 15
_DETAIL_CHARACTERS = 100


class ProgressLog:
    """Logs each step when it begins, at intervals while it runs, and when it is done. Any thread may use it."""

    def __init__(self) -> None:
        self._title = ""
        self._started = 0.0

    @property
    def now(self) -> str:
        """A sentence for a client that is waiting, or nothing between steps."""
        return f"Now: {self._title} ({time.monotonic() - self._started:.0f} s so far)." if self._title else ""

    @contextmanager
    def step(self, title: str) -> Iterator[Report]:
        started, ended, detail = time.monotonic(), threading.Event(), ""

        def report(line: str) -> None:
            nonlocal detail
            detail = line[:_DETAIL_CHARACTERS]

        def log_until_ended() -> None:
            while not ended.wait(_LOG_INTERVAL_SECONDS):
                log.info("%s", f"{title}: {time.monotonic() - started:.0f} s so far. {detail}".strip())

        log.info("%s", title)
        self._title, self._started = title, started
        threading.Thread(target=log_until_ended, daemon=True).start()
        try:
            yield report
        finally:
            ended.set()
            self._title = ""
        log.info("%s: done in %.0f s", title, time.monotonic() - started)
