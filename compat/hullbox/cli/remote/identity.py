"""Defines `hullbox identity`."""

import click

from hullbox.cli.connection import with_client
from hullbox.client.api import ApiClient


@click.group()
def identity() -> None:
    """Manage the keys that sign sandboxes' identity tokens."""


@identity.command("rotate-key")
@with_client
@click.option("--revoke", is_flag=True, help="Also withdraw all earlier keys, so that their tokens stop being valid.")
def rotate_key(client: ApiClient, revoke: bool) -> None:
    """Sign tokens with a new key. This needs an admin key.

    The tokens that have been sent so far stay valid until they expire, unless you pass --revoke.
    """
    key_id = client.call("POST", "/v1/identity/rotate-key", {"revoke": revoke})["key_id"]
    click.echo(f"Tokens are signed with the key {key_id}.")
