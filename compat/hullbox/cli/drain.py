"""`hullbox drain`."""

import json
import os
import signal
import time
import urllib.error
import urllib.request
from typing import Any

import click

from hullbox.cli import installation
from hullbox.cli.env import endpoint_and_key
from hullbox.cli.progress import step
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
        outcome = _drain(settings, _STOP_TIMEOUT_SECONDS if stop else 0)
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


def _drain(settings: Settings, hold_seconds: int) -> Any:
    endpoint, key = endpoint_and_key(settings)
    body, headers = json.dumps({"hold_seconds": hold_seconds}).encode(), {"X-API-Key": key}
    request = urllib.request.Request(f"{endpoint.local_url}/v1/drain", body, headers)
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            request, timeout=_DRAIN_TIMEOUT_SECONDS
        ) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as error:
        raise HostError(f"The server refused to drain: {error.read(1000).decode(errors='replace')}") from None
    except (OSError, ValueError):
        raise HostError(
            f"No server answered at {endpoint.local_url}. Sandboxes keep running without one, "
            "so start it with `sudo hullbox serve` and drain again."
        ) from None
