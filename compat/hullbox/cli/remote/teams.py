"""`hullbox teams` and `hullbox keys`."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from datetime import UTC, datetime
from functools import partial
from typing import Any

import click

from hullbox.cli.options import Duration, json_option, with_remote
from hullbox.cli.output import Json, show, when
from hullbox.client.api import ApiClient, path_segment
from hullbox.domain.team import Usage

_LIMITS = [field.name for field in fields(Usage)]


def _quota_options(command: Callable[..., None]) -> Callable[..., None]:
    for name in reversed(_LIMITS):
        command = click.option(f"--{name.replace('_', '-')}", metavar="N|none", help="The most that it may have.")(
            command
        )
    return command


def _quota(given: dict[str, str | None]) -> dict[str, int | None]:
    try:
        return {name: None if text.lower() == "none" else int(text) for name, text in given.items() if text is not None}
    except ValueError:
        raise click.UsageError("A limit is a whole number, or none.") from None


def _show_teams(found: list[Json], as_json: bool) -> None:
    def used(name: str, team: Json) -> str:
        return str(team["usage"][name]) + ("" if team["quota"][name] is None else f" of {team['quota'][name]}")

    show(found, as_json, {"NAME": lambda team: team["name"]} | {name.upper(): partial(used, name) for name in _LIMITS})


@click.group()
def teams() -> None:
    """Manage teams and their quotas, with an admin key."""


@teams.command("list")
@with_remote
@json_option
def list_teams(remote: ApiClient, as_json: bool) -> None:
    """List the teams, with what each uses of its quota."""
    _show_teams(remote.get("/v1/teams")["teams"], as_json)


@teams.command("create")
@with_remote
@click.argument("name")
@_quota_options
@json_option
def create_team(remote: ApiClient, name: str, as_json: bool, **limits: str | None) -> None:
    """Create a team."""
    team = remote.call("POST", "/v1/teams", {"name": name, "quota": _quota(limits)})
    click.echo(
        json.dumps(team) if as_json else f"Created {name}. Give it a key with `hullbox keys create --team {name}`."
    )


@teams.command("set")
@with_remote
@click.argument("name")
@_quota_options
@json_option
def set_quota(remote: ApiClient, name: str, as_json: bool, **limits: str | None) -> None:
    """Change a team's quota."""
    team = remote.call("PATCH", f"/v1/teams/{path_segment(name)}", {"quota": _quota(limits)})
    click.echo(json.dumps(team)) if as_json else _show_teams([team], as_json)


@teams.command("rm")
@with_remote
@click.argument("name")
def delete_team(remote: ApiClient, name: str) -> None:
    """Delete a team that has no sandbox, template or volume, with its keys and credentials."""
    remote.call("DELETE", f"/v1/teams/{path_segment(name)}")
    click.echo("Deleted.")


def _expiry(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    if text is None or text.lower() == "never":
        return None
    with suppress(ValueError):
        if "-" in text:
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).isoformat()
    with suppress(click.BadParameter, ValueError, OverflowError):
        return datetime.fromtimestamp(
            datetime.now(UTC).timestamp() + Duration().convert(text, None, None), UTC
        ).isoformat()
    raise click.BadParameter(f"{text!r} is not a time such as 30d, a date such as 2030-01-31, or never")


@click.group()
def keys() -> None:
    """Manage API keys, with an admin key."""


def _show_keys(found: list[Json], as_json: bool) -> None:
    columns: dict[str, Callable[[Json], object]] = {
        "ID": lambda key: key["id"],
        "TEAM": lambda key: key["team"],
        "NAME": lambda key: key["name"],
        "KEY": lambda key: f"...{key['hint']}",
        "ROLE": lambda key: "admin" if key["admin"] else "member",
        "STATUS": lambda key: key["status"],
        "CREATED": lambda key: when(key["created_at"]),
        "EXPIRES": lambda key: when(key["expires_at"]),
    }
    show(found, as_json, columns)


@keys.command("list")
@with_remote
@json_option
def list_keys(remote: ApiClient, as_json: bool) -> None:
    """List the keys of all teams, or with --team of one."""
    _show_keys(remote.get("/v1/keys", team=remote.team)["keys"], as_json)


@keys.command("create")
@with_remote
@click.argument("name", default="")
@click.option("--admin", is_flag=True, help="It may manage teams, keys and the installation, and act as any team.")
@click.option("--expires", "expires_at", callback=_expiry, metavar="30d|DATE", help="When it stops working, in UTC.")
@json_option
def create_key(remote: ApiClient, as_json: bool, **body: Any) -> None:
    """Create a key, and print it. It is not shown again."""
    key = remote.call("POST", "/v1/keys", body)
    click.echo(json.dumps(key) if as_json else key["key"])
    if not as_json:
        click.echo(f"That is {key['id']}, of the team {key['team']}. It is not shown again.", err=True)


@keys.command()
@with_remote
@click.argument("key_id")
@click.argument("expires_at", callback=_expiry, metavar="30d|DATE|never")
@json_option
def expire(remote: ApiClient, key_id: str, as_json: bool, **body: Any) -> None:
    """Set when a key stops working."""
    key = remote.call("PATCH", f"/v1/keys/{path_segment(key_id)}", body)
    click.echo(json.dumps(key)) if as_json else _show_keys([key], as_json)


@keys.command()
@with_remote
@click.argument("key_id")
@json_option
def revoke(remote: ApiClient, key_id: str, as_json: bool) -> None:
    """Revoke a key, for good."""
    key = remote.call("DELETE", f"/v1/keys/{path_segment(key_id)}")
    click.echo(json.dumps(key)) if as_json else _show_keys([key], as_json)
