"""Defines `hullbox uninstall`. It plans all of its steps first, so that it can list them before it removes anything."""

import pwd
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click

from hullbox.cli.options import installation_options, yes_option
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings, load_settings
from hullbox.domain.errors import HostError
from hullbox.host import files, privileges, programs
from hullbox.images.catalog import Catalog
from hullbox.server import data_directory
from hullbox.worker.cleanup import release_host_resources

_PROGRAM_DIRECTORY = Path("/opt/hullbox")
_PROGRAM_LINK = Path("/usr/local/bin/hullbox")
_SYSTEMD_DIRECTORY = Path("/etc/systemd/system")
_SYSTEMD_UNITS = ("hullbox-backup.timer", "hullbox-backup.service", "hullbox.service")
_RUNTIME_DIRECTORY_PATTERN = "hullbox-" + "[0-9a-f]" * 12
_STOP_TIMEOUT_SECONDS = 300


class _Step(NamedTuple):
    """Describes one thing to remove, and holds the function that removes it."""

    description: str
    run: Callable[[], object]


@click.command()
@installation_options
@click.option(
    "--data-only",
    is_flag=True,
    help="Remove only this installation's data, and keep the program, the image cache and the accounts.",
)
@click.option("--dry-run", is_flag=True, help="Only list what would be removed.")
@yes_option
def uninstall(data_only: bool, dry_run: bool, yes: bool, **flags: Any) -> None:
    """Remove everything that Hullbox has put on this host, including all sandboxes and their data.

    This needs root. It lists what it will remove, and asks before it does so.
    """
    settings = load_settings(**flags)
    privileges.require_root("uninstall")
    layout = Layout(settings.data_dir)
    if data_only:
        steps = _data_steps(layout)
    else:
        _refuse_if_another_server_runs(layout)
        steps = _service_steps() + _data_steps(layout) + _shared_steps(settings)
    if not steps:
        click.echo("There is nothing to remove.")
        return
    click.echo("This would:" if dry_run else "This will:")
    for step in steps:
        click.echo(f"  {step.description}")
    if dry_run:
        return
    if not yes:
        click.confirm("This cannot be undone. Continue?", abort=True)
    for step in steps:
        step.run()
    click.echo("Removed. Your settings file and the host's packages, such as btrfs-progs and QEMU, are left.")


def _refuse_if_another_server_runs(layout: Layout) -> None:
    running = {path.name for path in Path("/run").glob(_RUNTIME_DIRECTORY_PATTERN) if path.is_dir()}
    if others := running - {layout.name}:
        raise HostError(
            f"Another Hullbox server runs on this host (/run/{min(others)}), and needs the cache and the accounts. "
            "Stop it, or pass --data-only to remove only this installation."
        )


def _service_steps() -> list[_Step]:
    units = [_SYSTEMD_DIRECTORY / name for name in _SYSTEMD_UNITS]
    return [
        _Step(f"stop the {unit.suffix[1:]}, and remove {unit}", partial(_remove_unit, unit))
        for unit in units
        if unit.exists()
    ]


def _data_steps(layout: Layout) -> list[_Step]:
    if not layout.format_file.exists():
        return []
    description = f"end every sandbox, and delete all templates, volumes, secrets and keys in {layout.root}"
    return [_Step(description, partial(_remove_data, layout))]


def _shared_steps(settings: Settings) -> list[_Step]:
    """Plan the removal of what all installations on this host share: the image cache, the accounts and the program."""
    steps = []
    if settings.cache_dir.exists():
        steps.append(_Step(f"delete the images in {settings.cache_dir}", partial(_remove_cache, settings)))
    for name in (settings.user, settings.gateway_user):
        if _was_created_by_setup(name):
            steps.append(_Step(f"remove the account {name}", partial(programs.run, "userdel", name)))
    if _PROGRAM_LINK.is_symlink() and _PROGRAM_LINK.readlink().is_relative_to(_PROGRAM_DIRECTORY):
        steps.append(_Step(f"remove {_PROGRAM_LINK}", _PROGRAM_LINK.unlink))
    if _PROGRAM_DIRECTORY.exists():
        steps.append(_Step(f"remove {_PROGRAM_DIRECTORY}", partial(_remove, _PROGRAM_DIRECTORY)))
    return steps


def _was_created_by_setup(account_name: str) -> bool:
    try:
        account = pwd.getpwnam(account_name)
    except KeyError:
        return False
    return account.pw_dir == privileges.NO_HOME and account_name != "nobody"


def _remove_unit(unit: Path) -> None:
    is_systemd_running = Path("/run/systemd/system").is_dir()
    if is_systemd_running:
        programs.run("systemctl", "disable", "--now", unit.name, timeout_seconds=_STOP_TIMEOUT_SECONDS)
    for path in [unit, *unit.parent.glob(f"*.wants/{unit.name}")]:
        path.unlink(missing_ok=True)
    if is_systemd_running:
        programs.run("systemctl", "daemon-reload")


def _remove_data(layout: Layout) -> None:
    """Remove only what Hullbox has put in the data directory, since the operator may keep other files there."""
    data_directory.stop_server(layout, _STOP_TIMEOUT_SECONDS)
    with data_directory.lock(layout):
        release_host_resources(layout)
        for path in [*layout.contents, layout.reserve, layout.format_file, layout.lock_file]:
            _remove(path)
            _remove(path.with_name(f"{path.name}.partial"))
    _remove_if_empty(layout.root)


def _remove_cache(settings: Settings) -> None:
    cache = settings.cache_dir
    for path in [*Catalog(settings).entries(), *cache.glob("*-*.partial"), cache / "downloads", cache / "lock"]:
        _remove(path)
    _remove_if_empty(cache)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        files.remove_tree(path)
    else:
        path.unlink(missing_ok=True)


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()
