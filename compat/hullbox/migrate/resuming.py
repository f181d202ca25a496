"""Resumes a paused sandbox at the source, without ever letting its timeout end it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from hullbox.client.api import ApiClient, ApiError
from hullbox.domain.errors import HostError
from hullbox.migrate.e2b_api import Json
from hullbox.migrate.progress import MigrationRun

AWAKE_SECONDS = 3600


@contextmanager
def keep_running(source: ApiClient, sandbox: Json, run: MigrationRun) -> Iterator[Json]:
    """One that we resumed is paused again, by a later run if this one is killed."""
    path, key, over = f"/sandboxes/{sandbox['sandboxID']}", f"resumed {sandbox['sandboxID']}", threading.Event()
    if run.dry_run or not (sandbox["state"] == "paused" or run.journal.get(key)):
        yield sandbox
        return
    run.journal.set(key, True)
    keeper = threading.Thread(target=_keep_alive, args=(source, path, over), daemon=True)
    try:
        sandbox = sandbox | source.call("POST", f"{path}/connect", {"timeout": AWAKE_SECONDS})
        keeper.start()
        yield sandbox
    finally:
        over.set()
        if keeper.is_alive():
            keeper.join()
        _pause(source, path)
        run.journal.set(key, False)


def _keep_alive(source: ApiClient, path: str, over: threading.Event) -> None:
    """A source may cap a sandbox's life. It is then paused in time, which fails this run and lets the next go on."""
    granted = 0.0
    while not over.wait(granted / 10):
        with suppress(HostError):
            source.call("POST", f"{path}/connect", {"timeout": AWAKE_SECONDS})
            left = (datetime.fromisoformat(source.get(path)["endAt"]) - datetime.now(UTC)).total_seconds()
            if left < (granted := granted or min(max(left, 1), AWAKE_SECONDS)) / 2:
                return _pause(source, path)
        granted = granted or 10
    return None


def _pause(source: ApiClient, path: str) -> None:
    try:
        source.call_with_retries("POST", f"{path}/pause", is_idempotent=True)
    except ApiError as error:
        if error.status != 409:
            raise
