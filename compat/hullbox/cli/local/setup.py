"""Defines `hullbox setup`. Every step first checks whether it is needed, so it can be interrupted and run again."""

import platform
import sys
from collections.abc import Collection
from functools import partial
from typing import Any

import click

from hullbox.cli.options import install_option, installation_options, vmm_option
from hullbox.cli.progress import step
from hullbox.config.settings import Settings, load_settings
from hullbox.domain.errors import HostError
from hullbox.domain.templates.built_in import BUILT_IN_TEMPLATES
from hullbox.host import packages, privileges
from hullbox.images.catalog import Catalog


@click.command()
@installation_options
@vmm_option
@install_option
@click.option(
    "--download-only", is_flag=True, help="Only fill the downloads directory, to set up a machine with no network."
)
@click.option(
    "--template",
    "templates",
    type=click.Choice(list(BUILT_IN_TEMPLATES)),
    multiple=True,
    help="Also build this built-in template. `base` is always built.",
)
def setup(yes: bool, download_only: bool, templates: tuple[str, ...], **flags: Any) -> None:
    """Install host packages, and build the kernel and disk images that VMs boot.

    This needs root. It skips whatever is already done, so it is safe to run again.
    """
    settings = load_settings(**flags)
    privileges.require_root("setup")
    if download_only:
        _install(_packages_to_install(settings, yes))
        Catalog(settings).download(step, {*templates, *settings.preload_templates})
        click.echo(f"Copy {settings.downloads} to the other machine, and set HULLBOX_DOWNLOADS_DIR to it there.")
    else:
        set_up_host(settings, yes=yes, templates=templates)
        click.echo("Set-up is complete. Start the server with `sudo hullbox serve`.")


def set_up_host(settings: Settings, *, yes: bool, templates: Collection[str] = ()) -> None:
    """Install the packages, create the accounts and build the images. With `yes`, install without asking."""
    catalog = Catalog(settings)
    missing = _packages_to_install(settings, yes)
    for_serving = [name for name in missing if name in packages.ONLY_FOR_SERVING]
    _install([name for name in missing if name not in for_serving])
    for account in (settings.user, settings.gateway_user):
        privileges.ensure_account(account)
    catalog.build(step, {*templates, *settings.preload_templates}, meanwhile=partial(_install, for_serving))


def _packages_to_install(settings: Settings, yes: bool) -> list[str]:
    """Return the missing packages, or raise `HostError` if they cannot or may not be installed."""
    if platform.machine() != "x86_64":
        raise HostError(f"Hullbox runs on x86_64 Linux, and this machine is {platform.machine()}.")
    missing = packages.missing_packages(settings)
    if not missing:
        return []
    names = " ".join(missing)
    if not packages.can_install():
        raise HostError(f"Install your system's equivalents of these Debian packages, and run this again: {names}")
    if not yes and not _confirm_installation(names):
        raise HostError(f"These packages are missing: {names}. Install them, or run this again with --yes.")
    return missing


def _install(names: list[str]) -> None:
    if names:
        with step(f"Installing {' '.join(names)}") as report:
            packages.install(names, report)


def _confirm_installation(names: str) -> bool:
    return sys.stdin.isatty() and click.confirm(f"Install {names} with apt?", default=True, err=True)
