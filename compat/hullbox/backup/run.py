"""Keeps the record of one backup in the installation's database, from its start to its result."""

import asyncio
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from hullbox.client.error_text import describe_error
from hullbox.config.settings import Settings
from hullbox.domain.backup import MAX_RECORDED_PROBLEMS, Backup, BackupStatus, new_backup_id
from hullbox.domain.errors import HullboxError
from hullbox.store.backends.selection import select_database
from hullbox.store.backups.history import LEASE, BackupStore

log = logging.getLogger(__name__)
_RENEW_SECONDS = LEASE.total_seconds() / 12


@dataclass
class BackupRun:
    """Collects the result of a backup while it is taken."""

    id: str = field(default_factory=new_backup_id)
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    size_bytes: int | None = None
    added_bytes: int | None = None
    problems: list[str] = field(default_factory=list)
    """These say what the backup lacks."""


@contextmanager
def recorded(
    run: BackupRun, destination: str, settings: Settings, runner: asyncio.Runner, store: BackupStore, *, is_alone: bool
) -> Iterator[None]:
    """Record the backup as running, renew its lease during the block, and then record how the block ended."""
    record = Backup(run.id, destination, run.started_at)

    def finish(status: BackupStatus, problems: list[str]) -> None:
        if (excess := len(problems) - MAX_RECORDED_PROBLEMS) > 0:
            problems = [*problems[:MAX_RECORDED_PROBLEMS], f"There are {excess} more problems."]
        finished = replace(record, status=status, finished_at=datetime.now(UTC), problems=problems)
        runner.run(store.finish(replace(finished, size_bytes=run.size_bytes, added_bytes=run.added_bytes)))

    runner.run(store.begin(record, is_alone=is_alone))
    has_ended = threading.Event()
    renewer = threading.Thread(target=_renew_until, args=(has_ended, settings, run.id))
    try:
        try:
            renewer.start()
            yield
        finally:
            has_ended.set()
            renewer.join()
    except BaseException as error:
        cause = describe_error(error) if isinstance(error, HullboxError | OSError) else "The command was interrupted."
        with suppress(HullboxError):  # The end of the lease then records the failure.
            finish(BackupStatus.FAILED, [cause])
        raise
    finish(BackupStatus.INCOMPLETE if run.problems else BackupStatus.SUCCEEDED, run.problems)


def _renew_until(has_ended: threading.Event, settings: Settings, backup_id: str) -> None:
    with asyncio.Runner() as runner:
        database = select_database(settings)
        try:
            while not has_ended.wait(_RENEW_SECONDS):
                try:
                    runner.run(BackupStore(database).renew(backup_id))
                except HullboxError as error:
                    log.warning("Cannot renew the backup's lease: %s", error)
        finally:
            runner.run(database.close())
