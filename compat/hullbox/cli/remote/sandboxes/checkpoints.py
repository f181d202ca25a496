"""Defines `hullbox checkpoint`, `hullbox checkpoints` and `hullbox rollback`."""

import json

import click

from hullbox.cli.connection import with_client
from hullbox.cli.options import Duration, given_fields, json_option
from hullbox.cli.output import Columns, format_relative_time, print_json, print_records
from hullbox.cli.progress import quiet_step
from hullbox.cli.remote.sandboxes.lifecycle import resolve_sandbox
from hullbox.client.api import ApiClient, path_segment
from hullbox.client.error_text import printable
from hullbox.domain.sandboxes.checkpoint import CheckpointPolicy

_COLUMNS: Columns = {
    "ID": lambda record: record["id"],
    "NAME": lambda record: record["name"],
    "TRIGGER": lambda record: record["trigger"],
    "PARENT": lambda record: record["parent_id"],
    "CREATED": lambda record: format_relative_time(record["created_at"]),
}


def _sandbox_path(client: ApiClient, sandbox: str) -> str:
    return f"/v1/sandboxes/{resolve_sandbox(client, sandbox)}"


@click.command()
@with_client
@click.argument("sandbox")
@click.argument("name", required=False)
@json_option
def checkpoint(client: ApiClient, sandbox: str, name: str | None, as_json: bool) -> None:
    """Save a sandbox's memory, processes and disk as a checkpoint, and print its id.

    `hullbox rollback` returns the sandbox to it, and `hullbox checkpoints list` lists them all.
    """
    with quiet_step("Saving"):
        taken = client.call("POST", f"{_sandbox_path(client, sandbox)}/checkpoints", {"name": name})
    click.echo(json.dumps(taken) if as_json else taken["id"])


@click.command()
@with_client
@click.argument("sandbox")
@click.argument("id_or_name", metavar="CHECKPOINT")
@json_option
def rollback(client: ApiClient, sandbox: str, id_or_name: str, as_json: bool) -> None:
    """Return a sandbox to one of its checkpoints.

    Whatever has happened in the sandbox since is lost, unless another checkpoint has it. Volumes are not rolled back.
    """
    with quiet_step("Rolling back"):
        result = client.call("POST", f"{_sandbox_path(client, sandbox)}/rollback", {"checkpoint": id_or_name})
    click.echo(json.dumps(result) if as_json else f"{result['id']} is back at {printable(id_or_name)}")


@click.group()
def checkpoints() -> None:
    """List, name and delete a sandbox's checkpoints, or have it take them by itself.

    To take one now, use `hullbox checkpoint`.
    """


@checkpoints.command("list")
@with_client
@click.argument("sandbox")
@json_option
def list_checkpoints(client: ApiClient, sandbox: str, as_json: bool) -> None:
    """List a sandbox's checkpoints, oldest first."""
    print_records(client.get(f"{_sandbox_path(client, sandbox)}/checkpoints")["checkpoints"], _COLUMNS, as_json=as_json)


@checkpoints.command()
@with_client
@click.argument("sandbox")
@click.argument("id_or_name", metavar="CHECKPOINT")
@click.argument("name")
@json_option
def rename(client: ApiClient, sandbox: str, id_or_name: str, name: str, as_json: bool) -> None:
    """Give a checkpoint a name. An automatic checkpoint that has one is kept until you delete it."""
    path = f"{_sandbox_path(client, sandbox)}/checkpoints/{path_segment(id_or_name)}"
    renamed = client.call("PATCH", path, {"name": name})
    click.echo(json.dumps(renamed) if as_json else renamed["id"])


@checkpoints.command()
@with_client
@click.argument("sandbox")
@click.argument("ids_or_names", metavar="CHECKPOINT...", nargs=-1, required=True)
def rm(client: ApiClient, sandbox: str, ids_or_names: tuple[str, ...]) -> None:
    """Delete checkpoints."""
    path = _sandbox_path(client, sandbox)
    for id_or_name in ids_or_names:
        client.call("DELETE", f"{path}/checkpoints/{path_segment(id_or_name)}")


@checkpoints.command()
@with_client
@click.argument("sandbox")
@click.option("--before-commands", is_flag=True, help="Take a checkpoint before each command.")
@click.option("--every", type=Duration(), help="Take a checkpoint this often, such as 5m, while the sandbox is in use.")
@click.option("--keep", type=int, help=f"Keep this many automatic checkpoints. [default: {CheckpointPolicy.keep}]")
@click.option("--off", is_flag=True, help="Take no more checkpoints automatically.")
@json_option
def auto(
    client: ApiClient,
    sandbox: str,
    before_commands: bool,
    every: int | None,
    keep: int | None,
    off: bool,
    as_json: bool,
) -> None:
    """Have a sandbox take checkpoints by itself. This replaces its earlier setting."""
    if off == (before_commands or every is not None):
        raise click.UsageError("Give --before-commands, --every or both, or else give --off.")
    setting = given_fields(before_commands=before_commands, interval_seconds=every, keep=keep)
    changed = client.call("PATCH", _sandbox_path(client, sandbox), {"auto_checkpoints": setting})["auto_checkpoints"]
    if as_json:
        print_json(changed)
    else:
        click.echo(f"Automatic checkpoints: {CheckpointPolicy(**changed)}.")
