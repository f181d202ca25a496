"""Shows slow steps on standard error: as a live line on a terminal, and as an occasional line in a log file."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column

from hullbox.client.error_text import printable

Report = Callable[[str], None]
"""Takes a line that says what a step is doing now."""

_LOG_INTERVAL_SECONDS = 10
_MAX_DETAIL_CHARACTERS = 100


@contextmanager
def step(title: str) -> Iterator[Report]:
    """Show a step while it runs, and leave a line that says how long it took. Threads may show steps at once."""
    started_at = time.monotonic()
    display = _live_lines.show if _stderr_console().is_terminal else _log_display
    with display(title) as report:
        yield report
    _live_lines.print_above(f"{title}: done in {time.monotonic() - started_at:.0f} s")


@contextmanager
def quiet_step(title: str) -> Iterator[Report]:
    """Show a step while it runs, but only on a terminal, and leave no line behind."""
    if sys.stderr.isatty():
        with _live_lines.show(title) as report:
            yield report
    else:
        yield lambda line: None


def _stderr_console() -> Console:
    return Console(stderr=True, markup=False, highlight=False)


class _LiveLines:
    """Draws one line for each running step. They share one display, since two would draw over each other."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._progress: Progress | None = None

    @contextmanager
    def show(self, title: str) -> Iterator[Report]:
        with self._lock:
            progress = self._progress = self._progress or _start_display()
            task = progress.add_task("", total=None, title=title)
        try:
            yield lambda line: progress.update(task, description=_format_detail(line))
        finally:
            with self._lock:
                if progress.task_ids == [task]:
                    self._progress = None
                    progress.stop()
                else:
                    progress.remove_task(task)
                    progress.refresh()

    def print_above(self, line: str) -> None:
        """Print a line that stays, whether or not any live lines are showing."""
        with self._lock:
            console = self._progress.console if self._progress else _stderr_console()
            console.out(line)


_live_lines = _LiveLines()


def _start_display() -> Progress:
    detail = TextColumn("{task.description}", "dim", markup=False, table_column=Column(no_wrap=True, ratio=1))
    columns = (SpinnerColumn(), TextColumn("{task.fields[title]}", markup=False), TimeElapsedColumn(), detail)
    progress = Progress(*columns, console=_stderr_console(), transient=True, redirect_stdout=False, expand=True)
    progress.start()
    return progress


@contextmanager
def _log_display(title: str) -> Iterator[Report]:
    last_printed_at = time.monotonic()

    def report(line: str) -> None:
        nonlocal last_printed_at
        if time.monotonic() - last_printed_at >= _LOG_INTERVAL_SECONDS:
            last_printed_at = time.monotonic()
            _live_lines.print_above(f"  {title}: {_format_detail(line)}")

    _live_lines.print_above(f"{title} ...")
    yield report


def _format_detail(line: str) -> str:
    return printable(line)[:_MAX_DETAIL_CHARACTERS]
