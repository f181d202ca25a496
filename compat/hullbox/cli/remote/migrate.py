"""Defines `hullbox migrate`, which reads the flags for `hullbox.migrate` and reports what it has done."""

import os
import posixpath
import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from operator import itemgetter
from pathlib import Path

import click

from hullbox.cli.connection import with_client
from hullbox.cli.options import json_option, pairs_option
from hullbox.cli.output import Columns, format_size, print_records, print_status
from hullbox.cli.progress import step
from hullbox.cli.remote.templates import build_arg_option
from hullbox.client.api import ApiClient, ApiError, Json, NoServerError
from hullbox.client.error_text import printable, printable_lines
from hullbox.domain.errors import HostError, HullboxError, InvalidError
from hullbox.migrate import building, e2b_api, projects
from hullbox.migrate.progress import CopyResult, MigrationRun, ProgressFile
from hullbox.migrate.sandboxes import SandboxCopyOptions, copy_sandbox
from hullbox.migrate.volumes import copy_volume

_WHAT_CANNOT_MOVE = (
    "What cannot move: a sandbox's memory, running processes, id and environment variables, and its files outside the "
    "chosen directories; snapshots; the values of secrets; and the times of volumes' files."
)
_MAX_NOTES_SHOWN = 20
_PROJECT_COLUMNS: Columns = {name.upper(): itemgetter(name) for name in ("name", "template_id", "status", "path")}
_dry_run_option = click.option(
    "--dry-run", is_flag=True, help="Change nothing. Only check, and say what would be done."
)


@click.group()
def migrate() -> None:
    """Copy templates and data here from hosted E2B."""


@migrate.command()
@with_client
@click.argument("directory", type=click.Path(path_type=Path, exists=True, file_okay=False))
@build_arg_option
@_dry_run_option
@json_option
def templates(client: ApiClient, directory: Path, arguments: dict[str, str], dry_run: bool, as_json: bool) -> None:
    """Build every E2B template project under DIRECTORY.

    A project is an e2b.toml, an e2b.Dockerfile, or both. Its template keeps the name and the id that it has on E2B.
    """
    paths = projects.find(directory)
    if not paths:
        raise HostError(
            f"{directory} holds no e2b.toml or e2b.Dockerfile. For templates in code, see docs/migration.md."
        )
    rows: list[Json] = []
    for path in paths:
        rows.append(_migrate_project(client, path, arguments, dry_run, earlier_rows=rows))
    print_records(rows, _PROJECT_COLUMNS, as_json=as_json)
    _exit_with_failures([f"{row['name'] or row['path']}: {row['error']}" for row in rows if row["error"]])


def _migrate_project(
    client: ApiClient, path: Path, arguments: dict[str, str], dry_run: bool, earlier_rows: list[Json]
) -> Json:
    """Build one project, and return its row of the report. Only a missing server stops the other projects."""
    row: Json = {"path": str(path), "name": None, "template_id": None, "status": "failed", "error": None, "notes": []}
    try:
        project = projects.Project.read(path)
        for earlier in earlier_rows:
            if earlier["name"] == project.name:
                raise InvalidError(f"{earlier['path']} has the name {project.name} too")
        row["name"] = project.name
        row["template_id"] = project.template_id or None
        row["notes"] = building.unused_settings(project, arguments)
        for note in row["notes"]:
            print_status(f"Note: {path}: {note}")
        if dry_run:
            row["build"] = building.request_for(project, arguments)
            row["status"] = "would build"
        else:
            print_status(f"Building {project.name} from {path}")
            row["template_id"] = building.build(client, project, arguments, print_status)["template_id"]
            row["status"] = "built"
    except NoServerError:
        raise
    except HullboxError as error:
        row["error"] = str(error)
    return row


