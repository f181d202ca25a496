"""Shows slow steps on standard error: as a live line on a terminal, and as an occasional line in a log file."""

import sys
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
    """Show a step while it runs, and leave a line that says how long it took."""
    console = _stderr_console()
    started_at = time.monotonic()
    display = _live_display if console.is_terminal else _log_display
    with display(console, title) as report:
        yield report
    console.out(f"{title}: done in {time.monotonic() - started_at:.0f} s")


@contextmanager
def quiet_step(title: str) -> Iterator[Report]:
    """Show a step while it runs, but only on a terminal, and leave no line behind."""
    if sys.stderr.isatty():
        with _live_display(_stderr_console(), title) as report:
            yield report
    else:
        yield lambda line: None


def _stderr_console() -> Console:
    return Console(stderr=True, markup=False, highlight=False)


@contextmanager
def _live_display(console: Console, title: str) -> Iterator[Report]:
    detail = TextColumn("{task.description}", "dim", markup=False, table_column=Column(no_wrap=True, ratio=1))
    columns = (SpinnerColumn(), TextColumn(title, markup=False), TimeElapsedColumn(), detail)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False, expand=True) as progress:
        task = progress.add_task("", total=None)
        yield lambda line: progress.update(task, description=_format_detail(line))


@contextmanager
def _log_display(console: Console, title: str) -> Iterator[Report]:
    last_printed_at = time.monotonic()

    def report(line: str) -> None:
        nonlocal last_printed_at
        if time.monotonic() - last_printed_at >= _LOG_INTERVAL_SECONDS:
            last_printed_at = time.monotonic()
            console.out(f"  {_format_detail(line)}")

    console.out(f"{title} ...")
    yield report


def _format_detail(line: str) -> str:
    return printable(line)[:_MAX_DETAIL_CHARACTERS]
