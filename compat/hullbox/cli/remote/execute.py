"""`hullbox run`, `exec` and `shell`."""

import json
import os
import shlex
import shutil
import signal
import sys
import termios
import threading
import tty
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import click

from hullbox.cli.options import Duration, json_option, pairs_option, with_remote
from hullbox.cli.progress import quiet_step
from hullbox.cli.remote.sandboxes import resolve
from hullbox.client.api import ApiClient, ApiError, ConnectionLostError
from hullbox.client.commands import Command
from hullbox.domain.errors import HostError

_INPUT_BYTES = 256 * 1024
_TIMED_OUT = 124
_OWN_ARGUMENTS_FIRST = {"allow_interspersed_args": False}
_user_option = click.option("--user", "-u", help="Who runs it. [default: the template's user]")
_cwd_option = click.option("--workdir", "-w", "cwd", help="Where it runs. [default: the template's directory]")
_stdin_option = click.option("--stdin", "-i", is_flag=True, help="Pass standard input to it.")
_timeout_option = click.option(
    "--timeout", "timeout_seconds", type=Duration(), help="Kill the command after this, and exit with 124."
)
_env_option = pairs_option("--env", "-e", help="An environment variable.")


@click.command(context_settings=_OWN_ARGUMENTS_FIRST)
@with_remote
@click.option("--template", "-t", default="base", show_default=True)
@click.option("--lifetime", type=Duration(), help="Delete the sandbox after this. [default: never]")
@_timeout_option
@_env_option
@pairs_option("--metadata", "-m", help="A label.")
@pairs_option("--volume", "-v", help="A volume's name, and the path to mount it at.")
@click.option("--allow", multiple=True, metavar="HOST", help="Allow only this host. May be repeated.")
@click.option("--no-network", is_flag=True, help="Allow no host.")
@click.option("--keep", is_flag=True, help="Keep the sandbox after the command.")
@_user_option
@_cwd_option
@_stdin_option
@json_option
@click.argument("command", nargs=-1)
def run(
    remote: ApiClient,
    command: tuple[str, ...],
    volume: dict[str, str],
    allow: tuple[str, ...],
    no_network: bool,
    keep: bool,
    as_json: bool,
    **fields: Any,
) -> None:
    """Run a command in a new sandbox, and delete that. With no command, keep the sandbox and print its id."""
    how = {name: fields.pop(name) for name in ("user", "cwd", "stdin", "timeout_seconds")}
    if any(how.values()) and not command:
        raise click.UsageError(
            "--user, --workdir, --stdin and --timeout are for a command. A sandbox has a --lifetime."
        )
    fields["timeout_seconds"] = fields.pop("lifetime")
    fields["volumes"] = {path: name for name, path in volume.items()}
    fields["network"] = {"default": "deny", "allow": allow} if allow or no_network else None
    create = partial(remote.call, "POST", "/v1/sandboxes", fields, headers={"Idempotency-Key": uuid.uuid4().hex})
    try:
        with quiet_step("Creating a sandbox"):
            sandbox = create()
    except KeyboardInterrupt:
        remote.call("DELETE", f"/v1/sandboxes/{create()['id']}")  # The server goes on with it.
        raise
    if not command:
        return click.echo(json.dumps(sandbox) if as_json else sandbox["id"])
    try:
        if keep:
            click.echo(sandbox["id"], err=True)
        status = _execute(remote, sandbox["id"], _script(command), as_json, **how)
    finally:
        if not keep:
            with suppress(HostError):  # Its timeout may have done so, and the command's error says more.
                remote.call("DELETE", f"/v1/sandboxes/{sandbox['id']}")
    sys.exit(status)


