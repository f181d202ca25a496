"""`hullbox audit`."""

import json
import time
from typing import Any

import click

from hullbox.cli.options import json_option, with_remote
from hullbox.client.api import ApiClient, NoServerError

_POLL_SECONDS = 1
_PAGE = 1000
_LEADING = ("at", "sandbox_id", "action", "kind", "host")


@click.command()
@with_remote
@click.option("--sandbox", metavar="ID", help="Only this sandbox's records.")
@click.option("--action", metavar="allow|deny|inject|...", help="Only records of this action.")
@click.option("--host", help="Only records of this host.")
@click.option(
    "--limit", "-n", type=click.IntRange(1, _PAGE), default=100, show_default=True, help="How many of the latest."
)
@click.option("--follow", "-f", is_flag=True, help="Go on printing records as they come.")
@click.option("--suggest", metavar="SANDBOX", help="Print the smallest allowlist for that sandbox's traffic so far.")
@json_option
def audit(
    remote: ApiClient,
    sandbox: str | None,
    action: str | None,
    host: str | None,
    limit: int,
    follow: bool,
    suggest: str | None,
    as_json: bool,
) -> None:
    """Show what the gateway allowed, denied and injected, and the changes to credentials and policies."""
    if suggest is not None:
        policy = remote.get("/v1/audit/suggestion", sandbox_id=suggest)
        for line in [json.dumps(policy)] if as_json else policy["allow"]:
            click.echo(line)
        return
    filters, last = {"sandbox_id": sandbox, "action": action, "host": host}, 0
    records = remote.get("/v1/audit", limit=limit, **filters)["records"]
    while True:
        for record in records:
            click.echo(json.dumps(record) if as_json else _line(record))
            last = record["id"]
        if not follow:
            return
        if len(records) < _PAGE:
            time.sleep(_POLL_SECONDS)
        try:
            records = remote.get("/v1/audit", after=last, limit=_PAGE, **filters)["records"]
        except NoServerError:
            records = []


def _line(record: dict[str, Any]) -> str:
    """Guests choose names and paths, so anything unusual is quoted and escaped."""

    def safe(value: object) -> str:
        text = str(value or "-")
        return text if text.isascii() and text.isprintable() and not {" ", '"'} & set(text) else json.dumps(text)

    rest = {
        name: value
        for name, value in record.items()
        if name not in (*_LEADING, "id", "needs") and (name, value) != ("count", 1)
    }
    return " ".join([*(safe(record[name]) for name in _LEADING), *(f"{n}={safe(v)}" for n, v in rest.items() if v)])
