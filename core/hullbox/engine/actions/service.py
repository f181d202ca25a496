"""Commits the action log's records in groups, searches them, and deletes old ones."""

import asyncio
import logging
from collections.abc import AsyncIterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from hullbox.domain.actions import ActionPage, ActionQuery, ActionRecord
from hullbox.domain.errors import UnavailableError
from hullbox.engine.actions.refusals import PERIOD_SECONDS, RefusalLimiter
from hullbox.engine.dependencies import EngineDependencies
from hullbox.store.actions import ActionStore
from hullbox.tasks.controllers import Controllers
from hullbox.tasks.timer import WakeupTimer

log = logging.getLogger(__name__)
MAX_WAIT_SECONDS = 10
"""A reply waits this long for its record at most."""
MAX_WAITING_RECORDS = 10_000
MAX_WAITING_REFUSALS = 2000
"""A refusal is queued only while fewer records than this wait, which keeps the rest of the room for changes."""
_DELAY_SECONDS = 1


class ActionLog:
    """Keeps the action log. While one commit runs, new records gather for the next, which they all share."""

    def __init__(self, dependencies: EngineDependencies) -> None:
        self._settings = dependencies.settings
        self._tasks = dependencies.tasks
        self._store = ActionStore(dependencies.database)
        self._refusals = RefusalLimiter()
        self._waiting: dict[str, ActionRecord] = {}
        self._commit_lock = asyncio.Lock()
        self._next_commit: asyncio.Task[None] | None = None
        self._commit_timer = WakeupTimer()
        self._period_timer = WakeupTimer()
        self._is_failing = False
        self.trusted_proxies = dependencies.settings.trusted_proxies
        """Only these may say that a request has come from another address than their own."""

    def start(self, controllers: Controllers) -> None:
        controllers.watch(self._commit_timer, "store actions", self._flush)
        controllers.watch(self._period_timer, "count refusals", self._end_period)

    async def close(self) -> None:
        await self._end_period()
        await self._flush()
        for record in self._waiting.values():
            _log_lost(record)

    async def record(self, record: ActionRecord) -> None:
        """Return when the record is on disk, or when an attempt to store it has failed. It is then tried again."""
        self._enqueue(record)
        await self._flush()

    def record_soon(self, record: ActionRecord) -> None:
        """Have the record stored within a second. A refusal beyond its caller's limit is only counted."""
        if record.is_refusal:
            self._period_timer.set_in(PERIOD_SECONDS)
            if not self._refusals.admit(record):
                return
        self._enqueue(record)
        self._commit_timer.set_in(_DELAY_SECONDS)

    async def find(self, query: ActionQuery) -> ActionPage:
        await self._flush()
        return await self._store.find(query)

    async def pages(self, query: ActionQuery) -> AsyncIterator[list[ActionRecord]]:
        """Yield every page in turn. Records from after the call are left out, so that this ends on a busy server."""
        await self._flush()
        now = datetime.now(UTC) + timedelta(microseconds=1)
        query = replace(query, until=min(query.until or now, now))
        while True:
            page = await self._store.find(query)
            yield page.records
            if page.next is None:
                return
            query = replace(query, after=page.next)

    async def purge(self) -> None:
        settings = self._settings
        before = datetime.now(UTC) - timedelta(days=settings.action_retention_days)
        await self._store.purge(before, settings.action_max_records, settings.action_max_refusals)

    def _enqueue(self, record: ActionRecord) -> None:
        room = MAX_WAITING_REFUSALS if record.is_refusal else MAX_WAITING_RECORDS
        if len(self._waiting) < room or record.id in self._waiting:
            self._waiting[record.id] = record
        else:
            _log_lost(record)

    async def _end_period(self) -> None:
        for summary in self._refusals.end_period(datetime.now(UTC)):
            self._enqueue(summary)
            self._commit_timer.set_in()

    async def _flush(self) -> None:
        """Wait for a commit that takes all the records which wait now. Cancelling this does not cancel the commit."""
        if self._waiting:
            self._next_commit = self._next_commit or self._tasks.start(self._commit())
            await asyncio.wait([self._next_commit], timeout=MAX_WAIT_SECONDS)

    async def _commit(self) -> None:
        async with self._commit_lock:
            self._next_commit = None
            batch = list(self._waiting.values())
            if not batch:
                return
            try:
                await self._store.put(batch)
            except UnavailableError as error:
                if not self._is_failing:
                    log.warning("Will store actions again: %s", error)
                self._is_failing = True
                self._commit_timer.set_in(_DELAY_SECONDS)
                return
            except Exception:
                # This batch would fail again, and keep every later record from being stored.
                for record in batch:
                    _log_lost(self._waiting.pop(record.id))
                raise
            self._is_failing = False
            for record in batch:
                if self._waiting[record.id] is record:  # Otherwise it has been replaced meanwhile.
                    del self._waiting[record.id]


def _log_lost(record: ActionRecord) -> None:
    log.error("The action log could not store this record: %r", record)
