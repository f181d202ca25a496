"""Defines `hullbox usage`, which prints what teams have consumed over a period."""

import sys
from datetime import datetime
from typing import Any

import click

from hullbox.cli.connection import with_client
from hullbox.cli.options import Moment, json_option
from hullbox.cli.output import format_size, print_json, print_status, print_table
from hullbox.client.api import ApiClient, Json
from hullbox.client.error_text import printable

_HOUR_SECONDS = 3600
_STORAGE_FIELDS = ("disk_mib_seconds", "snapshot_mib_seconds", "volume_mib_seconds")
_FIGURE_HEADINGS = ("VCPU-HOURS", "MEMORY GIB-HOURS", "STORAGE GIB-HOURS", "SENT", "RECEIVED", "SANDBOXES", "BUILDS")


@click.command()
@with_client
@click.option(
    "--since", type=Moment(), help="Start at this date or time, or this long ago. [default: the month's start]"
)
@click.option("--until", type=Moment(), help="End just before this date or time, or this long ago. [default: now]")
@click.option(
    "--group-by",
    multiple=True,
    metavar="team|template|key|metadata.KEY",
    help="Give each of these a row of its own. May be repeated.",
)
@click.option("--bucket", type=click.Choice(["hour", "day"]), help="Give each hour or each day rows of its own.")
@click.option("--all-teams", is_flag=True, help="Include every team. This needs an admin key.")
@click.option("--key", "key_id", metavar="ID", help="Include only what was made with this API key.")
@click.option("--csv", "as_csv", is_flag=True, help="Print the result as CSV.")
@json_option
def usage(client: ApiClient, all_teams: bool, as_csv: bool, as_json: bool, **query: Any) -> None:
    """Show the vCPU time, memory, storage and egress that your team has consumed, and its sandboxes and builds.

    Times are in UTC unless you give a zone. The table is in hours, while JSON and CSV have the exact seconds.
    """
    if as_csv and as_json:
        raise click.UsageError("Give either --csv or --json.")
    query["all_teams"] = all_teams or None
    if as_csv:
        _print_csv(client, query)
    elif as_json:
        print_json(client.get("/v1/usage", **query))
    else:
        _print_report(client.get("/v1/usage", **query), list(dict.fromkeys(query["group_by"])), query["bucket"])


def _print_csv(client: ApiClient, query: Json) -> None:
    with client.stream("GET", "/v1/usage", query=query | {"format": "csv"}) as reply:
        content = reply.read()
    if sys.stdout.isatty():  # Users' text must not steer the terminal.
        for line in content.decode("utf-8-sig").removesuffix("\r\n").split("\r\n"):
            click.echo(printable(line))
    else:
        click.echo(content, nl=False)


def _print_report(report: Json, groups: list[str], bucket: str | None) -> None:
    print_status(f"From {_format_time(report['since'])} until {_format_time(report['until'])}, in UTC")
    headings = [*([bucket.upper()] if bucket else []), *(name.removeprefix("metadata.").upper() for name in groups)]
    rows: list[list[object]] = [[*headings, *_FIGURE_HEADINGS]]
    if headings:
        for row in report["rows"]:
            times = [_format_time(row["since"])] if bucket else []
            rows.append([*times, *(_name_in(row, group) for group in groups), *_figures(row)])
    total_label = ["TOTAL", *[" "] * (len(headings) - 1)] if headings else []
    print_table([*rows, [*total_label, *_figures(report["total"])]])


def _name_in(row: Json, group: str) -> object:
    if group.startswith("metadata."):
        return row["metadata"][group.removeprefix("metadata.")]
    if group == "key" and row["key_name"] and row["key_name"] != row["key_id"]:
        return f"{row['key_name']} ({row['key_id']})"  # Several keys may have one name.
    return row[f"{group}_name"] or row[f"{group}_id"]


def _figures(figures: Json) -> list[object]:
    return [
        f"{figures['vcpu_seconds'] / _HOUR_SECONDS:.2f}",
        f"{figures['memory_mib_seconds'] / 1024 / _HOUR_SECONDS:.2f}",
        f"{sum(figures[name] for name in _STORAGE_FIELDS) / 1024 / _HOUR_SECONDS:.2f}",
        format_size(figures["egress_sent_bytes"]),
        format_size(figures["egress_received_bytes"]),
        figures["sandboxes"],
        figures["builds"],
    ]


def _format_time(timestamp: str) -> str:
    return f"{datetime.fromisoformat(timestamp):%Y-%m-%d %H:%M}"
