"""`hullbox cluster` and `hullbox workers`."""

import asyncio
import re
from pathlib import Path
from typing import Any

import click

from hullbox.cli.options import installation_options, json_option, with_remote
from hullbox.cli.output import show, size
from hullbox.client.api import ApiClient
from hullbox.config.settings import load_settings

_MIB = 1024 * 1024


@click.command()
@with_remote
@json_option
def workers(remote: ApiClient, as_json: bool) -> None:
    """List the machines that run VMs."""
    show(
        remote.get("/v1/workers")["workers"],
        as_json,
        {
            "NAME": lambda one: one["name"],
            "STATE": lambda one: one["state"],
            "VMM": lambda one: one["vmm"],
            "VMS": lambda one: one["vms"],
            "MEMORY": lambda one: f"{size(one['promised_memory_mib'] * _MIB)} of {size(one['memory_mib'] * _MIB)}",
            "FREE DISK": lambda one: size(one["free_disk_bytes"]),
        },
    )


@click.group()
def cluster() -> None:
    """Ready a cluster's database, or move one machine's data into a cluster."""


@cluster.command("upgrade-database")
@installation_options
def upgrade_database(**flags: Any) -> None:
    """Bring the schema up to this release. A replica does the same when it starts."""
    from hullbox.store.backends.postgres import Postgres

    (settings := load_settings(**flags)).require("This", "database_url")
    asyncio.run(Postgres(settings.database_url or "").migrate())
    click.echo("The database is up to date.")


def _owner(context: click.Context, option: click.Parameter, text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([0-9]{1,9}):([0-9]{1,9})", text)):
        raise click.BadParameter(f"{text!r} is not UID:GID, in numbers")
    return int(match[1]), int(match[2])


@cluster.command()
@installation_options
@click.option("--shared-dir", required=True, type=click.Path(path_type=Path), help="The directory that replicas share.")
@click.option(
    "--owner",
    default="10001:10001",
    show_default=True,
    metavar="UID:GID",
    callback=_owner,
    help="The replicas' account.",
)
def move(shared_dir: Path, owner: tuple[int, int], **flags: Any) -> None:
    """Copy a drained and stopped installation to the cluster that database_url, s3_url and volumes_dir name."""
    from hullbox.cli.local.cluster_move import move_command

    move_command(load_settings(**flags), shared_dir, owner)
