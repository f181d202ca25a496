"""Defines `hullbox templates`. Its builds use `hullbox.migrate`, which knows how to send a Dockerfile to a server."""

import json
from pathlib import Path
from typing import Any

import click

from hullbox.cli.connection import with_client
from hullbox.cli.options import given_fields, json_option, pairs_option
from hullbox.cli.output import Columns, format_relative_time, print_json, print_records, print_status
from hullbox.client.api import ApiClient, Json, path_segment
from hullbox.client.error_text import printable
from hullbox.domain.errors import HostError
from hullbox.migrate import building
from hullbox.migrate.projects import Project

build_arg_option = pairs_option("--build-arg", "arguments", help="Give a value to one of the Dockerfile's ARGs.")


def _latest_build(template: Json) -> Json:
    return next(iter(template["builds"]), {})


def _format_build_status(template: Json) -> str | None:
    latest = _latest_build(template)
    return "snapshot" if latest.get("snapshot") else latest.get("status")


_COLUMNS: Columns = {
    "ID": lambda template: template["id"],
    "NAME": lambda template: template["name"],
    "TAGS": lambda template: ",".join(template["tags"]),
    "LAST BUILD": _format_build_status,
    "CPUS": lambda template: _latest_build(template).get("vcpus"),
    "MEMORY": lambda template: f"{_latest_build(template).get('memory_mib', 0)} MiB",
    "STARTS": lambda template: template["spawn_count"],
    "CREATED": lambda template: format_relative_time(template["created_at"]),
}


@click.group()
def templates() -> None:
    """List, build and delete templates and snapshots."""


@templates.command("list")
@with_client
@json_option
def list_templates(client: ApiClient, as_json: bool) -> None:
    """List the team's templates and snapshots."""
    print_records(client.list_all("/v1/templates", "templates"), _COLUMNS, as_json=as_json)
    if not as_json:
        built_in = client.get("/v1/templates", limit=1)["built_in"]
        click.echo(f"Built in: {', '.join(built_in)}", err=True)


@templates.command()
@with_client
@click.argument("name")
@click.argument(
    "directory", metavar="[DIRECTORY]", default=".", type=click.Path(path_type=Path, exists=True, file_okay=False)
)
@click.option(
    "--file",
    "-f",
    "dockerfile",
    type=click.Path(path_type=Path),
    help="Build this Dockerfile. [default: e2b.Dockerfile or Dockerfile in DIRECTORY]",
)
@click.option(
    "--start", "start_command", default="", help="Run this command when the template boots. [default: its CMD]"
)
@click.option("--ready", "ready_command", default="", help="Count the template as ready once this command succeeds.")
@click.option("--vcpus", type=int, default=2, show_default=True, help="Give each sandbox this many virtual CPUs.")
@click.option("--memory-mib", type=int, default=1024, show_default=True, help="Give each sandbox this much memory.")
@click.option("--max-vcpus", type=int, help="Let a sandbox ask for from 1 to this many virtual CPUs.")
@click.option("--max-memory-mib", type=int, help="Let a sandbox ask for up to this much memory, in steps of 128 MiB.")
@click.option("--min-free-disk-mib", type=int, help="Grow the disk until this much of it is free.")
@build_arg_option
@click.option(
    "--docker",
    "as_docker",
    is_flag=True,
    help="Follow Docker's rules for the Dockerfile, instead of those of E2B's SDK.",
)
@click.option("--no-cache", is_flag=True, help="Run every step again, even if its result is cached.")
@json_option
def build(
    client: ApiClient,
    directory: Path,
    dockerfile: Path | None,
    arguments: dict[str, str],
    as_docker: bool,
    no_cache: bool,
    as_json: bool,
    **template_fields: Any,
) -> None:
    """Build the template NAME from a Dockerfile, and print its id.

    The Dockerfile takes its files from DIRECTORY, which is the current directory by default.
    """
    project = Project(directory, dockerfile or Project.dockerfile_in(directory), **template_fields)
    build_project = building.build if as_docker else building.build_as_steps
    finished_build = build_project(client, project, arguments, print_status, cache=not no_cache)
    click.echo(json.dumps(finished_build) if as_json else finished_build["template_id"])


@templates.command()
@with_client
@click.argument("template")
def logs(client: ApiClient, template: str) -> None:
    """Print the log of a template's latest build.

    If that build is still running, this follows the log until it ends.
    """
    builds = client.get(f"/v1/templates/{path_segment(template)}")["builds"]
    if not builds:
        raise HostError(f"{template} has no build.")
    building.follow(client, builds[0], lambda line: click.echo(printable(line.expandtabs())))


@templates.command()
@with_client
@click.argument("template")
@click.argument("size", metavar="SIZE|default")
@click.option("--vcpus", type=int, help="Set the pool of VMs with this many virtual CPUs. [default: the template's]")
@click.option("--memory-mib", type=int, help="Set the pool of VMs with this much memory. [default: the template's]")
@json_option
def pool(client: ApiClient, template: str, size: str, as_json: bool, **vm_size: int | None) -> None:
    """Keep at least SIZE warm VMs of a template.

    A warm VM is started in advance, so that creating a sandbox does not wait for one. This needs an admin key.
    """
    if size != "default" and not (size.isascii() and size.isdecimal()):
        raise click.UsageError("SIZE is a whole number, or default.")
    min_size = None if size == "default" else int(size)
    body = {"min_size": min_size, **given_fields(**vm_size)}
    updated_pool = client.call("PUT", f"/v1/pools/{path_segment(template)}", body)
    if as_json:
        print_json(updated_pool)
    else:
        click.echo(f"The pool keeps {updated_pool['min_size']}, and has {updated_pool['ready']} ready.")


@templates.command()
@with_client
@click.argument("template")
def rm(client: ApiClient, template: str) -> None:
    """Delete a template or a snapshot, with all of its tags."""
    client.call("DELETE", f"/v1/templates/{path_segment(template)}")
    click.echo("Deleted.")
