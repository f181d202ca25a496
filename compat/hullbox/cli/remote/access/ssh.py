"""Defines `hullbox ssh`, which runs OpenSSH's client against a sandbox, configures it, and is its proxy command."""

import os
import shlex
import shutil
import signal
import sys
from pathlib import Path

import click

from hullbox.cli.connection import connect, url_from_environment
from hullbox.cli.remote.access.stdio import carry_stdio
from hullbox.cli.remote.sandboxes.lifecycle import resolve_sandbox
from hullbox.config.settings import load_settings
from hullbox.domain.errors import HostError
from hullbox.domain.sandboxes.name import SANDBOX_NAME
from hullbox.domain.sandboxes.sandbox import DEFAULT_SSH_LOGIN

_HOST_SUFFIX = ".hullbox"
# The server is known by its URL and its TLS certificate. A host key adds nothing to that, so none is remembered.
_FIXED_OPTIONS = {
    "StrictHostKeyChecking": "no",
    "UserKnownHostsFile": "/dev/null",
    "GlobalKnownHostsFile": "/dev/null",
    "LogLevel": "ERROR",
}
_PATH = click.Path(path_type=Path, readable=False)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--config", "prints_config", is_flag=True, help="Print an entry for ~/.ssh/config, and connect to nothing."
)
@click.option("--stdio", is_flag=True, help="Carry SSH over standard input and output, as that entry's proxy command.")
@click.option("--user", "-u", help="Log in as this user. [default: the template's user]")
@click.option("--tty", "-t", is_flag=True, help="Give COMMAND a terminal.")
@click.option("--option", "-o", "options", multiple=True, metavar="NAME=VALUE", help="Pass this option to ssh.")
@click.option("--url", help="Call the server at this URL. [default: HULLBOX_URL, or this host's]")
@click.option("--key-file", type=_PATH, help="Read the API key from this file. [default: the key is HULLBOX_API_KEY]")
@click.option("--team", help="Act as this team, which needs an admin key. [default: HULLBOX_TEAM, or the key's]")
@click.option("--data-dir", type=_PATH, help="Use the installation in this data directory. [default: /var/lib/hullbox]")
@click.argument("sandbox", required=False)
@click.argument("command", nargs=-1)
def ssh(
    prints_config: bool,
    stdio: bool,
    user: str | None,
    tty: bool,
    options: tuple[str, ...],
    url: str | None,
    key_file: Path | None,
    team: str | None,
    data_dir: Path | None,
    sandbox: str | None,
    command: tuple[str, ...],
) -> None:
    """Open a shell in a sandbox over SSH, or run COMMAND there and exit with its status.

    After `hullbox ssh --config >> ~/.ssh/config`, ssh, scp, rsync, git and editors reach every sandbox as the host
    SANDBOX.hullbox. With a SANDBOX, the entry is for that one alone.
    """
    if (prints_config or stdio) and (command or tty or options or (prints_config and stdio)):
        raise click.UsageError("--config and --stdio take no command, --tty or --option, and exclude each other.")
    if prints_config:
        if sandbox and not SANDBOX_NAME.fullmatch(sandbox):
            raise click.UsageError(f"{sandbox!r} is not a sandbox's name or id.")
        settings = _ssh_settings(user, _proxy_command(url, key_file, team, data_dir))
        click.echo(f"Host {sandbox or '*'}{_HOST_SUFFIX}")
        click.echo("\n".join(f"    {name} {value}" for name, value in settings.items()))
        return
    if sandbox is None:
        raise click.UsageError("Give a SANDBOX, or --config.")

    key = key_file.read_text(errors="replace").strip() if key_file else None
    if key == "":  # `connect` would fall back to another key, which may be the admin's.
        raise HostError(f"{key_file} holds no API key.")
    client = connect(url=url, team=team, data_dir=data_dir, key=key)
    if stdio:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # `ssh` gets the same Ctrl+C, and reports it.
        carry_stdio(client, f"/v1/sandboxes/{resolve_sandbox(client, sandbox.removesuffix(_HOST_SUFFIX))}/ssh")
        return
    login, _, host = sandbox.rpartition("@")
    sandbox_id = client.get(f"/v1/sandboxes/{resolve_sandbox(client, host.removesuffix(_HOST_SUFFIX))}")["id"]
    settings = _ssh_settings(user or login, _proxy_command(url, key_file, team, data_dir))
    # `ssh` keeps the first value that it gets for an option.
    all_options = [*options, *(f"{name}={value}" for name, value in settings.items())]
    flags = ["-F", os.devnull, *(f"-o{option}" for option in all_options), *(["-tt"] if tty else [])]
    _exec_ssh([*flags, "--", sandbox_id + _HOST_SUFFIX, *(command[1:] if command[:1] == ("--",) else command)])


def _exec_ssh(arguments: list[str]) -> None:
    program = shutil.which("ssh")
    if program is None:
        raise HostError("This needs OpenSSH's `ssh` on this machine. `hullbox shell` and `hullbox exec` do not.")
    os.execv(program, ["ssh", *arguments])


def _ssh_settings(user: str | None, proxy_command: str) -> dict[str, str]:
    settings = {"User": user or DEFAULT_SSH_LOGIN, "ProxyCommand": proxy_command, **_FIXED_OPTIONS}
    for value in settings.values():
        if not value.isprintable():
            raise HostError(f"{value!r} has a control character, which SSH's configuration cannot hold.")
    return settings


def _proxy_command(url: str | None, key_file: Path | None, team: str | None, data_dir: Path | None) -> str:
    """Return a command that reaches the same server from an editor, which lacks this shell's variables and PATH."""
    words = [os.path.abspath(sys.argv[0]), "ssh", "--stdio"]
    if certificates := os.environ.get("SSL_CERT_FILE"):
        words = ["env", f"SSL_CERT_FILE={os.path.abspath(certificates)}", *words]
    if url := url or url_from_environment(config=None, data_dir=data_dir):
        words += ["--url", url]
    else:
        words += ["--data-dir", os.path.abspath(load_settings(config=None, data_dir=data_dir).data_dir)]
    if key_file:
        words += ["--key-file", os.path.abspath(key_file)]
    if team := team or os.environ.get("HULLBOX_TEAM"):
        words += ["--team", team]
    return shlex.join(words).replace("%", "%%") + " -- '%h'"
