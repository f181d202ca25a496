"""Defines `hullbox drain`, which suspends the sandboxes of this host's server and can then stop it."""

from pathlib import Path

import click

from hullbox.cli.connection import connect
from hullbox.cli.options import installation_options
from hullbox.cli.progress import step
from hullbox.client.api import NoServerError
from hullbox.config.layout import Layout
from hullbox.config.settings import load_settings
from hullbox.domain.errors import HostError
from hullbox.host import privileges
from hullbox.server import data_directory

_DRAIN_TIMEOUT_SECONDS = 6 * 3600
_STOP_TIMEOUT_SECONDS = 900


@click.command()
@installation_options
@click.option("--stop", is_flag=True, help="Then stop the server, before any sandbox can wake. This needs root.")
def drain(stop: bool, config: Path | None, data_dir: Path | None) -> None:
    """Suspend every sandbox on this host, so that none loses its memory in a reboot or other planned maintenance.

    Each sandbox wakes at its next use, unless its owner had paused it.
    """
    layout = Layout(load_settings(config=config, data_dir=data_dir).data_dir)
    if stop:
        privileges.require_root("drain --stop")
    # The server starts no VM for this long after the drain, which leaves time to stop it.
    body = {"hold_seconds": _STOP_TIMEOUT_SECONDS if stop else 0}
    with step("Suspending every sandbox"):
        try:
            client = connect(config=config, data_dir=layout.root)
            result = client.call("POST", "/v1/drain", body, timeout_seconds=_DRAIN_TIMEOUT_SECONDS)
        except NoServerError as error:
            raise HostError(f"{error} Sandboxes keep running without a server, so drain again once it is up.") from None
    click.echo(f"Suspended {len(result['suspended'])} sandbox(es). Each wakes at its next use, unless it was paused.")
    if failures := result["failed"]:
        reasons = "".join(f"\n  {sandbox_id}: {reason}" for sandbox_id, reason in failures.items())
        raise HostError(f"{len(failures)} sandbox(es) were not suspended, and the server keeps running:{reasons}")
    if stop:
        with step("Stopping the server"):
            data_directory.stop_server(layout, _STOP_TIMEOUT_SECONDS)
