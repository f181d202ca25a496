"""The command line keeps its commands and flags, explains each of them, and imports only what a command needs."""

import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from hullbox.cli.main import COMMANDS, hullbox

INSTALLATION = "--config --data-dir"
SERVER = f"{INSTALLATION} --team --url"
# Scripts depend on these, so none may be removed or renamed.
RELEASED_FLAGS = {
    "": "--version",
    "audit": f"{SERVER} --action --follow --host --json --limit --sandbox --suggest -f -n",
    "backup": INSTALLATION,
    "bench": f"{INSTALLATION} --brief --domain --json --only --url",
    "cluster": "",
    "cluster move": f"{INSTALLATION} --owner --shared-dir",
    "cluster upgrade-database": INSTALLATION,
    "cp": f"{SERVER} --user -u",
    "credentials": "",
    "credentials add": (
        f"{SERVER} --header --host --inherit --installation --json --method "
        "--path --rate-limit --sandbox --template --username --websocket"
    ),
    "credentials list": f"{SERVER} --json",
    "credentials revoke": SERVER,
    "credentials rotate": SERVER,
    "credentials rotate-key": SERVER,
    "df": f"{SERVER} --json",
    "doctor": f"{INSTALLATION} --vmm",
    "drain": f"{INSTALLATION} --stop",
    "env": INSTALLATION,
    "exec": f"{SERVER} --env --json --stdin --timeout --user --workdir -e -i -u -w",
    "fork": f"{SERVER} --count --json --lifetime -n",
    "images": "",
    "images import": f"{INSTALLATION} --as",
    "images list": f"{INSTALLATION} --json",
    "images rm": INSTALLATION,
    "keys": "",
    "keys create": f"{SERVER} --admin --expires --json",
    "keys expire": f"{SERVER} --json",
    "keys list": f"{SERVER} --json",
    "keys revoke": f"{SERVER} --json",
    "logs": f"{SERVER} --follow --json -f",
    "migrate": "",
    "migrate data": (
        f"{SERVER} --dry-run --from --json --metadata --no-volumes --path "
        "--sandbox --state --template --volume --wake-paused -m"
    ),
    "migrate templates": f"{SERVER} --build-arg --dry-run --json",
    "pause": f"{SERVER} --json",
    "prune": f"{SERVER} --dry-run --json --unused-for --yes -y",
    "ps": f"{SERVER} --json --metadata --quiet --search --state --template -m -q -s -t",
    "restore": INSTALLATION,
    "rm": f"{SERVER} --json",
    "run": (
        f"{SERVER} --allow --env --json --keep --lifetime --metadata --no-network --stdin --template --timeout "
        "--user --volume --workdir -e -i -m -t -u -v -w"
    ),
    "serve": f"{INSTALLATION} --accept-loss --listen --print-env --role --vmm --yes -y",
    "setup": f"{INSTALLATION} --download-only --template --vmm --yes -y",
    "shell": f"{SERVER} --user --workdir -u -w",
    "snapshot": f"{SERVER} --json --memory --no-memory",
    "suspend": f"{SERVER} --json --memory --no-memory",
    "teams": "",
    "teams create": (f"{SERVER} --json --memory-mib --running-sandboxes --sandboxes --templates --vcpus --volumes"),
    "teams list": f"{SERVER} --json",
    "teams rm": SERVER,
    "teams set": f"{SERVER} --json --memory-mib --running-sandboxes --sandboxes --templates --vcpus --volumes",
    "templates": "",
    "templates build": (
        f"{SERVER} --build-arg --docker --file --json --memory-mib --no-cache --ready --start --vcpus -f"
    ),
    "templates list": f"{SERVER} --json",
    "templates logs": SERVER,
    "templates pool": f"{SERVER} --json",
    "templates rm": SERVER,
    "uninstall": f"{INSTALLATION} --data-only --dry-run --yes -y",
    "wake": f"{SERVER} --json --memory --no-memory",
    "worker": f"{INSTALLATION} --vmm --yes -y",
    "workers": f"{SERVER} --json",
}


def walk(command=hullbox, path=()):
    """Yield every command and group with its name, as a user types it."""
    yield " ".join(path), command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from walk(command.get_command(context, name), (*path, name))


def options_of(command):
    return [parameter for parameter in command.params if isinstance(parameter, click.Option)]


def modules_imported_by(script):
    done = subprocess.run(
        [sys.executable, "-c", f"{script}\nimport sys; print(*sys.modules)"], capture_output=True, text=True, check=True
    )
    return set(done.stdout.split())


def test_every_released_command_and_flag_still_exists():
    commands = dict(walk())
    assert RELEASED_FLAGS.keys() - commands.keys() == set()
    for name, released in RELEASED_FLAGS.items():
        flags = {flag for option in options_of(commands[name]) for flag in option.opts + option.secondary_opts}
        assert set(released.split()) - flags == set(), name


def test_every_command_and_flag_has_help():
    for name, command in walk():
        assert command.help, name
        assert command.help.split("\n")[0].endswith("."), name
        assert [option.name for option in options_of(command) if not option.help] == [], name


def test_every_command_prints_its_help():
    for name, _ in walk():
        result = CliRunner().invoke(hullbox, [*name.split(), "--help"])
        assert result.exit_code == 0, name
        assert result.stdout.startswith(f"Usage: hullbox {name}")


def test_the_table_of_commands_uses_their_own_names():
    commands = dict(walk())
    assert [commands[name].name for name in COMMANDS] == list(COMMANDS)


def test_a_misspelt_command_gets_a_suggestion():
    result = CliRunner().invoke(hullbox, ["suspnd"])
    assert result.exit_code == 2
    assert "'suspend'" in result.stderr


def test_the_everyday_commands_do_not_import_the_server():
    modules = modules_imported_by(
        "from hullbox.cli.main import hullbox\n"
        "for name in ('ps', 'run', 'cp', 'env', 'keys', 'audit'): hullbox.get_command(None, name)"
    )
    packages = {name.split(".")[1] for name in modules if name.startswith("hullbox.")}
    assert packages == {"cli", "client", "config", "domain"}
    assert modules & {"grpc", "sqlalchemy", "starlette", "hypercorn"} == set()


@pytest.mark.parametrize("module", ["hullbox.cli.local.serve", "hullbox.server.child"])
def test_grpc_is_not_imported_before_it_has_been_configured(module):
    assert "grpc" not in modules_imported_by(f"import {module}")