@click.command("exec", context_settings=_OWN_ARGUMENTS_FIRST)
@with_remote
@_env_option
@_user_option
@_cwd_option
@_stdin_option
@_timeout_option
@json_option
@click.argument("sandbox")
@click.argument("command", nargs=-1, required=True)
def execute(remote: ApiClient, sandbox: str, command: tuple[str, ...], as_json: bool, **fields: Any) -> None:
    """Run a command in a sandbox, and exit as it does. One argument is a shell script, and several are words."""
    sys.exit(_execute(remote, resolve(remote, sandbox), _script(command), as_json, **fields))


@click.command()
@with_remote
@_user_option
@_cwd_option
@click.argument("sandbox")
def shell(remote: ApiClient, sandbox: str, **fields: Any) -> None:
    """Open a terminal in a sandbox."""
    if not sys.stdin.isatty():
        raise HostError("A shell needs a terminal. To feed it a script, use `hullbox exec -i SANDBOX bash`.")
    columns, rows = shutil.get_terminal_size()
    terminal = {"columns": columns, "rows": rows}
    command = Command(remote, resolve(remote, sandbox), command="exec bash -l", terminal=terminal, **fields)
    signal.signal(signal.SIGWINCH, lambda *_: _aside(command.resize, *shutil.get_terminal_size()))
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        with _raw_terminal():
            _aside(_type, command)
            status = command.follow(_write, lambda: None)["code"]
    except (KeyboardInterrupt, OSError, termios.error):
        command.signal(signal.SIGHUP)
        raise
    sys.exit(status)


def _script(words: tuple[str, ...]) -> str:
    if not (words := words[1:] if words[0] == "--" else words):
        raise click.UsageError("A command must follow --.")
    if words[0].startswith("-"):
        raise click.UsageError(f"{words[0]} is taken for the command. Options go before the sandbox and the command.")
    return words[0] if len(words) == 1 else shlex.join(words)


def _execute(remote: ApiClient, sandbox_id: str, script: str, as_json: bool, **fields: Any) -> int:
    command, output = (
        Command(remote, sandbox_id, command=script, **fields),
        {"stdout": bytearray(), "stderr": bytearray()},
    )
    if fields["stdin"]:
        _aside(_feed, command)

    def pass_on(number: int, frame: object) -> None:
        signal.signal(number, signal.default_int_handler)  # The second time, we leave.
        _aside(command.signal, number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, pass_on)
    try:
        end = command.follow((lambda name, data: output[name].extend(data)) if as_json else _write)
    except (KeyboardInterrupt, BrokenPipeError) as error:
        with suppress(HostError):
            command.signal(signal.SIGKILL)
        return 128 + (signal.SIGPIPE if isinstance(error, BrokenPipeError) else signal.SIGINT)
    if as_json:
        click.echo(json.dumps(end | {name: data.decode(errors="replace") for name, data in output.items()}))
    return _TIMED_OUT if end["timed_out"] else int(end["code"])


def _write(name: str, data: bytes) -> None:
    while data:
        data = data[os.write(1 if name == "stdout" else 2, data) :]


def _feed(command: Command) -> None:
    try:
        while data := os.read(0, _INPUT_BYTES):
            command.send(data)
    except (ConnectionLostError, ApiError) as error:
        if isinstance(error, ApiError) and error.status < 500:
            raise
        # A part of it may have arrived, so going on could give the command a damaged input.
        click.echo("Error: Some of the input was lost, so the command is killed.", err=True)
        return command.signal(signal.SIGKILL)
    return command.send(b"")


def _type(command: Command) -> None:
    while data := os.read(0, _INPUT_BYTES):
        with suppress(HostError):  # Whoever types sees what has not arrived.
            command.send(data)


def _aside(work: Callable[..., None], *arguments: object) -> None:
    def attempt() -> None:
        with suppress(HostError, OSError):  # The command has ended, and its events say how.
            work(*arguments)

    threading.Thread(target=attempt, daemon=True).start()


@contextmanager
def _raw_terminal() -> Iterator[None]:
    before = termios.tcgetattr(0)
    try:
        tty.setraw(0, termios.TCSADRAIN)
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)
