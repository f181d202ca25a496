"""`hullbox setup`. Every step looks before it acts, so it can be interrupted and run again."""

import platform
import sys
from collections.abc import Collection

import click

from hullbox.cli.progress import step
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.host import packages, privileges
from hullbox.images.catalog import Catalog


def set_up_command(settings: Settings, *, yes: bool, download_only: bool, templates: Collection[str]) -> None:
    privileges.require_root("setup")
    if download_only:
        _install_packages(settings, yes)
        Catalog(settings).download(step, {*templates, *settings.preload_templates})
        click.echo(f"Copy {settings.downloads} to the other machine, and set HULLBOX_DOWNLOADS_DIR to it there.")
    else:
        set_up(settings, yes=yes, templates=templates)
        click.echo("Set-up is complete. Start the server with `sudo hullbox serve`.")


def set_up(settings: Settings, *, yes: bool, templates: Collection[str] = ()) -> None:
    catalog = Catalog(settings)
    _install_packages(settings, yes)
    for account in (settings.user, settings.gateway_user):
        privileges.ensure_account(account)
    catalog.build(step, {*templates, *settings.preload_templates})


def _install_packages(settings: Settings, yes: bool) -> None:
    if platform.machine() != "x86_64":
        raise HostError(f"Hullbox runs on x86_64 Linux, and this machine is {platform.machine()}.")
    if not (missing := packages.missing_packages(settings)):
        return
    names = " ".join(missing)
    if not packages.can_install():
        raise HostError(f"Install your system's equivalents of these Debian packages, and run this again: {names}")
    if not yes and not (sys.stdin.isatty() and click.confirm(f"Install {names} with apt?", default=True, err=True)):
        raise HostError(f"These packages are missing: {names}. Install them, or run this again with --yes.")
    with step(f"Installing {names}") as report:
        packages.install(missing, report)
