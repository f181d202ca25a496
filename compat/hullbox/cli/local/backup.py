"""Defines `hullbox backup`, `hullbox restore` and `hullbox backups`.

The commands import `hullbox.backup` only when they run, since the database's libraries are slow to import.
"""

import os
import shlex
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from hullbox.backup.restic import Repository, without_passwords
from hullbox.cli.connection import connect, read_endpoint, read_first_key
from hullbox.cli.options import CommandT, installation_options, json_option, owner_option
from hullbox.cli.output import Columns, format_relative_time, format_size, print_records, print_status
from hullbox.cli.progress import step
from hullbox.client.api import ApiClient
from hullbox.config.layout import Layout
from hullbox.config.membership import Membership
from hullbox.config.settings import Settings, load_settings
from hullbox.domain.errors import HostError
from hullbox.host import files, privileges

if TYPE_CHECKING:
    from hullbox.backup.archive.reader import ArchiveReader

_EXISTING_FILE = click.Path(path_type=Path, exists=True, dir_okay=False, readable=False)
_RECORD_COLUMNS: Columns = {
    "ID": lambda record: record["id"],
    "STARTED": lambda record: format_relative_time(record["started_at"]),
    "STATUS": lambda record: record["status"],
    "SIZE": lambda record: record["size_bytes"] and format_size(record["size_bytes"]),
    "ADDED": lambda record: record["added_bytes"] and format_size(record["added_bytes"]),
    "DESTINATION": lambda record: record["destination"],
    "PROBLEM": lambda record: next(iter(record["problems"]), "")[:100],
}
_STORED_COLUMNS: Columns = {
    "ID": lambda stored: stored["id"],
    "STORED": lambda stored: stored["stored_at"],
    "INSTALLATION": lambda stored: stored["installation"],
}

_id_option = click.option("--id", "backup_id", help="Use this backup of the repository. [default: the latest]")


def _refuse_password(context: click.Context, option: click.Parameter, location: str | None) -> str | None:
    if location and without_passwords(location) != location:
        raise click.BadParameter("Other users can see arguments. Put a URL with a password in RESTIC_REPOSITORY.")
    return location


def _repository_options(command: CommandT) -> CommandT:
    location_option = click.option(
        "--repository",
        "location",
        metavar="LOCATION",
        callback=_refuse_password,
        help="Use this restic repository: a folder, or s3:HOST/BUCKET/PATH. [default: RESTIC_REPOSITORY]",
    )
    password_option = click.option(
        "--password-file",
        type=_EXISTING_FILE,
        help="Read the repository's password from this file. [default: RESTIC_PASSWORD_FILE]",
    )
    return location_option(password_option(command))


def _choose(archive: Path | None, location: str | None, *repository_flags: object) -> Path | str:
    """Return the archive's path, or else the repository's location."""
    if archive and (location or any(repository_flags)):
        raise click.UsageError("Give either ARCHIVE or the options for a repository, not both.")
    if archive:
        return archive.absolute()
    if location := location or os.environ.get("RESTIC_REPOSITORY"):
        return location
    raise click.UsageError("Give ARCHIVE or --repository.")


@click.command()
@installation_options
@_repository_options
@click.option(
    "--keep",
    type=click.IntRange(min=1),
    metavar="N",
    help="After a complete backup, delete all but this installation's latest N from the repository.",
)
@click.argument("archive", required=False, type=click.Path(path_type=Path, dir_okay=False, readable=False))
def backup(
    archive: Path | None, location: str | None, password_file: Path | None, keep: int | None, **flags: Any
) -> None:
    """Back up the installation to the new file ARCHIVE, or add a backup to a repository.

    The server may keep serving. On a single machine this needs root. A backup includes the server's keys, so keep it
    private. If a sandbox or a volume could not be included, the rest is stored, and the command exits with 1.
    """
    from hullbox.backup.destinations import FileDestination
    from hullbox.backup.taking import take_backup

    target = _choose(archive, location, password_file, keep)
    settings = load_settings(**flags)
    layout = Layout(settings.data_dir)
    membership = _require_installation(settings)
    installation = f"cluster:{membership.cluster_id}" if membership else f"{socket.gethostname()}:{layout.root}"
    destination = (
        FileDestination(target) if isinstance(target, Path) else Repository(target, password_file, installation)
    )
    if destination.local_path and destination.local_path.resolve().is_relative_to(layout.root):
        raise HostError(f"{destination.name} is inside the data directory. Name a place outside it.")

    def connect_to_server() -> ApiClient:
        if not membership:
            return connect(config=flags["config"], data_dir=layout.root)
        url = os.environ.get("HULLBOX_URL") or read_endpoint(settings).local_url
        return ApiClient(url, os.environ.get("HULLBOX_API_KEY") or read_first_key(settings))

    run = take_backup(settings, destination, connect_to_server, step)
    sizes = f"{format_size(run.size_bytes or 0)}, of which {format_size(run.added_bytes or 0)} is new"
    click.echo(f"Backed up {layout.root} to {destination.name} as {run.id} ({sizes}). It holds the keys.")
    _fail_if_any(run.problems, "The backup is incomplete")
    if keep and isinstance(destination, Repository):
        with step(f"Deleting all but the latest {keep} backup(s)"):
            destination.keep_last(keep)


