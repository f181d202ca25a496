"""`hullbox drain`."""

import os
import signal
import time

import click

from hullbox.cli import installation
from hullbox.cli.progress import step
from hullbox.cli.remote import NoServerError, Remote
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.host import privileges

_DRAIN_TIMEOUT_SECONDS = 6 * 3600
_STOP_TIMEOUT_SECONDS = 900


def drain_command(settings: Settings, *, stop: bool) -> None:
    layout = Layout(settings.data_dir)
    if stop:
        privileges.require_root("drain --stop")
    with step("Suspending every sandbox"):
        body = {"hold_seconds": _STOP_TIMEOUT_SECONDS if stop else 0}
        try:
            outcome = Remote(settings).call("POST", "/v1/drain", body, _DRAIN_TIMEOUT_SECONDS)
        except NoServerError as error:
            raise HostError(f"{error} Sandboxes keep running without one, so drain again then.") from None
    click.echo(f"Suspended {len(outcome['suspended'])} sandbox(es). Each wakes at its next use, unless it was paused.")
    if failed := outcome["failed"]:
        causes = "".join(f"\n  {sandbox_id}: {cause}" for sandbox_id, cause in failed.items())
        raise HostError(f"{len(failed)} sandbox(es) were not suspended, and the server goes on:{causes}")
    if stop and (pid := installation.holder(layout)):
        with step("Stopping the server"):
            os.kill(pid, signal.SIGTERM)
            deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
            while installation.holder(layout) == pid:
                if time.monotonic() > deadline:
                    raise HostError(f"The server (pid {pid}) did not stop in {_STOP_TIMEOUT_SECONDS} s.")
                time.sleep(0.1)
