"""Prints tables, JSON and messages.

Users and guests choose much of this text, so its control characters are escaped and cannot steer the terminal.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import click

from hullbox.client.error_text import printable

Columns = Mapping[str, Callable[[dict[str, Any]], object]]
"""Maps the heading of each column to a function that takes a record and returns its value in that column."""

_SECONDS_PER_UNIT = {"d": 86400, "h": 3600, "m": 60}


def print_records(records: Iterable[dict[str, Any]], columns: Columns, *, as_json: bool) -> None:
    """Print records as a table with these columns, or whole as a JSON list."""
    if as_json:
        print_json(list(records))
        return
    rows = [[value_of(record) for value_of in columns.values()] for record in records]
    print_table([list(columns), *rows])


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """Print rows in aligned columns. An empty value is shown as a dash."""
    text_rows = [["-" if value in (None, "") else printable(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*text_rows, strict=True)]
    for row in text_rows:
        padded = [text.ljust(width) for text, width in zip(row, widths, strict=True)]
        click.echo("  ".join(padded).rstrip())


def print_json(value: object) -> None:
    click.echo(json.dumps(value))


def print_status(line: str) -> None:
    """Print a line of a build's log, or a note, to standard error."""
    click.echo(printable(line.expandtabs()), err=True)


def format_size(size_bytes: float) -> str:
    if size_bytes < 1024:
        return f"{size_bytes:.0f} B"
    size = size_bytes
    for unit in ("KiB", "MiB", "GiB"):
        size /= 1024
        if size < 1024:
            return f"{size:.1f} {unit}"
    return f"{size / 1024:.1f} TiB"


def format_relative_time(timestamp: str | None) -> str | None:
    """Turn an ISO timestamp into text such as "3h ago" or "in 45s"."""
    if timestamp is None:
        return None
    seconds_ahead = (datetime.fromisoformat(timestamp) - datetime.now(UTC)).total_seconds()
    duration = format_duration(abs(seconds_ahead))
    return f"in {duration}" if seconds_ahead > 1 else f"{duration} ago"


def format_duration(seconds: float) -> str:
    """Turn seconds into text such as "3h", in the largest unit of which there are at least two."""
    for unit, unit_seconds in _SECONDS_PER_UNIT.items():
        if seconds >= 2 * unit_seconds:
            return f"{seconds / unit_seconds:.0f}{unit}"
    return f"{seconds:.0f}s"
