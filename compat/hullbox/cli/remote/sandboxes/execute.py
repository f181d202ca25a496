"""Defines `hullbox run`, `hullbox exec` and `hullbox shell`, which run a command in a sandbox."""

import json
import shlex
import sys
import uuid
from contextlib import suppress
from typing import Any

import click

from hullbox.cli.connection import with_client
from hullbox.cli.options import Duration, given_fields, json_option, pairs_option
from hullbox.cli.progress import quiet_step
from hullbox.cli.remote.sandboxes.attach import attach_streams, attach_terminal, terminal_size
from hullbox.cli.remote.sandboxes.lifecycle import resolve_sandbox
from hullbox.cli.remote.sandboxes.timeline import LEVELS
from hullbox.client.api import ApiClient, Json
from hullbox.client.commands import SandboxCommand
from hullbox.domain.errors import HostError

# Whatever follows the first argument belongs to the sandbox's command, even if it looks like one of our flags.
_FLAGS_COME_FIRST = {"allow_interspersed_args": False}
_user_option = click.option("--user", "-u", help="Run the command as this user. [default: the template's user]")
_workdir_option = click.option(
    "--workdir", "-w", "cwd", help="Run the command in this directory. [default: the template's directory]"
)
_stdin_option = click.option("--stdin", "-i", is_flag=True, help="Pass standard input to the command.")
_timeout_option = click.option(
    "--timeout", "timeout_seconds", type=Duration(), help="Kill the command after this long, and exit with status 124."
)
_env_option = pairs_option("--env", "-e", help="Set an environment variable.")


@click.command(context_settings=_FLAGS_COME_FIRST)
@with_client
@click.option("--template", "-t", default="base", show_default=True, help="Create the sandbox from this template.")
@click.option("--name", help="Give the sandbox this name, which other commands take in place of its id.")
@click.option("--reuse", is_flag=True, help="If a sandbox has that name, use it as it is. This implies --keep.")
@click.option("--vcpus", type=int, help="Give the sandbox this many virtual CPUs. [default: the template's]")
@click.option("--memory-mib", type=int, help="Give the sandbox this much memory. [default: the template's]")
@click.option("--disk-mib", type=int, help="Grow the sandbox's disk to this size. [default: the template's]")
@click.option("--lifetime", type=Duration(), help="Delete the sandbox after this long, such as 15m. [default: never]")
@_timeout_option
@_env_option
@pairs_option("--metadata", "-m", help="Add an entry to the sandbox's metadata.")
@pairs_option("--volume", "-v", help="Mount the volume NAME at the path VALUE.")
@click.option("--allow", multiple=True, metavar="HOST", help="Let the sandbox reach only this host. May be repeated.")
@click.option("--no-network", is_flag=True, help="Let the sandbox reach no host.")
@click.option("--inherit-network", is_flag=True, help="Let it reach the hosts that its snapshot's source could reach.")
@click.option("--timeline", type=LEVELS, help="Record this much in the sandbox's timeline. [default: the team's level]")
@click.option("--keep", is_flag=True, help="Keep the sandbox after the command has ended.")
@_user_option
@_workdir_option
@_stdin_option
@json_option
@click.argument("command", nargs=-1)
def run(
    client: ApiClient,
    command: tuple[str, ...],
    template: str,
    name: str | None,
    reuse: bool,
    vcpus: int | None,
    memory_mib: int | None,
    disk_mib: int | None,
    lifetime: int | None,
    env: dict[str, str],
    metadata: dict[str, str],
    volume: dict[str, str],
    allow: tuple[str, ...],
    no_network: bool,
    inherit_network: bool,
    timeline: str | None,
    keep: bool,
    as_json: bool,
    **command_fields: Any,
) -> None:
    """Create a sandbox, run COMMAND in it, and delete the sandbox.

    This exits with the command's status. With no COMMAND, it keeps the sandbox and prints its id.
    """
    if any(command_fields.values()) and not command:
        raise click.UsageError(
            "--user, --workdir, --stdin and --timeout need a command. To limit the sandbox's time, pass --lifetime."
        )
    if reuse and name is None:
        raise click.UsageError("--reuse needs --name.")
    request = {
        **given_fields(name=name, if_exists="reuse" if reuse else None),
        "template": template,
        **given_fields(vcpus=vcpus, memory_mib=memory_mib, disk_mib=disk_mib, inherit_network=inherit_network or None),
        **given_fields(timeline={"level": timeline} if timeline else None),
        "timeout_seconds": lifetime,
        "env": env,
        "metadata": metadata,
        "volumes": {path: name for name, path in volume.items()},
        "network": {"default": "deny", "allow": allow} if allow or no_network else None,
    }
    sandbox = _create_sandbox(client, request)
    if not command:
        click.echo(json.dumps(sandbox) if as_json else sandbox["id"])
        return
    try:
        if keep:
            click.echo(sandbox["id"], err=True)
        status = _run_command(client, sandbox["id"], command, command_fields, as_json)
    finally:
        if not keep and not reuse:
            with suppress(HostError):  # Its timeout may have deleted it, and then the command's error says more.
                client.call("DELETE", f"/v1/sandboxes/{sandbox['id']}")
    sys.exit(status)


