"""Defines `hullbox teams`."""

from collections.abc import Callable
from dataclasses import fields
from functools import partial

import click

from hullbox.cli.connection import with_client
from hullbox.cli.options import given_fields, json_option
from hullbox.cli.output import Columns, print_json, print_records
from hullbox.cli.remote.sandboxes.timeline import LEVELS
from hullbox.client.api import ApiClient, Json, path_segment
from hullbox.domain.team import Usage

_RESOURCES = [field.name for field in fields(Usage)]
"""A quota can limit each of these. Each has a flag and a column."""
_UNITS = {"running_sandboxes": "running sandboxes", "vcpus": "virtual CPUs", "memory_mib": "MiB of memory"}


def _format_usage(resource: str, team: Json) -> str:
    used = team["usage"][resource]
    limit = team["quota"][resource]
    return str(used) if limit is None else f"{used} of {limit}"


_COLUMNS: Columns = {
    "NAME": lambda team: team["name"],
    **{resource.upper(): partial(_format_usage, resource) for resource in _RESOURCES},
    "PORTS": lambda team: "private" if team.get("private_ports") else "public",
}


def _quota_options(command: Callable[..., None]) -> Callable[..., None]:
    for resource in reversed(_RESOURCES):
        flag = f"--{resource.replace('_', '-')}"
        help_text = f"Allow the team at most N {_UNITS.get(resource, resource)}, or with none any number."
        command = click.option(flag, metavar="N|none", help=help_text)(command)
    return command


def _timeline_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option("--timeline", type=LEVELS, help="Record at most this much in the team's timelines."),
        click.option("--timeline-days", metavar="N|default", help="Keep the timelines' entries for N days."),
        click.option("--timeline-mib", metavar="N|default", help="Keep at most N MiB of timelines."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


_ports_option = click.option(
    "--private-ports/--public-ports",
    default=None,
    help="Make the ports of the team's new sandboxes private, or public, unless a create says otherwise.",
)


def _team_settings(flags: dict[str, str | None], private_ports: bool | None) -> Json:
    """Return the fields of a request, for the flags that were given."""
    timeline = given_fields(level=flags.pop("timeline"))
    for name, text in (("retention_days", flags.pop("timeline_days")), ("max_mib", flags.pop("timeline_mib"))):
        if text is not None:
            if text != "default" and not text.isdecimal():
                raise click.UsageError("A limit on timelines is a whole number, or default.")
            timeline[name] = None if text == "default" else int(text)
    return {"quota": _parse_quota(flags), **given_fields(timeline=timeline or None, private_ports=private_ports)}


def _parse_quota(limits: dict[str, str | None]) -> dict[str, int | None]:
    """Return the limits whose flags were given. None means that there is no limit."""
    quota: dict[str, int | None] = {}
    for resource, text in limits.items():
        if text is None:
            continue
        try:
            quota[resource] = None if text.lower() == "none" else int(text)
        except ValueError:
            raise click.UsageError("A limit is a whole number, or none.") from None
    return quota


@click.group()
def teams() -> None:
    """Manage teams and their quotas.

    These commands need an admin key.
    """


@teams.command("list")
@with_client
@json_option
def list_teams(client: ApiClient, as_json: bool) -> None:
    """List the teams, and how much of its quota each one uses."""
    print_records(client.get("/v1/teams")["teams"], _COLUMNS, as_json=as_json)


@teams.command("create")
@with_client
@click.argument("name")
@_quota_options
@_timeline_options
@_ports_option
@json_option
def create_team(client: ApiClient, name: str, private_ports: bool | None, as_json: bool, **limits: str | None) -> None:
    """Create a team."""
    team = client.call("POST", "/v1/teams", {"name": name, **_team_settings(limits, private_ports)})
    if as_json:
        print_json(team)
    else:
        click.echo(f"Created {name}. Give it a key with `hullbox keys create --team {name}`.")


@teams.command("set")
@with_client
@click.argument("name")
@_quota_options
@_timeline_options
@_ports_option
@json_option
def set_quota(client: ApiClient, name: str, private_ports: bool | None, as_json: bool, **limits: str | None) -> None:
    """Change a team's quota, its default for ports, or what its timelines keep.

    The limits that you do not name stay as they are.
    """
    team = client.call("PATCH", f"/v1/teams/{path_segment(name)}", _team_settings(limits, private_ports))
    if as_json:
        print_json(team)
    else:
        print_records([team], _COLUMNS, as_json=False)


@teams.command("rm")
@with_client
@click.argument("name")
def delete_team(client: ApiClient, name: str) -> None:
    """Delete a team, with its API keys and credentials.

    The team must have no sandbox, template or volume left.
    """
    client.call("DELETE", f"/v1/teams/{path_segment(name)}")
    click.echo("Deleted.")
