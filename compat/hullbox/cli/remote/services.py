"""Defines `hullbox services`."""

import click

from hullbox.cli.connection import with_client
from hullbox.cli.options import json_option
from hullbox.cli.output import Columns, print_json, print_records, print_status
from hullbox.client.api import ApiClient, Json, path_segment
from hullbox.config.address import Address

_PROTOCOLS = click.Choice(["http", "https", "tcp"])
_PROTOCOL_HELP = "Say what the service speaks. With tcp, the bytes pass untouched and get no credential."
_COLUMNS: Columns = {
    "NAME": lambda service: service["name"],
    "HOST": lambda service: service["host"],
    "PROTOCOL": lambda service: service["protocol"],
    "ADDRESS": lambda service: service["address"],
    "PORT": lambda service: service["port"],
    "TEAMS": lambda service: ",".join(service["teams"]),
}


def _parse_address(text: str) -> Json:
    try:
        address = Address.parse(text)
    except ValueError:
        raise click.UsageError(f"{text!r} is not ADDRESS:PORT, such as 127.0.0.1:11434.") from None
    return {"address": "127.0.0.1" if address.host == "localhost" else address.host, "port": address.port}


def _path_of(name: str, team: str | None = None) -> str:
    path = f"/v1/services/{path_segment(name)}"
    return path if team is None else f"{path}/teams/{path_segment(team)}"


def _print_service(service: Json, as_json: bool) -> None:
    if as_json:
        print_json(service)
    else:
        print_records([service], _COLUMNS, as_json=False)


@click.group()
def services() -> None:
    """Open a port of the host, or of a private address, to some teams' sandboxes.

    A sandbox reaches the service NAME at NAME.hullbox.internal, if its team has been granted the service and its
    allowlist has that host. All these commands but `list` need an admin key.
    """


@services.command("list")
@with_client
@json_option
def list_services(client: ApiClient, as_json: bool) -> None:
    """List the services that your team has been granted, or with an admin key all of them."""
    print_records(client.get("/v1/services")["services"], _COLUMNS, as_json=as_json)


@services.command("add")
@with_client
@click.argument("name")
@click.argument("address", metavar="ADDRESS:PORT")
@click.option("--protocol", type=_PROTOCOLS, default="http", show_default=True, help=_PROTOCOL_HELP)
@click.option("--grant", "teams", metavar="TEAM", multiple=True, help="Grant it to this team. You can repeat this.")
@json_option
def add_service(
    client: ApiClient, name: str, address: str, protocol: str, teams: tuple[str, ...], as_json: bool
) -> None:
    """Define a service."""
    body = {"name": name, **_parse_address(address), "protocol": protocol, "teams": teams}
    _print_service(client.call("POST", "/v1/services", body), as_json)
    if not teams:
        print_status(f"No team can use it yet. Run `hullbox services grant {name} TEAM`.")


@services.command("set")
@with_client
@click.argument("name")
@click.argument("address", metavar="[ADDRESS:PORT]", required=False)
@click.option("--protocol", type=_PROTOCOLS, help=_PROTOCOL_HELP)
@json_option
def change_service(client: ApiClient, name: str, address: str | None, protocol: str | None, as_json: bool) -> None:
    """Change where a service leads, and close its open connections."""
    if address is None and protocol is None:
        raise click.UsageError("Give ADDRESS:PORT, --protocol or both.")
    changes = {} if address is None else _parse_address(address)
    _print_service(client.call("PATCH", _path_of(name), {**changes, "protocol": protocol}), as_json)


@services.command("grant")
@with_client
@click.argument("name")
@click.argument("grantee", metavar="TEAM")
@json_option
def grant_service(client: ApiClient, name: str, grantee: str, as_json: bool) -> None:
    """Let a team's sandboxes use a service."""
    _print_service(client.call("PUT", _path_of(name, grantee)), as_json)


@services.command("revoke")
@with_client
@click.argument("name")
@click.argument("grantee", metavar="TEAM")
@json_option
def revoke_service(client: ApiClient, name: str, grantee: str, as_json: bool) -> None:
    """Take a service away from a team, and close that team's connections to it."""
    _print_service(client.call("DELETE", _path_of(name, grantee)), as_json)


@services.command("rm")
@with_client
@click.argument("name")
def delete_service(client: ApiClient, name: str) -> None:
    """Delete a service, and close its open connections."""
    client.call("DELETE", _path_of(name))
    click.echo("Deleted.")
