"""Tables for people to read. Users and guests choose much of the text, so none of it can steer the terminal."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import click

Json = dict[str, Any]
_UNITS = ((86400, "d"), (3600, "h"), (60, "m"))


def plain(value: object) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def print_table(rows: Sequence[Sequence[object]]) -> None:
    texts = [["-" if cell in (None, "") else plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    for row in texts:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def show(found: Iterable[Json], as_json: bool, columns: Mapping[str, Callable[[Json], object]]) -> None:
    if as_json:
        click.echo(json.dumps(list(found)))
    else:
        print_table([list(columns), *([cell(one) for cell in columns.values()] for one in found)])


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024:
            return f"{count:.0f} {unit}" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def when(moment: str | None) -> str | None:
    if moment is None:
        return None
    ahead = (datetime.fromisoformat(moment) - datetime.now(UTC)).total_seconds()
    seconds, unit = next((pair for pair in _UNITS if abs(ahead) >= 2 * pair[0]), (1, "s"))
    return ("in {}" if ahead > 1 else "{} ago").format(f"{abs(ahead) / seconds:.0f}{unit}")
