"""Defines `hullbox keys`."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import click

from hullbox.cli.connection import with_client
from hullbox.cli.options import Duration, given_fields, json_option
from hullbox.cli.output import Columns, format_relative_time, print_json, print_records
from hullbox.client.api import ApiClient, Json, path_segment
from hullbox.domain.access.rights import Role


def _format_limits(key: Json) -> str:
    limits = ["own sandboxes"] if key.get("own_sandboxes") else []
    return ", ".join([*limits, *(key.get("templates") or ())])


_COLUMNS: Columns = {
    "ID": lambda key: key["id"],
    "TEAM": lambda key: key["team"],
    "NAME": lambda key: key["name"],
    "KEY": lambda key: f"...{key['hint']}",
    "ROLE": lambda key: key.get("role") or ("admin" if key["admin"] else "member"),
    "STATUS": lambda key: key["status"],
    "CREATED": lambda key: format_relative_time(key["created_at"]),
    "EXPIRES": lambda key: format_relative_time(key["expires_at"]),
    "LIMITED TO": _format_limits,
}


def _parse_expiry(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    """Turn a date or a duration into an ISO timestamp, and "never" into None."""
    if text is None or text.lower() == "never":
        return None
    with suppress(click.BadParameter, ValueError, OverflowError):
        if "-" in text:
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).isoformat()
        seconds = Duration().convert(text, None, None)
        return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
    raise click.BadParameter(f"{text!r} is not a duration such as 30d, a date such as 2030-01-31, or never.")


def _rights_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option(
            "--role",
            type=click.Choice([role.value for role in Role]),
            help="A viewer only reads, a member also changes, and an admin also manages teams, keys and the server.",
        ),
        click.option(
            "--template",
            "templates",
            multiple=True,
            metavar="NAME",
            help="Limit the key to this template and its sandboxes. Repeat it for more templates.",
        ),
        click.option(
            "--own-sandboxes/--all-sandboxes",
            default=None,
            help="Limit the key to the sandboxes that it makes, or do not.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.group()
def keys() -> None:
    """Manage API keys.

    These commands need an admin key.
    """


@keys.command("list")
@with_client
@json_option
def list_keys(client: ApiClient, as_json: bool) -> None:
    """List the keys of all teams, or with --team those of one team."""
    print_records(client.get("/v1/keys", team=client.team)["keys"], _COLUMNS, as_json=as_json)


@keys.command("create")
@with_client
@click.argument("name", default="")
@_rights_options
@click.option("--admin", is_flag=True, help="This is the same as --role admin.")
@click.option(
    "--expires",
    "expires_at",
    callback=_parse_expiry,
    metavar="30d|DATE",
    help="Make the key stop working after this long, or on this date in UTC. [default: never]",
)
@json_option
def create_key(
    client: ApiClient,
    name: str,
    role: str | None,
    templates: tuple[str, ...],
    own_sandboxes: bool | None,
    admin: bool,
    expires_at: str | None,
    as_json: bool,
) -> None:
    """Create a key, and print it.

    It is a member without limits, unless you say otherwise. The server keeps only a hash, so it cannot show the
    key again.
    """
    rights = given_fields(role=role, admin=admin or None, templates=templates or None, own_sandboxes=own_sandboxes)
    key = client.call("POST", "/v1/keys", {"name": name, "expires_at": expires_at, **rights})
    if as_json:
        print_json(key)
    else:
        click.echo(key["key"])
        click.echo(f"That is {key['id']}, of the team {key['team']}. It is not shown again.", err=True)


@keys.command("set")
@with_client
@click.argument("key_id")
@click.option("--name", help="Give the key this name.")
@_rights_options
@click.option("--all-templates", is_flag=True, help="Lift the key's limit to some templates.")
@json_option
def change_key(
    client: ApiClient,
    key_id: str,
    name: str | None,
    role: str | None,
    templates: tuple[str, ...],
    own_sandboxes: bool | None,
    all_templates: bool,
    as_json: bool,
) -> None:
    """Change a key's name, role or limits.

    What you do not name stays as it is. --template replaces the key's whole list.
    """
    if templates and all_templates:
        raise click.UsageError("Give either --template or --all-templates, and not both.")
    changes = given_fields(name=name, role=role, templates=templates or None, own_sandboxes=own_sandboxes)
    if all_templates:
        changes["templates"] = None
    _print_key(client.call("PATCH", f"/v1/keys/{path_segment(key_id)}", changes), as_json)


@keys.command()
@with_client
@click.argument("key_id")
@click.argument("expires_at", callback=_parse_expiry, metavar="30d|DATE|never")
@json_option
def expire(client: ApiClient, key_id: str, expires_at: str | None, as_json: bool) -> None:
    """Set when a key stops working."""
    _print_key(client.call("PATCH", f"/v1/keys/{path_segment(key_id)}", {"expires_at": expires_at}), as_json)


@keys.command()
@with_client
@click.argument("key_id")
@json_option
def revoke(client: ApiClient, key_id: str, as_json: bool) -> None:
    """Revoke a key permanently."""
    _print_key(client.call("DELETE", f"/v1/keys/{path_segment(key_id)}"), as_json)


def _print_key(key: Json, as_json: bool) -> None:
    if as_json:
        print_json(key)
    else:
        print_records([key], _COLUMNS, as_json=False)
