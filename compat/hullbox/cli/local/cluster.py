"""Defines `hullbox cluster`. Its commands import the database's libraries only when they run, since those are slow."""

import asyncio
import re
from pathlib import Path
from typing import Any

import click

from hullbox.cli.options import installation_options
from hullbox.config.settings import load_settings


@click.group()
def cluster() -> None:
    """Upgrade a cluster's database, or move a standalone server's data into a cluster."""


@cluster.command("upgrade-database")
@installation_options
def upgrade_database(**flags: Any) -> None:
    """Upgrade the database's schema to this release.

    The setting database_url names the database. A replica does the same when it starts.
    """
    from hullbox.store.backends.postgres import Postgres

    settings = load_settings(**flags)
    settings.require("Upgrading the database", "database_url")
    asyncio.run(Postgres(settings.database_url or "").migrate())
    click.echo("The database is up to date.")


def _parse_owner(context: click.Context, option: click.Parameter, text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,9}):([0-9]{1,9})", text)
    if not match:
        raise click.BadParameter(f"{text!r} is not a numeric UID:GID, such as 10001:10001.")
    return int(match[1]), int(match[2])


@cluster.command()
@installation_options
@click.option(
    "--shared-dir",
    required=True,
    type=click.Path(path_type=Path),
    help="Copy the keys to this directory, which the replicas share as their data directory.",
)
@click.option(
    "--owner",
    default="10001:10001",
    show_default=True,
    metavar="UID:GID",
    callback=_parse_owner,
    help="Give the copied files to this account, which the replicas run as.",
)
def move(shared_dir: Path, owner: tuple[int, int], **flags: Any) -> None:
    """Copy this host's data into a new cluster.

    Run `sudo hullbox drain --stop` first. The settings database_url, s3_url and volumes_dir name the cluster's
    database, bucket and volumes. This needs root, and you can run it again if it is interrupted.
    """
    from hullbox.cli.local.cluster_move import move_into_cluster

    move_into_cluster(load_settings(**flags), shared_dir, owner)
