"""`hullbox migrate`."""

import os
import posixpath
import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from operator import itemgetter
from pathlib import Path

import click

from hullbox.cli.options import json_option, pairs_option, with_remote
from hullbox.cli.output import Json, plain, show, size
from hullbox.cli.progress import step
from hullbox.cli.remote.templates import build_arg_option, say
from hullbox.client.api import ApiClient, ApiError, NoServerError
from hullbox.domain.errors import HostError, HullboxError, InvalidError
from hullbox.migrate import building, e2b_api, projects
from hullbox.migrate.progress import CopyResult, MigrationRun, ProgressFile
from hullbox.migrate.sandboxes import Choice, copy_sandbox
from hullbox.migrate.volumes import copy_volume

_CANNOT_MOVE = (
    "What cannot move: a sandbox's memory, running processes, id and environment variables, and its files outside the "
    "chosen directories; snapshots; the values of secrets; and the times of volumes' files."
)
_SHOWN_NOTES = 20
_dry_run_option = click.option("--dry-run", is_flag=True, help="Check, and say what would be done.")


@click.group()
def migrate() -> None:
    """Bring templates and data here from hosted E2B."""


@migrate.command()
@with_remote
@click.argument("folder", type=click.Path(path_type=Path, exists=True, file_okay=False))
@build_arg_option
@_dry_run_option
@json_option
def templates(remote: ApiClient, folder: Path, arguments: dict[str, str], dry_run: bool, as_json: bool) -> None:
    """Build each e2b.toml and e2b.Dockerfile project under FOLDER, with its name and its template id."""
    if not (paths := list(projects.find(folder))):
        raise HostError(f"{folder} holds no e2b.toml or e2b.Dockerfile. For templates in code, see docs/migration.md.")
    rows: list[Json] = []
    for path in paths:
        row: Json = {"path": str(path), "name": None, "template_id": None, "status": "failed", "error": None}
        row["notes"] = []
        try:
            project = projects.Project.read(path)
            if twins := [other["path"] for other in rows if other["name"] == project.name]:
                raise InvalidError(f"{twins[0]} has the name {project.name} too")
            row |= {"name": project.name, "template_id": project.template_id or None}
            row["notes"] = building.unused_settings(project, arguments)
            for note in row["notes"]:
                say(f"Note: {path}: {note}")
            if dry_run:
                row |= {"status": "would build", "build": building.request_for(project, arguments)}
            else:
                say(f"Building {project.name} from {path}")
                row |= {
                    "status": "built",
                    "template_id": building.build(remote, project, arguments, say)["template_id"],
                }
        except NoServerError:
            raise
        except HullboxError as error:
            row["error"] = str(error)
        rows.append(row)
    show(rows, as_json, {name.upper(): itemgetter(name) for name in ("name", "template_id", "status", "path")})
    _end([f"{row['name'] or row['path']}: {row['error']}" for row in rows if row["error"]])


@migrate.command()
@with_remote
@click.option(
    "--from", "source_url", required=True, metavar="URL", help="The source's API. Its key is in HULLBOX_SOURCE_KEY."
)
@click.option("--volume", "volumes", multiple=True, metavar="NAME", help="Only this volume. May be repeated.")
@click.option("--no-volumes", is_flag=True, help="Copy no volume.")
@click.option(
    "--path", "paths", multiple=True, metavar="DIR", help="A directory to copy from sandboxes. May be repeated."
)
@click.option("--sandbox", "sandbox_ids", multiple=True, metavar="ID", help="Only this sandbox. May be repeated.")
@pairs_option("--metadata", "-m", help="Only sandboxes with this entry.")
@click.option("--template", help="Make the new sandboxes from this. [default: the one with the same id or name]")
@click.option("--wake-paused", is_flag=True, help="Resume paused sandboxes at the source, and pause them again.")
@click.option(
    "--state",
    type=click.Path(path_type=Path, dir_okay=False),
    default="hullbox-migration.jsonl",
    show_default=True,
    help="Where progress is kept.",
)
@_dry_run_option
@json_option
def data(
    remote: ApiClient,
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
    """Copy volumes, and with --path directories of sandboxes. Run it again to go on, or to catch up."""
    if (sandbox_ids or metadata) and not paths:
        raise click.UsageError("Name the sandboxes' directories with --path, as in --path /home/user.")
    if wrong := [path for path in paths if not path.startswith("/") or not posixpath.normpath(path).strip("/")]:
        raise click.UsageError(f"--path {wrong[0]} is not an absolute path below the root.")
    if (team := remote.get("/v1/me"))["team"]["name"] != team["key"]["team"]:
        raise HostError("This uses E2B's routes, which know no --team. Set HULLBOX_API_KEY to a key of that team.")
    source = ApiClient(source_url, _source_key())
    journal = ProgressFile(state, source.url, f"{remote.url} as {team['team']['name']}")
    choice = Choice(["/" + posixpath.normpath(path).lstrip("/") for path in paths], template, wake_paused)
    jobs: list[tuple[CopyResult, Callable[[MigrationRun, CopyResult], None]]] = []
    try:
        found = {} if no_volumes else {volume["name"]: volume for volume in source.get("/volumes")}
        chosen = sandbox_ids or [one["sandboxID"] for one in (e2b_api.sandboxes(source, metadata) if paths else ())]
    except ApiError as error:
        raise HostError(f"The source refused: {error}") from None
    if unknown := set(volumes) - found.keys():
        raise HostError(f"The source has no volume named {unknown.pop()!r}.")
    jobs += [
        (CopyResult("volume", name), partial(copy_volume, source, remote, found[name])) for name in volumes or found
    ]
    jobs += [(CopyResult("sandbox", name), partial(copy_sandbox, source, remote, name, choice)) for name in chosen]
    for outcome, work in jobs:
        try:
            with step(plain(f"{'Checking' if dry_run else 'Copying'} the {outcome.kind} {outcome.source}")) as report:
                work(MigrationRun(journal, dry_run, report), outcome)
        except HullboxError as error:
            outcome.error = str(error)
    _tell([outcome for outcome, _ in jobs], dry_run, as_json)


def _source_key() -> str:
    if key := os.environ.get("HULLBOX_SOURCE_KEY"):
        return key
    if not sys.stdin.isatty():
        raise HostError("Set HULLBOX_SOURCE_KEY to the source's API key.")
    return str(click.prompt("The source's API key", hide_input=True, err=True))


def _tell(outcomes: list[CopyResult], dry_run: bool, as_json: bool) -> None:
    columns: dict[str, Callable[[Json], object]] = {
        **{name.upper(): itemgetter(name) for name in ("kind", "source", "target", "files")},
        "TO COPY" if dry_run else "COPIED": lambda one: f"{one['copied_files']} ({size(one['copied_bytes'])})",
        "STATUS": lambda one: "failed" if one["error"] else "ready" if dry_run else "verified",
    }
    show(map(asdict, outcomes), as_json, columns)
    for outcome in outcomes:
        for note in outcome.left_behind[:_SHOWN_NOTES]:
            say(f"Not copied from {outcome.source}: {note}")
        if (more := len(outcome.left_behind) - _SHOWN_NOTES) > 0:
            say(f"Not copied from {outcome.source}: {more} more, which --json lists")
    say(_CANNOT_MOVE)
    _end([f"{outcome.source}: {outcome.error}" for outcome in outcomes if outcome.error])


def _end(failures: list[str]) -> None:
    for failure in failures:
        click.echo("\n".join(map(plain, f"Error: {failure}".split("\n"))), err=True)
    sys.exit(int(bool(failures)))
