"""Shows the steps of long work: a live line on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column

from hullbox.cli.output import plain

Report = Callable[[str], None]

_LOG_INTERVAL_SECONDS = 10
_DETAIL_CHARACTERS = 100


@contextmanager
def step(title: str) -> Iterator[Report]:
    console, started = Console(stderr=True, markup=False, highlight=False), time.monotonic()
    with (_live if console.is_terminal else _logged)(console, title) as report:
        yield report
    console.out(f"{title}: done in {time.monotonic() - started:.0f} s")


@contextmanager
def quiet_step(title: str) -> Iterator[Report]:
    """Only on a terminal, and it leaves no line behind."""
    if sys.stderr.isatty():
        with _live(Console(stderr=True, markup=False, highlight=False), title) as report:
            yield report
    else:
        yield lambda line: None


@contextmanager
def _live(console: Console, title: str) -> Iterator[Report]:
    detail = TextColumn("{task.description}", "dim", markup=False, table_column=Column(no_wrap=True, ratio=1))
    columns = (SpinnerColumn(), TextColumn(title, markup=False), TimeElapsedColumn(), detail)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False, expand=True) as progress:
        task = progress.add_task("", total=None)
        yield lambda line: progress.update(task, description=plain(line)[:_DETAIL_CHARACTERS])


@contextmanager
def _logged(console: Console, title: str) -> Iterator[Report]:
    last = time.monotonic()

    def report(line: str) -> None:
        nonlocal last
        if time.monotonic() - last >= _LOG_INTERVAL_SECONDS:
            last = time.monotonic()
            console.out(f"  {plain(line)[:_DETAIL_CHARACTERS]}")

    console.out(f"{title} ...")
    yield report
