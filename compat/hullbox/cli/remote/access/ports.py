"""Defines `hullbox ports`, which lists a sandbox's listening ports and makes links to them."""

import click

from hullbox.cli.connection import with_client
from hullbox.cli.options import json_option
from hullbox.cli.output import Columns, print_json, print_records
from hullbox.cli.remote.sandboxes.lifecycle import resolve_sandbox
from hullbox.client.api import ApiClient
from hullbox.client.error_text import printable

_COLUMNS: Columns = {
    "PORT": lambda port: port["port"],
    "PROCESS": lambda port: port["process"],
    "ADDRESSES": lambda port: ",".join(port["addresses"]),
    "URL": lambda port: port["url"],
}


@click.command()
@with_client
@click.option(
    "--link",
    "linked_port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="Print a URL that opens this port in a browser. For a private port, open it within a minute.",
)
@json_option
@click.argument("sandbox")
def ports(client: ApiClient, sandbox: str, linked_port: int | None, as_json: bool) -> None:
    """List the TCP ports on which a sandbox's programs listen."""
    route = f"/v1/sandboxes/{resolve_sandbox(client, sandbox)}/ports"
    if linked_port is None:
        print_records(client.get(route)["ports"], _COLUMNS, as_json=as_json)
        return
    link = client.call("POST", f"{route}/{linked_port}/link")
    if as_json:
        print_json(link)
    else:
        click.echo(printable(link["url"]))
