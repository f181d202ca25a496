"""Defines `hullbox credentials`. A value is read from standard input, since arguments show in process lists."""

import codecs
import re
import sys
from typing import Any

import click

from hullbox.cli.connection import with_client
from hullbox.cli.options import json_option
from hullbox.cli.output import Columns, print_json, print_records
from hullbox.client.api import ApiClient, Json, path_segment

_MAX_VALUE_BYTES = 1024 * 1024
_RATE_LIMIT = re.compile(r"(?P<requests>\d{1,15}) */ *(?P<count>\d{0,9}) *(?P<unit>[a-z]+)")
_SECONDS_PER_UNIT = {"s": 1, "second": 1, "m": 60, "minute": 60, "h": 3600, "hour": 3600, "d": 86400, "day": 86400}
_COLUMNS: Columns = {
    "ID": lambda credential: credential["id"],
    "NAME": lambda credential: credential["name"],
    "SCOPE": lambda credential: credential["sandbox_id"] or credential["scope"],
    "VERSION": lambda credential: credential["version"] or None,
    "LIMIT": lambda credential: _format_rate_limit(credential["rate_limit"]),
    "HOSTS": lambda credential: ",".join(credential["hosts"]),
}


@click.group()
def credentials() -> None:
    """Store secrets that sandboxes can use but not read.

    The gateway adds a credential to a sandbox's outgoing requests, so its value never enters the sandbox.
    """


def _parse_rate_limit(context: click.Context, option: click.Parameter, text: str | None) -> dict[str, int] | None:
    if text is None:
        return None
    match = _RATE_LIMIT.fullmatch(text.strip().lower())
    if not match or match["unit"] not in _SECONDS_PER_UNIT:
        raise click.BadParameter(f"{text!r} is not a rate such as 100/minute, 5/10s or 1000/day.")
    seconds = int(match["count"] or 1) * _SECONDS_PER_UNIT[match["unit"]]
    return {"requests": int(match["requests"]), "seconds": seconds}


@credentials.command()
@with_client
@click.argument("name")
@click.option("--host", "hosts", multiple=True, help="Send it to this host, such as api.example.com. May be repeated.")
@click.option("--method", "methods", multiple=True, help="Send it only with this HTTP method. May be repeated.")
@click.option("--path", "paths", multiple=True, help="Send it only for this path and those below it. May be repeated.")
@click.option(
    "--username", help="Send it as this user's password, with Basic authentication. [default: a bearer token]"
)
@click.option("--header", help="Send it in this header. [default: Authorization]")
@click.option("--template", help="Send this text in the header, with {value} replaced by the credential.")
@click.option(
    "--websocket", is_flag=True, help="Also send it when a WebSocket opens. It is not removed from the messages."
)
@click.option(
    "--rate-limit", callback=_parse_rate_limit, metavar="100/minute", help="Let at most this many requests carry it."
)
@click.option(
    "--sandbox", metavar="ID", help="Give it only to this sandbox and its later forks. [default: the whole team]"
)
@click.option("--installation", is_flag=True, help="Give it to every team.")
@click.option(
    "--inherit",
    is_flag=True,
    help="Read no value. Use that of the credential with this name in a wider scope, and only restrict it further.",
)
@json_option
def add(
    client: ApiClient, sandbox: str | None, installation: bool, inherit: bool, as_json: bool, **fields: Any
) -> None:
    """Store a credential under NAME.

    On a terminal this asks for the value. Otherwise it reads the value from standard input.
    """
    body = fields | {
        "sandbox_id": sandbox,
        "scope": "installation" if installation else None,
        "value": None if inherit else _read_value(),
    }
    credential = client.call("POST", "/v1/credentials", body)
    if as_json:
        print_json(credential)
        return
    message = f"Added {credential['name']} as {credential['id']}."
    if not credential["hosts"] and not inherit:
        message += " With no --host, only header rules use it."
    click.echo(message)


@credentials.command("list")
@with_client
@json_option
def list_credentials(client: ApiClient, as_json: bool) -> None:
    """List the credentials, without their values."""
    print_records(client.get("/v1/credentials")["credentials"], _COLUMNS, as_json=as_json)


@credentials.command()
@with_client
@click.argument("credential")
def rotate(client: ApiClient, credential: str) -> None:
    """Give a credential a new value.

    The next request carries it. CREDENTIAL is an id, or the name of one of the team's credentials.
    """
    rotated = client.call("PATCH", _route_of(credential), {"value": _read_value()})
    click.echo(f"{rotated['name']} is at version {rotated['version']}.")


@credentials.command()
@with_client
@click.argument("credential")
def revoke(client: ApiClient, credential: str) -> None:
    """Delete a credential, and close the connections that have used it."""
    client.call("DELETE", _route_of(credential))
    click.echo("Revoked.")


@credentials.command("rotate-key")
@with_client
def rotate_key(client: ApiClient) -> None:
    """Encrypt every credential with a new key, and delete the old key."""
    count = client.call("POST", "/v1/credentials/rotate-key")["resealed"]
    click.echo(f"Encrypted {count} credential(s) under a new key.")


def _read_value() -> str:
    if sys.stdin.isatty():
        return str(click.prompt("Value", hide_input=True, err=True)).strip()
    content = sys.stdin.buffer.read(_MAX_VALUE_BYTES)
    # Windows editors add a byte-order mark, and some save as UTF-16.
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if is_utf16 else "utf-8-sig").strip()
    except UnicodeError:
        raise click.ClickException("The value on standard input is not UTF-8 text.") from None


def _route_of(credential: str) -> str:
    return f"/v1/credentials/{path_segment(credential)}"


def _format_rate_limit(rate_limit: Json | None) -> str | None:
    return f"{rate_limit['requests']}/{rate_limit['seconds']}s" if rate_limit else None