@migrate.command()
@with_client
@click.option(
    "--from",
    "source_url",
    required=True,
    metavar="URL",
    help="Copy from the API at this URL, with the key in HULLBOX_SOURCE_KEY.",
)
@click.option("--volume", "volumes", multiple=True, metavar="NAME", help="Copy only this volume. May be repeated.")
@click.option("--no-volumes", is_flag=True, help="Copy no volumes.")
@click.option(
    "--path", "paths", multiple=True, metavar="DIR", help="Copy this directory from each sandbox. May be repeated."
)
@click.option("--sandbox", "sandbox_ids", multiple=True, metavar="ID", help="Copy only this sandbox. May be repeated.")
@pairs_option("--metadata", "-m", help="Copy only sandboxes with this entry in their metadata.")
@click.option(
    "--template", help="Create the new sandboxes from this template. [default: the one with the same id or name]"
)
@click.option(
    "--wake-paused", is_flag=True, help="Resume paused sandboxes at the source to copy them, and then pause them again."
)
@click.option(
    "--state",
    type=click.Path(path_type=Path, dir_okay=False),
    default="hullbox-migration.jsonl",
    show_default=True,
    help="Record the progress in this file.",
)
@_dry_run_option
@json_option
def data(
    client: ApiClient,
    source_url: str,
    volumes: tuple[str, ...],
    no_volumes: bool,
    paths: tuple[str, ...],
    sandbox_ids: tuple[str, ...],
    metadata: dict[str, str],
    template: str | None,
    wake_paused: bool,
    state: Path,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Copy volumes and the files of sandboxes.

    With --path, each sandbox gets a new sandbox here that holds those directories. Run this again to continue after an
    interruption, or to copy what has changed since.
    """
    if (sandbox_ids or metadata) and not paths:
        raise click.UsageError("Name the sandboxes' directories with --path, as in --path /home/user.")
    options = SandboxCopyOptions([_normalise_guest_path(path) for path in paths], template, wake_paused)
    team_name = _require_own_team(client)
    source = ApiClient(source_url, _read_source_key())
    progress = ProgressFile(state, source.url, f"{client.url} as {team_name}")
    try:
        source_volumes = {} if no_volumes else {volume["name"]: volume for volume in source.get("/volumes")}
        if paths and not sandbox_ids:
            sandbox_ids = tuple(sandbox["sandboxID"] for sandbox in e2b_api.list_sandboxes(source, metadata))
    except ApiError as error:
        raise HostError(f"The source refused: {error}") from None
    for name in volumes:
        if name not in source_volumes:
            raise HostError(f"The source has no volume named {name!r}.")

    results = []
    for name in volumes or source_volumes:
        copy = partial(copy_volume, source, client, source_volumes[name])
        results.append(_run_copy("volume", name, copy, progress, dry_run))
    for sandbox_id in sandbox_ids:
        copy = partial(copy_sandbox, source, client, sandbox_id, options)
        results.append(_run_copy("sandbox", sandbox_id, copy, progress, dry_run))
    _print_copy_results(results, dry_run, as_json)
    _exit_with_failures([f"{result.source}: {result.error}" for result in results if result.error])


def _normalise_guest_path(path: str) -> str:
    relative_path = posixpath.normpath(path).strip("/")
    if not path.startswith("/") or not relative_path:
        raise click.UsageError(f"--path {path} is not an absolute path below the root.")
    return f"/{relative_path}"


def _require_own_team(client: ApiClient) -> str:
    """Return the name of the key's team. Refuse to act as another, since E2B's routes would ignore that."""
    caller = client.get("/v1/me")
    if caller["team"]["name"] != caller["key"]["team"]:
        raise HostError(
            "This command cannot act as another team with --team. Set HULLBOX_API_KEY to a key of that team."
        )
    return str(caller["team"]["name"])


def _read_source_key() -> str:
    if key := os.environ.get("HULLBOX_SOURCE_KEY"):
        return key
    if not sys.stdin.isatty():
        raise HostError("Set HULLBOX_SOURCE_KEY to the source's API key.")
    return str(click.prompt("The source's API key", hide_input=True, err=True))


def _run_copy(
    kind: str, name: str, copy: Callable[[MigrationRun, CopyResult], None], progress: ProgressFile, dry_run: bool
) -> CopyResult:
    """Copy one volume or sandbox. A failure goes into the result, so that the others are still copied."""
    result = CopyResult(kind, name)
    try:
        with step(printable(f"{'Checking' if dry_run else 'Copying'} the {kind} {name}")) as report:
            copy(MigrationRun(progress, dry_run, report), result)
    except HullboxError as error:
        result.error = str(error)
    return result


def _print_copy_results(results: list[CopyResult], dry_run: bool, as_json: bool) -> None:
    copied_heading = "TO COPY" if dry_run else "COPIED"
    success = "ready" if dry_run else "verified"
    columns: Columns = {
        **{name.upper(): itemgetter(name) for name in ("kind", "source", "target", "files")},
        copied_heading: lambda result: f"{result['copied_files']} ({format_size(result['copied_bytes'])})",
        "STATUS": lambda result: "failed" if result["error"] else success,
    }
    print_records(map(asdict, results), columns, as_json=as_json)
    for result in results:
        for note in result.left_behind[:_MAX_NOTES_SHOWN]:
            print_status(f"Not copied from {result.source}: {note}")
        hidden_count = len(result.left_behind) - _MAX_NOTES_SHOWN
        if hidden_count > 0:
            print_status(f"Not copied from {result.source}: {hidden_count} more, which --json lists")
    print_status(_WHAT_CANNOT_MOVE)


def _exit_with_failures(failures: list[str]) -> None:
    for failure in failures:
        click.echo(printable_lines(f"Error: {failure}"), err=True)
    sys.exit(1 if failures else 0)
