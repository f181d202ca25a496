"""Lists the commands, and is the entry point of `hullbox`.

A command's module is imported only when that command is used, so that no command waits for another's imports.
"""

import os
import signal
import sys
from pkgutil import resolve_name
from typing import NamedTuple

import click

from hullbox.client.error_text import describe_error
from hullbox.domain.errors import HullboxError


class CommandEntry(NamedTuple):
    """Says where a command is defined, and gives its line in `hullbox --help`."""

    location: str
    summary: str


LOCAL_COMMANDS = {
    "backup": CommandEntry("local.backup:backup", "Back up the installation to a file or a repository."),
    "backups": CommandEntry("local.backup:backups", "List and verify backups."),
    "cluster": CommandEntry("local.cluster:cluster", "Upgrade a cluster's database, or move into a cluster."),
    "doctor": CommandEntry("local.doctor:doctor", "Check this host, and say how to fix each problem."),
    "drain": CommandEntry("local.drain:drain", "Suspend every sandbox before planned maintenance."),
    "env": CommandEntry("local.env:env", "Print the variables that point an E2B client at the server."),
    "images": CommandEntry("local.images:images", "Import container images to build templates from."),
    "restore": CommandEntry("local.backup:restore", "Unpack a backup into an empty data directory."),
    "serve": CommandEntry("local.serve:serve", "Run the server."),
    "setup": CommandEntry("local.setup:setup", "Install host packages, and build the images that VMs boot."),
    "uninstall": CommandEntry("local.uninstall:uninstall", "Remove Hullbox and all of its data from this host."),
    "worker": CommandEntry("local.serve:worker", "Run sandboxes for a cluster."),
}
REMOTE_COMMANDS = {
    "actions": CommandEntry("remote.actions:actions", "Show who changed what through the API."),
    "audit": CommandEntry("remote.audit:audit", "Show the audit log of the sandboxes' outgoing traffic."),
    "bench": CommandEntry("remote.bench:bench", "Measure how fast a server is."),
    "checkpoint": CommandEntry(
        "remote.sandboxes.checkpoints:checkpoint", "Save a sandbox's state, to roll back to it later."
    ),
    "checkpoints": CommandEntry(
        "remote.sandboxes.checkpoints:checkpoints", "List, name, delete and schedule checkpoints."
    ),
    "cp": CommandEntry("remote.sandboxes.cp:cp", "Copy files into or out of a sandbox."),
    "credentials": CommandEntry("remote.credentials:credentials", "Store secrets that sandboxes can use but not read."),
    "df": CommandEntry("remote.storage:df", "Show what takes up the server's disk space."),
    "diff": CommandEntry("remote.sandboxes.diff:diff", "Show which of a sandbox's files have changed."),
    "exec": CommandEntry("remote.sandboxes.execute:execute", "Run a command in an existing sandbox."),
    "fork": CommandEntry("remote.sandboxes.lifecycle:fork", "Make running copies of a sandbox."),
    "forward": CommandEntry("remote.access.forward:forward", "Carry TCP connections to a sandbox's port."),
    "identity": CommandEntry("remote.identity:identity", "Manage the keys that sign sandboxes' identity tokens."),
    "grow-disk": CommandEntry("remote.sandboxes.lifecycle:grow_disk", "Make a sandbox's disk larger."),
    "keys": CommandEntry("remote.keys:keys", "Manage API keys."),
    "logs": CommandEntry("remote.sandboxes.lifecycle:logs", "Show what has happened to a sandbox."),
    "mcp": CommandEntry("remote.mcp:mcp", "Give a coding assistant tools for sandboxes, over MCP."),
    "migrate": CommandEntry("remote.migrate:migrate", "Copy templates and data here from hosted E2B."),
    "pause": CommandEntry("remote.sandboxes.lifecycle:pause", "Freeze sandboxes, and keep them in memory."),
    "ports": CommandEntry("remote.access.ports:ports", "List a sandbox's listening ports, with their URLs."),
    "prune": CommandEntry("remote.storage:prune", "Delete unused data to free disk space."),
    "ps": CommandEntry("remote.sandboxes.lifecycle:ps", "List sandboxes."),
    "rename": CommandEntry("remote.sandboxes.lifecycle:rename", "Give a sandbox a name."),
    "rm": CommandEntry("remote.sandboxes.lifecycle:rm", "Delete sandboxes."),
    "rollback": CommandEntry("remote.sandboxes.checkpoints:rollback", "Return a sandbox to one of its checkpoints."),
    "run": CommandEntry("remote.sandboxes.execute:run", "Create a sandbox, and run a command in it."),
    "services": CommandEntry("remote.services:services", "Open a port of the host to some teams' sandboxes."),
    "shell": CommandEntry("remote.sandboxes.execute:shell", "Open an interactive shell in a sandbox."),
    "snapshot": CommandEntry(
        "remote.sandboxes.lifecycle:snapshot", "Save a sandbox so that new ones can start from it."
    ),
    "ssh": CommandEntry("remote.access.ssh:ssh", "Reach a sandbox with ssh, scp, rsync, git or an editor."),
    "suspend": CommandEntry("remote.sandboxes.lifecycle:suspend", "Save sandboxes to disk, and stop their VMs."),
    "teams": CommandEntry("remote.teams:teams", "Manage teams and their quotas."),
    "templates": CommandEntry("remote.templates:templates", "List, build and delete templates."),
    "timeline": CommandEntry(
        "remote.sandboxes.timeline:timeline", "Show what ran in a sandbox, even after it is deleted."
    ),
    "usage": CommandEntry("remote.usage:usage", "Show what teams have consumed over a period."),
    "wake": CommandEntry("remote.sandboxes.lifecycle:wake", "Resume paused or suspended sandboxes."),
    "workers": CommandEntry("remote.workers:workers", "List the machines that run VMs."),
}
COMMANDS = LOCAL_COMMANDS | REMOTE_COMMANDS


class _LazyGroup(click.Group):
    """Takes its commands from the tables above, and imports one only in order to run it."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = resolve_name(f"hullbox.cli.{COMMANDS[cmd_name].location}")
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand as error:
            # For "Did you mean", click looks only at commands that were added to the group.
            raise click.NoSuchCommand(error.command_name, possibilities=COMMANDS, ctx=ctx) from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = {"Commands that act on this host": LOCAL_COMMANDS, "Commands that call a server": REMOTE_COMMANDS}
        for title, commands in sections.items():
            with formatter.section(title):
                formatter.write_dl([(name, entry.summary) for name, entry in commands.items()])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="hullbox", message="hullbox %(version)s")
def hullbox() -> None:
    """Run E2B sandboxes in microVMs on your own machine.

    Start a server with `sudo hullbox serve`, and then try `hullbox run python -V`. To use a server on another machine,
    set HULLBOX_URL and HULLBOX_API_KEY.

    You can give every server setting as a HULLBOX_* environment variable or as a key in the settings file.
    """


def main() -> None:
    os.umask(0o022)
    # SIGTERM then raises KeyboardInterrupt as Ctrl+C does, which lets every step undo itself.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        hullbox()
    except (HullboxError, OSError) as error:
        sys.exit(f"Error: {describe_error(error)}")
