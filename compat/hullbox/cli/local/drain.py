"""`hullbox drain`."""

from pathlib import Path

import click

from hullbox.cli.options import connect
from hullbox.cli.progress import step
from hullbox.client.api import NoServerError
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.host import privileges
from hullbox.server import data_directory

_DRAIN_TIMEOUT_SECONDS = 6 * 3600
_STOP_TIMEOUT_SECONDS = 900


def drain_command(settings: Settings, config: Path | None, *, stop: bool) -> None:
    layout = Layout(settings.data_dir)
    if stop:
        privileges.require_root("drain --stop")
    with step("Suspending every sandbox"):
        body = {"hold_seconds": _STOP_TIMEOUT_SECONDS if stop else 0}
        try:
            outcome = connect(data_dir=layout.root, config=config).call(
                "POST", "/v1/drain", body, timeout_seconds=_DRAIN_TIMEOUT_SECONDS
            )
        except NoServerError as error:
            raise HostError(f"{error} Sandboxes keep running without one, so drain again then.") from None
    click.echo(f"Suspended {len(outcome['suspended'])} sandbox(es). Each wakes at its next use, unless it was paused.")
    if failed := outcome["failed"]:
        causes = "".join(f"\n  {sandbox_id}: {cause}" for sandbox_id, cause in failed.items())
        raise HostError(f"{len(failed)} sandbox(es) were not suspended, and the server goes on:{causes}")
    if stop:
        with step("Stopping the server"):
            data_directory.stop_server(layout, _STOP_TIMEOUT_SECONDS)
