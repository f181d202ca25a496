"""Resumes a paused sandbox at the source for a copy, and makes sure that its timeout never deletes it meanwhile."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from hullbox.client.api import ApiClient, ApiError, Json
from hullbox.domain.errors import HostError
from hullbox.migrate.progress import MigrationRun

_REQUESTED_SECONDS = 3600
_ASSUMED_SECONDS = 10
"""If the source does not say how long a timeout it has granted, we assume this."""
_ALREADY_PAUSED = 409


@contextmanager
def keep_running(source: ApiClient, sandbox: Json, run: MigrationRun) -> Iterator[Json]:
    """Resume the sandbox if it is paused, yield its description, and pause it again.

    The progress file records that we resumed it, so that the next run pauses it if this one is killed.
    """
    route = f"/sandboxes/{sandbox['sandboxID']}"
    resumed_key = f"resumed {sandbox['sandboxID']}"
    must_end_paused = sandbox["state"] == "paused" or run.progress.get(resumed_key)
    if run.dry_run or not must_end_paused:
        yield sandbox
        return
    run.progress.set(resumed_key, True)
    finished = threading.Event()
    extender = threading.Thread(target=_extend_timeout, args=(source, route, finished), daemon=True)
    try:
        connection_details = _connect(source, route)
        extender.start()
        yield sandbox | connection_details
    finally:
        finished.set()
        if extender.is_alive():
            extender.join()
        _pause(source, route)
        run.progress.set(resumed_key, False)


def _extend_timeout(source: ApiClient, route: str, finished: threading.Event) -> None:
    """Extend the sandbox's timeout until `finished` is set.

    A source may limit how long a sandbox lives. Once less than half of the first timeout is left, this pauses the
    sandbox. That fails the copy, and the next run continues it.
    """
    granted_seconds = 0.0
    while not finished.wait(granted_seconds / 10):
        with suppress(HostError, KeyError, TypeError, ValueError):  # The last three mean that `endAt` is no time.
            _connect(source, route)
            ends_at = datetime.fromisoformat(source.get(route)["endAt"])
            seconds_left = (ends_at - datetime.now(UTC)).total_seconds()
            if not granted_seconds:
                granted_seconds = min(max(seconds_left, 1), _REQUESTED_SECONDS)
            if seconds_left < granted_seconds / 2:
                _pause(source, route)
                return
        granted_seconds = granted_seconds or _ASSUMED_SECONDS


def _connect(source: ApiClient, route: str) -> Json:
    """Resume the sandbox if it is paused, and extend its timeout."""
    details: Json = source.call("POST", f"{route}/connect", {"timeout": _REQUESTED_SECONDS})
    return details


def _pause(source: ApiClient, route: str) -> None:
    try:
        source.call_with_retries("POST", f"{route}/pause", is_idempotent=True)
    except ApiError as error:
        if error.status != _ALREADY_PAUSED:
            raise
