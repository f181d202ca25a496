"""The commands and their flags. Each imports its work when it runs, so that the quick ones start quickly."""

import errno
import os
import signal
import sys
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import click

from hullbox.cli.options import connect, installation_options, yes_option
from hullbox.cli.output import plain
from hullbox.config.settings import load_settings
from hullbox.domain.errors import HullboxError
from hullbox.domain.machine import BASE_DISK, INTERPRETER_DISK

_vmm_option = click.option("--vmm", metavar="auto|firecracker|qemu", help="What runs the VMs. [default: auto]")
_yes_option = click.option("--yes", "-y", is_flag=True, help="Install missing host packages without asking.")


_ELSEWHERE = {
    **{
        name: f"remote.sandboxes:{name}"
        for name in ("ps", "logs", "pause", "suspend", "wake", "fork", "snapshot", "rm")
    },
    **{name: f"remote.{name}:{name}" for name in ("audit", "bench", "credentials", "migrate", "teams", "templates")},
    "images": "local.images:images",
    "run": "remote.execute:run",
    "exec": "remote.execute:execute",
    "shell": "remote.execute:shell",
    "cp": "remote.cp:cp",
    "keys": "remote.teams:keys",
    "cluster": "local.cluster:cluster",
    "workers": "local.cluster:workers",
    "df": "remote.storage:df",
    "prune": "remote.storage:prune",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted([*self.commands, *_ELSEWHERE])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return (
            resolve_name(f"hullbox.cli.{_ELSEWHERE[cmd_name]}")
            if cmd_name in _ELSEWHERE
            else self.commands.get(cmd_name)
        )


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="hullbox", message="hullbox %(version)s")
def hullbox() -> None:
    """Run E2B sandboxes in microVMs on your own machine.

    Every setting is also a HULLBOX_* variable and a key in the settings file. For a server on another machine, set
    HULLBOX_URL and HULLBOX_API_KEY.
    """


@hullbox.command()
@installation_options
@_vmm_option
@_yes_option
@click.option("--download-only", is_flag=True, help="Only fill the downloads folder, for a machine with no network.")
@click.option(
    "--template",
    "templates",
    type=click.Choice([BASE_DISK, INTERPRETER_DISK]),
    multiple=True,
    help="A built-in template to build. `base` is always built.",
)
def setup(yes: bool, download_only: bool, templates: tuple[str, ...], **flags: Any) -> None:
    """Install host packages, and build the guest's kernel and disks."""
    from hullbox.cli.local.setup import set_up_command

    set_up_command(load_settings(**flags), yes=yes, download_only=download_only, templates=templates)


@hullbox.command()
@installation_options
@_vmm_option
@_yes_option
@click.option("--listen", metavar="HOST:PORT", help="Where to listen. [default: localhost:4855]")
@click.option("--role", metavar="all|api", help="With api, be one of a cluster's replicas. [default: all]")
@click.option("--print-env", is_flag=True, help="When ready, print what `hullbox env` prints, key included.")
@click.option("--accept-loss", is_flag=True, help="Start though the database or the storage is missing.")
def serve(yes: bool, print_env: bool, accept_loss: bool, **flags: Any) -> None:
    """Run the server, doing set-up first if needed."""
    if (settings := load_settings(**flags)).role == "api":
        quieten_grpc()
        from hullbox.server.replica import replica_command

        return replica_command(settings, print_env=print_env, accept_loss=accept_loss)
    from hullbox.server.standalone import serve_command

    return serve_command(settings, yes=yes, print_env=print_env, accept_loss=accept_loss)


@hullbox.command()
@installation_options
@_vmm_option
@_yes_option
def worker(yes: bool, **flags: Any) -> None:
    """Run sandboxes for a cluster. When it is told to stop, it first hands them to other workers."""
    quieten_grpc()
    from hullbox.server.cluster_worker import worker_command

    worker_command(load_settings(**flags), yes=yes)


@hullbox.command()
@installation_options
def env(**flags: Any) -> None:
    """Print the variables that point an E2B client at the server.

    Use it as: eval "$(hullbox env)"
    """
    from hullbox.cli.local.env import export_lines, local_exports
    from hullbox.config.endpoint import Endpoint

    if any(flags.values()) or not os.environ.get("HULLBOX_URL"):
        return click.echo(local_exports(load_settings(**flags)))
    domain = (remote := connect()).get("/v1/server")["domain"]
    endpoint = Endpoint(url=remote.url, local_url=remote.url, domain=domain)
    return click.echo(export_lines(endpoint, os.environ["HULLBOX_API_KEY"].strip()))


@hullbox.command()
@installation_options
@_vmm_option
def doctor(**flags: Any) -> None:
    """Check this host, and print the fix for each finding."""
    from hullbox.cli.local.doctor import doctor_command

    sys.exit(0 if doctor_command(load_settings(**flags)) else 1)


@hullbox.command()
@installation_options
@click.option("--stop", is_flag=True, help="Then stop the server, before anything can wake.")
def drain(stop: bool, **flags: Any) -> None:
    """Suspend every sandbox, before planned maintenance."""
    from hullbox.cli.local.drain import drain_command

    drain_command(load_settings(**flags), flags["config"], stop=stop)


@hullbox.command()
@installation_options
@click.argument("archive", type=click.Path(path_type=Path, dir_okay=False, readable=False))
def backup(archive: Path, **flags: Any) -> None:
    """Write a stopped installation, keys included, to a new file."""
    from hullbox.cli.local.backup import backup_command

    backup_command(load_settings(**flags), archive)


@hullbox.command()
@installation_options
@click.argument("archive", type=click.Path(path_type=Path, exists=True, dir_okay=False, readable=False))
def restore(archive: Path, **flags: Any) -> None:
    """Unpack a backup into a new or empty data directory."""
    from hullbox.cli.local.backup import restore_command

    restore_command(load_settings(**flags), archive)


@hullbox.command()
@installation_options
@click.option("--data-only", is_flag=True, help="Only this installation's data. The program, cache and accounts stay.")
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@yes_option
def uninstall(data_only: bool, dry_run: bool, yes: bool, **flags: Any) -> None:
    """Remove everything that Hullbox has put on this host, sandboxes and data included."""
    from hullbox.cli.local.uninstall import uninstall_command

    uninstall_command(load_settings(**flags), data_only=data_only, dry_run=dry_run, yes=yes)


def quieten_grpc() -> None:
    """Before it is imported. It would stop its threads around each of our subprocess calls."""
    os.environ.update(GRPC_ENABLE_FORK_SUPPORT="0", GRPC_VERBOSITY="ERROR")


def explain(error: HullboxError | OSError) -> str:
    if not isinstance(error, OSError):
        return "\n".join(map(plain, f"Error: {error}".split("\n")))
    where = f": {error.filename}" if error.filename else ""
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    fix = " Free some space, or set HULLBOX_DATA_DIR and HULLBOX_CACHE_DIR to a larger disk." if full else ""
    return f"Error: {error.strerror or error}{where}.{fix}"


def main() -> None:
    os.umask(0o022)
    # Unwinding, as Ctrl+C does, lets every step undo itself.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        hullbox()
    except (HullboxError, OSError) as error:
        sys.exit(explain(error))