@click.command("exec", context_settings=_FLAGS_COME_FIRST)
@with_client
@_env_option
@_user_option
@_workdir_option
@_stdin_option
@_timeout_option
@json_option
@click.argument("sandbox")
@click.argument("command", nargs=-1, required=True)
def execute(client: ApiClient, sandbox: str, command: tuple[str, ...], as_json: bool, **command_fields: Any) -> None:
    """Run COMMAND in an existing sandbox, and exit with its status.

    A single argument is run as a shell script. Several arguments are a program and its arguments.
    """
    sys.exit(_run_command(client, resolve_sandbox(client, sandbox), command, command_fields, as_json))


@click.command()
@with_client
@_user_option
@_workdir_option
@click.argument("sandbox")
def shell(client: ApiClient, sandbox: str, **command_fields: Any) -> None:
    """Open an interactive shell in a sandbox."""
    if not sys.stdin.isatty():
        raise HostError("A shell needs a terminal. To feed it a script, use `hullbox exec -i SANDBOX bash`.")
    columns, rows = terminal_size()
    terminal = {"columns": columns, "rows": rows}
    sandbox_id = resolve_sandbox(client, sandbox)
    command = SandboxCommand(client, sandbox_id, command="exec bash -l", terminal=terminal, **command_fields)
    sys.exit(attach_terminal(command))


def _create_sandbox(client: ApiClient, request: Json) -> Json:
    """Create a sandbox, and leave none behind if the user interrupts that."""
    headers = {"Idempotency-Key": uuid.uuid4().hex}
    try:
        with quiet_step("Creating a sandbox"):
            sandbox: Json = client.call("POST", "/v1/sandboxes", request, headers=headers)
    except KeyboardInterrupt:
        if "if_exists" in request:  # Someone else may be using the sandbox.
            raise
        # The server finishes creating it anyway. The same request with the same key returns that sandbox.
        sandbox = client.call("POST", "/v1/sandboxes", request, headers=headers)
        client.call("DELETE", f"/v1/sandboxes/{sandbox['id']}")
        raise
    return sandbox


def _run_command(client: ApiClient, sandbox_id: str, words: tuple[str, ...], fields: Json, as_json: bool) -> int:
    command = SandboxCommand(client, sandbox_id, command=_shell_script(words), **fields)
    return attach_streams(command, send_stdin=fields["stdin"], as_json=as_json)


def _shell_script(words: tuple[str, ...]) -> str:
    if words[0] == "--":
        words = words[1:]
    if not words:
        raise click.UsageError("A command must follow --.")
    if words[0].startswith("-"):
        raise click.UsageError(f"{words[0]} is taken for the command. Options go before the sandbox and the command.")
    return words[0] if len(words) == 1 else shlex.join(words)