def _require_installation(settings: Settings) -> Membership | None:
    """Check that the data directory can be backed up, and return its membership if it is a cluster's."""
    layout = Layout(settings.data_dir)
    membership = Membership.of(layout)
    if membership and (membership.lease is not None or layout.lease_file.exists()):
        raise HostError(f"{layout.root} is a worker's. Back up a cluster with a replica's settings and data directory.")
    if not membership:
        privileges.require_root("backup")
        if not (layout.format_file if settings.database_url else layout.database).exists():
            raise HostError(f"{layout.root} holds no installation. Name the data directory with --data-dir.")
    return membership


@click.command()
@installation_options
@_repository_options
@_id_option
@owner_option("If root restores a cluster, give the files to this account, which the replicas run as.")
@click.argument("archive", required=False, type=_EXISTING_FILE)
def restore(
    archive: Path | None,
    location: str | None,
    password_file: Path | None,
    backup_id: str | None,
    owner: tuple[int, int],
    **flags: Any,
) -> None:
    """Unpack the backup ARCHIVE, or one from a repository, into a new or empty data directory.

    On a single machine this needs root. If the setting database_url is set, it must name an empty database. Each
    sandbox has as much time left before its timeout as it had in the backup.
    """
    from hullbox.backup import restoring

    source = _choose(archive, location, password_file, backup_id)
    settings = load_settings(**flags)
    problems = []
    advice = f"Start it with `sudo hullbox serve --data-dir {shlex.quote(str(settings.data_dir))}`."
    with _opened(source, password_file, backup_id, "Unpacking") as opened:
        if isinstance(opened, Path):
            restoring.restore_stopped(settings, opened)
        elif opened.description.is_cluster:
            problems = restoring.restore_cluster(settings, opened, owner)
            advice = "Start the replicas, and workers with empty data directories."
        else:
            problems = restoring.restore_machine(settings, opened)
    for problem in problems:
        print_status(f"Warning: {problem}")
    click.echo(f"Restored. {advice}")


@click.group()
def backups() -> None:
    """List and verify backups."""


@backups.command("list")
@installation_options
@_repository_options
@click.option("--url", help="Call the server at this URL, with the key in HULLBOX_API_KEY. [default: HULLBOX_URL]")
@json_option
def list_backups(location: str | None, password_file: Path | None, as_json: bool, **flags: Any) -> None:
    """List the backups that the server has recorded, or those that a repository holds.

    The server's list needs an admin key. A repository's needs no server.
    """
    if location := location or os.environ.get("RESTIC_REPOSITORY"):
        stored = Repository(location, password_file).backups()
        records = [asdict(one) | {"stored_at": one.stored_at.isoformat(timespec="seconds")} for one in stored]
        print_records(records, _STORED_COLUMNS, as_json=as_json)
    else:
        print_records(connect(**flags).list_all("/v1/backups", "backups"), _RECORD_COLUMNS, as_json=as_json)


@backups.command()
@installation_options
@_repository_options
@_id_option
@click.option(
    "--scratch-dir",
    type=click.Path(path_type=Path, exists=True, file_okay=False),
    default="/var/tmp",
    show_default=True,
    help="Unpack the backup under this directory, which needs as much space as a restore.",
)
@click.argument("archive", required=False, type=_EXISTING_FILE)
def verify(
    archive: Path | None,
    location: str | None,
    password_file: Path | None,
    backup_id: str | None,
    scratch_dir: Path,
    **flags: Any,
) -> None:
    """Read all of the backup ARCHIVE, or of one in a repository, and check that it can be restored.

    This checks the database, and that each record has its files with the right content. It needs no server, and exits
    with 1 if it finds a problem.
    """
    from hullbox.backup import verifying

    source = _choose(archive, location, password_file, backup_id)
    spare_bytes = load_settings(**flags).min_free_disk_mib * files.MIB  # A server may be using the same disk.
    with _opened(source, password_file, backup_id, "Verifying") as opened:
        if isinstance(opened, Path):
            findings = verifying.verify_stopped(opened, scratch_dir, spare_bytes)
        else:
            findings = verifying.verify(opened, scratch_dir, spare_bytes)
    _fail_if_any(findings.problems, "The backup has problems")
    counts = f"{findings.sandboxes} sandbox(es), {findings.snapshots} snapshot(s) and {findings.volumes} volume(s)"
    click.echo(f"The backup is sound. It holds {counts}.")


@contextmanager
def _opened(
    source: Path | str, password_file: Path | None, backup_id: str | None, verb: str
) -> Iterator["ArchiveReader | Path"]:
    """Yield a reader of the backup, or the path of a file in version 1 of the format."""
    from hullbox.backup import stopped
    from hullbox.backup.archive.reader import ArchiveReader

    if isinstance(source, str):
        repository = Repository(source, password_file)
        stored = repository.choose(backup_id)
        with step(f"{verb} {stored.id}"), repository.reading(stored) as stream:
            yield ArchiveReader(stream, f"The backup {stored.id}")
        return
    version, _ = stopped.inspect(source)
    with step(f"{verb} {source}"), source.open("rb") as stream:
        yield source if version == str(stopped.VERSION) else ArchiveReader(stream, str(source))


def _fail_if_any(problems: list[str], summary: str) -> None:
    if problems:
        raise HostError(f"{summary}:" + "".join(f"\n  {problem}" for problem in problems))
