"""Defines `hullbox audit`, which prints the gateway's audit log."""

import json
import sys
import time
from collections.abc import Iterator

import click

from hullbox.cli.connection import with_client
from hullbox.cli.options import json_option
from hullbox.cli.output import print_json, print_status
from hullbox.client.api import ApiClient, Json, NoServerError

_POLL_SECONDS = 1
_PAGE_SIZE = 1000
_UNNAMED_FIELDS = ("at", "sandbox_id", "action", "kind", "host")
"""A line starts with the values of these fields. The other fields follow as NAME=VALUE."""
_HIDDEN_FIELDS = ("id", "needs")


@click.command()
@with_client
@click.option("--sandbox", metavar="ID", help="Show only this sandbox's records.")
@click.option("--action", metavar="allow|deny|inject|...", help="Show only records with this action.")
@click.option("--host", help="Show only records about this host.")
@click.option(
    "--limit",
    "-n",
    type=click.IntRange(1, _PAGE_SIZE),
    default=100,
    show_default=True,
    help="Show this many of the latest records.",
)
@click.option("--follow", "-f", is_flag=True, help="Keep printing new records as they arrive.")
@click.option(
    "--suggest",
    metavar="SANDBOX",
    help="Instead, print the smallest allowlist that covers this sandbox's traffic, and mark what was denied.",
)
@json_option
def audit(
    client: ApiClient,
    sandbox: str | None,
    action: str | None,
    host: str | None,
    limit: int,
    follow: bool,
    suggest: str | None,
    as_json: bool,
) -> None:
    """Show the audit log of the sandboxes' outgoing traffic.

    It records what the gateway allowed and denied, where it injected a credential, how the traffic ended, and each
    change to a credential, a network policy or a service.
    """
    if suggest is not None:
        _print_suggestion(client, suggest, as_json)
        return
    filters = {"sandbox_id": sandbox, "action": action, "host": host}
    for record in _read_records(client, filters, limit, follow):
        click.echo(json.dumps(record) if as_json else _format_record(record))


def _print_suggestion(client: ApiClient, sandbox_id: str, as_json: bool) -> None:
    """Scripts use the output as an allowlist, so unless it goes to a terminal the marks go to standard error."""
    policy = client.get("/v1/audit/suggestion", sandbox_id=sandbox_id, mark_denied=True)
    denied = policy.pop("denied")
    marks_in_place = sys.stdout.isatty() and not as_json
    if as_json:
        print_json(policy)
    else:
        for entry in policy["allow"]:
            click.echo(f"{entry}  # denied" if marks_in_place and entry in denied else entry)
    if not marks_in_place:
        for entry in denied:
            print_status(f"denied: {entry}")


def _read_records(client: ApiClient, filters: Json, limit: int, follow: bool) -> Iterator[Json]:
    """Yield the latest records. With `follow`, keep yielding new ones, even after the server has restarted."""
    last_id = 0
    records = client.get("/v1/audit", limit=limit, **filters)["records"]
    while True:
        yield from records
        if not follow:
            return
        if records:
            last_id = records[-1]["id"]
        if len(records) < _PAGE_SIZE:
            time.sleep(_POLL_SECONDS)
        try:
            records = client.get("/v1/audit", after=last_id, limit=_PAGE_SIZE, **filters)["records"]
        except NoServerError:
            records = []


def _format_record(record: Json) -> str:
    words = [_format_value(record[name]) for name in _UNNAMED_FIELDS]
    for name, value in record.items():
        is_usual_count = name == "count" and value == 1
        if value and name not in _UNNAMED_FIELDS + _HIDDEN_FIELDS and not is_usual_count:
            words.append(f"{name}={_format_value(value)}")
    return " ".join(words)


def _format_value(value: object) -> str:
    """Guests choose host names and paths, so anything but one plain word is quoted and escaped."""
    text = str(value or "-")
    is_plain_word = text.isascii() and text.isprintable() and " " not in text and '"' not in text
    return text if is_plain_word else json.dumps(text)
