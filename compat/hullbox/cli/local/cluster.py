"""Defines `hullbox cluster`. Its commands import the database's libraries only when they run, since those are slow."""

import asyncio
from pathlib import Path
from typing import Any

import click

from hullbox.cli.options import installation_options, owner_option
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


@cluster.command()
@installation_options
@click.option(
    "--shared-dir",
    required=True,
    type=click.Path(path_type=Path),
    help="Copy the keys to this directory, which the replicas share as their data directory.",
)
@owner_option("Give the copied files to this account, which the replicas run as.")
def move(shared_dir: Path, owner: tuple[int, int], **flags: Any) -> None:
    """Copy this host's data into a new cluster.

    Run `sudo hullbox drain --stop` first. The settings database_url, s3_url and volumes_dir name the cluster's
    database, bucket and volumes. This needs root, and you can run it again if it is interrupted.
    """
    from hullbox.cli.local.cluster_move import move_into_cluster

    move_into_cluster(load_settings(**flags), shared_dir, owner)
