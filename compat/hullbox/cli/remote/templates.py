"""`hullbox templates`."""

import json
from pathlib import Path
from typing import Any

import click

from hullbox.cli.options import json_option, pairs_option, with_remote
from hullbox.cli.output import Json, plain, show, when
from hullbox.client.api import ApiClient, path_segment
from hullbox.domain.errors import HostError
from hullbox.migrate import building
from hullbox.migrate.projects import Project

build_arg_option = pairs_option("--build-arg", "arguments", help="A value for one of the Dockerfile's ARGs.")


def say(line: str) -> None:
    click.echo(plain(line.expandtabs()), err=True)


@click.group()
def templates() -> None:
    """List, build and delete templates and snapshots."""


@templates.command("list")
@with_remote
@json_option
def list_templates(remote: ApiClient, as_json: bool) -> None:
    """List the team's templates and snapshots."""

    def latest(template: Json) -> Json:
        return next(iter(template["builds"]), {})

    show(
        remote.pages("/v1/templates", "templates"),
        as_json,
        {
            "ID": lambda one: one["id"],
            "NAME": lambda one: one["name"],
            "TAGS": lambda one: ",".join(one["tags"]),
            "LAST BUILD": lambda one: "snapshot" if latest(one).get("snapshot") else latest(one).get("status"),
            "CPUS": lambda one: latest(one).get("vcpus"),
            "MEMORY": lambda one: f"{latest(one).get('memory_mib', 0)} MiB",
            "STARTS": lambda one: one["spawn_count"],
            "CREATED": lambda one: when(one["created_at"]),
        },
    )
    if not as_json:
        click.echo(f"Built in: {', '.join(remote.get('/v1/templates', limit=1)['built_in'])}", err=True)


@templates.command()
@with_remote
@click.argument("name")
@click.argument("folder", default=".", type=click.Path(path_type=Path, exists=True, file_okay=False))
@click.option(
    "--file", "-f", "dockerfile", type=click.Path(path_type=Path), help="[default: FOLDER/e2b.Dockerfile or Dockerfile]"
)
@click.option("--start", "start_command", default="", help="What runs when it boots. [default: its CMD]")
@click.option("--ready", "ready_command", default="", help="A command that succeeds once it is ready.")
@click.option("--vcpus", type=int, default=2, show_default=True)
@click.option("--memory-mib", type=int, default=1024, show_default=True)
@build_arg_option
@click.option("--docker", "as_docker", is_flag=True, help="Build it as Docker would, and not as an SDK's steps.")
@click.option("--no-cache", is_flag=True, help="Run every step again.")
@json_option
def build(
    remote: ApiClient,
    folder: Path,
    dockerfile: Path | None,
    arguments: dict[str, str],
    as_docker: bool,
    no_cache: bool,
    as_json: bool,
    **fields: Any,
) -> None:
    """Build a template from a Dockerfile."""
    project = Project(folder, dockerfile or Project.dockerfile_in(folder), **fields)
    builder = building.build if as_docker else building.build_as_steps
    built = builder(remote, project, arguments, say, cache=not no_cache)
    click.echo(json.dumps(built) if as_json else built["template_id"])


@templates.command()
@with_remote
@click.argument("template")
def logs(remote: ApiClient, template: str) -> None:
    """Print the log of a template's last build, until that has ended."""
    if not (builds := remote.get(f"/v1/templates/{path_segment(template)}")["builds"]):
        raise HostError(f"{template} has no build.")
    building.follow(remote, builds[0], lambda line: click.echo(plain(line.expandtabs())))


@templates.command()
@with_remote
@click.argument("template")
@click.argument("size", metavar="SIZE|default")
@json_option
def pool(remote: ApiClient, template: str, size: str, as_json: bool) -> None:
    """Keep at least SIZE spare VMs of a template ready. It needs an admin key."""
    if size != "default" and not (size.isascii() and size.isdecimal()):
        raise click.UsageError("SIZE is a whole number, or default.")
    changed = remote.call(
        "PUT", f"/v1/pools/{path_segment(template)}", {"min_size": None if size == "default" else int(size)}
    )
    click.echo(
        json.dumps(changed) if as_json else f"The pool keeps {changed['min_size']}, and has {changed['ready']} ready."
    )


@templates.command()
@with_remote
@click.argument("template")
def rm(remote: ApiClient, template: str) -> None:
    """Delete a template or a snapshot, with all of its tags."""
    remote.call("DELETE", f"/v1/templates/{path_segment(template)}")
    click.echo("Deleted.")
