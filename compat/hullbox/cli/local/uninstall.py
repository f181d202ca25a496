"""`hullbox uninstall`."""

import pwd
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.host import files, privileges, programs
from hullbox.images.catalog import Catalog
from hullbox.server import data_directory
from hullbox.worker.cleanup import release_host_resources

_PROGRAM, _LINK = Path("/opt/hullbox"), Path("/usr/local/bin/hullbox")
_UNIT = Path("/etc/systemd/system/hullbox.service")
_STOP_TIMEOUT_SECONDS = 300

Step = tuple[str, Callable[[], object]]


def uninstall_command(settings: Settings, *, data_only: bool, dry_run: bool, yes: bool) -> None:
    privileges.require_root("uninstall")
    layout = Layout(settings.data_dir)
    others = {path.name for path in Path("/run").glob("hullbox-" + "[0-9a-f]" * 12) if path.is_dir()} - {layout.name}
    if others and not data_only:
        raise HostError(
            f"Another Hullbox server runs on this host (/run/{min(others)}), and needs the cache and the accounts. "
            "Stop it, or pass --data-only to remove this installation alone."
        )
    steps = [*([] if data_only else _service()), *_data(layout), *([] if data_only else _shared(settings))]
    if not steps:
        return click.echo("There is nothing to remove.")
    click.echo(("This would:" if dry_run else "This will:") + "".join(f"\n  {title}" for title, _ in steps))
    if dry_run:
        return None
    if not yes:
        click.confirm("Go on? It cannot be undone.", abort=True)
    for _, step in steps:
        step()
    return click.echo("Removed. Your settings file and the host's packages, such as btrfs-progs and QEMU, are left.")


def _service() -> list[Step]:
    def remove() -> None:
        if is_managed := Path("/run/systemd/system").is_dir():
            programs.run("systemctl", "disable", "--now", _UNIT.name, timeout_seconds=_STOP_TIMEOUT_SECONDS)
        for path in (_UNIT, *_UNIT.parent.glob(f"*.wants/{_UNIT.name}")):
            path.unlink(missing_ok=True)
        if is_managed:
            programs.run("systemctl", "daemon-reload")

    return [(f"stop the service, and remove {_UNIT}", remove)] if _UNIT.exists() else []


def _data(layout: Layout) -> list[Step]:
    """Only what we have put there, since the operator may have named a folder that holds more."""

    def remove() -> None:
        data_directory.stop_server(layout, _STOP_TIMEOUT_SECONDS)
        with data_directory.claimed(layout):
            release_host_resources(layout)
            for path in (*layout.contents, layout.reserve, layout.format_file, layout.lock_file):
                _remove(path, path.with_name(f"{path.name}.partial"))
        _remove_if_empty(layout.root)

    title = f"end every sandbox, and delete all templates, volumes, secrets and keys in {layout.root}"
    return [(title, remove)] if layout.format_file.exists() else []


def _shared(settings: Settings) -> list[Step]:
    def remove_cache() -> None:
        cache = settings.cache_dir
        _remove(*Catalog(settings).entries(), *cache.glob("*-*.partial"), cache / "downloads", cache / "lock")
        _remove_if_empty(cache)

    steps: list[Step] = (
        [(f"delete the images in {settings.cache_dir}", remove_cache)] if settings.cache_dir.exists() else []
    )
    for name in (settings.user, settings.gateway_user):
        with suppress(KeyError):
            if pwd.getpwnam(name).pw_dir == privileges.NO_HOME and name != "nobody":  # Or set-up did not add it.
                steps.append((f"remove the account {name}", partial(programs.run, "userdel", name)))
    if _LINK.is_symlink() and _LINK.readlink().is_relative_to(_PROGRAM):
        steps.append((f"remove {_LINK}", _LINK.unlink))
    return steps + ([(f"remove {_PROGRAM}", partial(_remove, _PROGRAM))] if _PROGRAM.exists() else [])


def _remove(*paths: Path) -> None:
    for path in paths:
        files.remove_tree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
