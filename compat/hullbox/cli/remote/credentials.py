"""`hullbox credentials`. A value is read from standard input, since arguments show in process lists."""

import json
import re
import sys
from typing import Any

import click

from hullbox.cli.options import json_option, with_remote
from hullbox.cli.output import print_table
from hullbox.client.api import ApiClient, path_segment

_MAX_INPUT_BYTES = 1024 * 1024
_SECONDS = {"s": 1, "second": 1, "m": 60, "minute": 60, "h": 3600, "hour": 3600, "d": 86400, "day": 86400}


def _rate_limit(context: click.Context, option: click.Parameter, text: str | None) -> dict[str, int] | None:
    if text is None:
        return None
    if (
        not (match := re.fullmatch(r"(\d{1,15}) */ *(\d{0,9}) *([a-z]+)", text.strip().lower()))
        or match[3] not in _SECONDS
    ):
        raise click.BadParameter("write it as 100/minute, 5/10s or 1000/day")
    return {"requests": int(match[1]), "seconds": int(match[2] or 1) * _SECONDS[match[3]]}


def _read_value() -> str:
    if sys.stdin.isatty():
        return str(click.prompt("Value", hide_input=True, err=True)).strip()
    raw = sys.stdin.buffer.read(_MAX_INPUT_BYTES)
    try:
        # Windows editors add a byte-order mark, and some save as UTF-16.
        return raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig").strip()
    except UnicodeError:
        raise click.ClickException("The value on standard input is not UTF-8 text.") from None


def _path(credential: str) -> str:
    return f"/v1/credentials/{path_segment(credential)}"


@click.group()
def credentials() -> None:
    """Keep secrets that sandboxes can use and cannot read."""


@credentials.command()
@with_remote
@click.argument("name")
@click.option(
    "--host", "hosts", multiple=True, help="A host that it is sent to, such as api.example.com. May be repeated."
)
@click.option("--method", "methods", multiple=True, help="Only with this method. May be repeated.")
@click.option("--path", "paths", multiple=True, help="Only for this path and all below it. May be repeated.")
@click.option("--username", help="Send it as Basic credentials with this user. [default: as a bearer token]")
@click.option("--header", help="Send it in this header. [default: Authorization]")
@click.option("--template", help="What the header holds, with {value} in it.")
@click.option("--websocket", is_flag=True, help="Also send it when a WebSocket opens. Its messages are not scrubbed.")
@click.option("--rate-limit", callback=_rate_limit, metavar="100/minute", help="How many requests may carry it.")
@click.option("--sandbox", metavar="ID", help="For this sandbox and its later forks. [default: for the whole team]")
@click.option("--installation", is_flag=True, help="For every team.")
@click.option(
    "--inherit", is_flag=True, help="Read no value: only narrow the credential of this name in a wider scope."
)
@json_option
def add(
    remote: ApiClient, sandbox: str | None, installation: bool, inherit: bool, as_json: bool, **fields: Any
) -> None:
    """Store a credential. Its value is asked for, or read from standard input."""
    fields |= {"sandbox_id": sandbox, "scope": "installation" if installation else None}
    made = remote.call("POST", "/v1/credentials", fields | {"value": None if inherit else _read_value()})
    unbound = "" if made["hosts"] or inherit else " With no --host, only header rules use it."
    click.echo(json.dumps(made) if as_json else f"Added {made['name']} as {made['id']}.{unbound}")


@credentials.command("list")
@with_remote
@json_option
def list_credentials(remote: ApiClient, as_json: bool) -> None:
    """List credentials, without their values."""
    found = remote.get("/v1/credentials")["credentials"]
    if as_json:
        click.echo(json.dumps(found))
        return
    rows = [("ID", "NAME", "SCOPE", "VERSION", "LIMIT", "HOSTS")]
    for one in found:
        limit = "{requests}/{seconds}s".format(**one["rate_limit"]) if one["rate_limit"] else "-"
        scope, hosts = one["sandbox_id"] or one["scope"], ",".join(one["hosts"]) or "-"
        rows.append((one["id"], one["name"], scope, str(one["version"] or "-"), limit, hosts))
    print_table(rows)


@credentials.command()
@with_remote
@click.argument("credential")
def rotate(remote: ApiClient, credential: str) -> None:
    """Give a credential a new value, from the next request on. Name it by its id, or a team's by its name."""
    changed = remote.call("PATCH", _path(credential), {"value": _read_value()})
    click.echo(f"{changed['name']} is at version {changed['version']}.")


@credentials.command()
@with_remote
@click.argument("credential")
def revoke(remote: ApiClient, credential: str) -> None:
    """Delete a credential, and close the connections that have used it."""
    remote.call("DELETE", _path(credential))
    click.echo("Revoked.")


@credentials.command("rotate-key")
@with_remote
def rotate_key(remote: ApiClient) -> None:
    """Encrypt every credential under a new key, and forget the old key."""
    count = remote.call("POST", "/v1/credentials/rotate-key")["resealed"]
    click.echo(f"Encrypted {count} credential(s) under a new key.")
