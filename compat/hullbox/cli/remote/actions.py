"""Defines `hullbox actions`, which prints and exports the action log."""

import json
import sys
from collections.abc import Iterator
from typing import Any

import click

from hullbox.cli.connection import with_client
from hullbox.cli.options import Moment, json_option
from hullbox.cli.output import Columns, print_records
from hullbox.client.api import ApiClient, Json
from hullbox.client.error_text import printable

_DEFAULT_LIMIT = 50
_PAGE_SIZE = 1000
# `--team` is a filter here. Acting as that team would fail once it has been deleted.
_AS_OWN_TEAM = {"Hullbox-Team": ""}


@click.command()
@with_client
@click.option("--key", "key_id", metavar="ID", help="Show only what was done with this API key.")
@click.option("--action", metavar="NAME", help="Show only this action, such as key.create.")
@click.option("--target", metavar="ID", help="Show only what was done to the thing with this id.")
@click.option("--target-name", metavar="NAME", help="Show only what was done to things with this name.")
@click.option(
    "--result",
    type=click.Choice(["succeeded", "refused", "failed", "interrupted"]),
    help="Show only requests that ended in this way.",
)
@click.option("--source", "source_address", metavar="ADDRESS", help="Show only requests from this IP address.")
@click.option("--since", type=Moment(), help="Start at this date or time, or this long ago.")
@click.option("--until", type=Moment(), help="End just before this date or time, or this long ago.")
@click.option(
    "--limit",
    "-n",
    type=click.IntRange(1, 100_000),
    help=f"Show this many of the latest records. [default: {_DEFAULT_LIMIT}]",
)
@click.option("--export", type=click.Choice(["jsonl", "csv"]), help="Print every matching record in this format.")
@json_option
def actions(client: ApiClient, limit: int | None, export: str | None, as_json: bool, **filters: Any) -> None:
    """Show who changed what through the API, and which attempts were refused. This needs an admin key.

    It covers all teams, unless --team or HULLBOX_TEAM names one. Times are in UTC unless you give a zone.
    """
    filters["team"] = client.team
    if export is None:
        print_records(reversed(list(_latest(client, filters, limit or _DEFAULT_LIMIT))), _COLUMNS, as_json=as_json)
    elif limit or as_json:
        raise click.UsageError("--export prints every matching record, and takes neither --limit nor --json.")
    else:
        _print_export(client, filters | {"format": export})


def _latest(client: ApiClient, filters: Json, count: int) -> Iterator[Json]:
    after = None
    while count:
        query = filters | {"limit": min(count, _PAGE_SIZE), "after": after}
        page = client.call("GET", "/v1/actions", query=query, headers=_AS_OWN_TEAM)
        yield from page["actions"]
        count -= len(page["actions"])
        after = page["next"]
        if after is None:
            return


def _print_export(client: ApiClient, query: Json) -> None:
    with client.stream("GET", "/v1/actions/export", query=query, headers=_AS_OWN_TEAM) as reply:
        if sys.stdout.isatty():  # Users' text must not steer the terminal.
            for line in reply.iter_lines():
                click.echo(printable(line.removeprefix("\ufeff")))
        else:
            for chunk in reply.iter_bytes():
                click.echo(chunk, nl=False)


def _with_name(identifier: str | None, name: str | None) -> str | None:
    return f"{identifier} ({name})" if identifier and name and name != identifier else identifier


def _format_details(record: Json) -> str:
    details = dict(record["details"])
    if record["action"] == "request.refuse":
        details["route"] = record["route"]
    if record["action"] == "request.omit":
        details["count"] = record["count"]
    return " ".join(f"{name}={json.dumps(value, separators=(',', ':'))}" for name, value in details.items())


_COLUMNS: Columns = {
    "TIME (UTC)": lambda record: record["at"][:19].replace("T", " "),
    "KEY": lambda record: _with_name(record["key_id"], record["key_name"]),
    "TEAM": lambda record: record["team"],
    "SOURCE": lambda record: record["source_address"],
    "ACTION": lambda record: record["action"],
    "TARGET": lambda record: _with_name(record["target"], record["target_name"]),
    "RESULT": lambda record: f"{record['result']} {record['status'] or ''}".strip(),
    "DETAILS": _format_details,
}
