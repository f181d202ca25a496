"""Answers questions about what teams have consumed, and keeps the records that they are answered from."""

import asyncio
import logging
import sqlite3
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from hullbox.domain.errors import UnavailableError
from hullbox.domain.metering.activity import ActivitySample
from hullbox.domain.metering.report import ConsumptionQuery, ConsumptionReport
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.metering.sampling import WorkerSampler
from hullbox.engine.workers.directory import WorkerHandle
from hullbox.host.files import MIB
from hullbox.store.metering.activity import read_activity
from hullbox.store.metering.reading import read_report
from hullbox.store.metering.upkeep import MeterStore
from hullbox.tasks.threads import to_long_thread
from hullbox.volumes import index

log = logging.getLogger(__name__)

UPKEEP_SECONDS = 3600
_CATCH_UP_TIMEOUT_SECONDS = 10
_MAX_REPORTS_AT_ONCE = 2
_MAX_WAIT_SECONDS = 30


class MeteringService:
    """Makes the reports behind `GET /v1/usage` and `GET /v1/activity`."""

    def __init__(self, dependencies: EngineDependencies) -> None:
        self._database = dependencies.database
        self._workers = dependencies.workers
        self._settings = dependencies.settings
        self._store = MeterStore(dependencies.database)
        # A long report holds one of the database's few connections, which sandboxes need too.
        self._turns = asyncio.Semaphore(_MAX_REPORTS_AT_ONCE)
        self.sampler = WorkerSampler(self._store)

    async def report(self, query: ConsumptionQuery) -> ConsumptionReport:
        """Answer for the part of the query's period that has passed and is still kept."""
        await asyncio.gather(*map(self._catch_up, await self._workers.sample(None)))
        async with self._turn():
            until = min(query.until, datetime.now(UTC) + timedelta(milliseconds=1))  # The present one is included.
            since = min(max(query.since, self._oldest_kept()), until)
            return await read_report(self._database, replace(query, since=since, until=until))

    async def activity(self, team_id: str, period_seconds: int, step_seconds: int) -> list[ActivitySample]:
        """Say how many sandboxes the team ran and created in each step of the period up to now."""
        async with self._turn():
            return await read_activity(self._database, team_id, period_seconds, step_seconds)

    async def upkeep(self) -> None:
        """Start the meters that are missing, as after an upgrade, measure the volumes, and delete old records."""
        await self._store.repair()
        if counted := await self._store.volume_sizes():
            await self._store.set_volume_sizes(await to_long_thread(self._changed_sizes, counted))
        await self._store.purge(self._oldest_kept())

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        try:
            await asyncio.wait_for(self._turns.acquire(), _MAX_WAIT_SECONDS)
        except TimeoutError:
            raise UnavailableError("The server is busy with other reports of usage. Try again shortly.") from None
        try:
            yield
        finally:
            self._turns.release()

    def _oldest_kept(self) -> datetime:
        return datetime.now(UTC) - timedelta(days=self._settings.usage_retention_days)

    async def _catch_up(self, worker: WorkerHandle) -> None:
        """Collect from a gateway, so that a report has the traffic of a moment ago."""
        with suppress(UnavailableError, TimeoutError):
            await asyncio.wait_for(self.sampler.collect_traffic(worker, up_to_now=True), _CATCH_UP_TIMEOUT_SECONDS)

    def _changed_sizes(self, counted_mib: Mapping[str, int]) -> dict[str, int]:
        changed = {}
        for volume_id, old_mib in counted_mib.items():
            try:
                size_mib = -(-index.used_bytes(str(self._settings.volumes / volume_id)) // MIB)
            except FileNotFoundError:
                continue  # It is being created or deleted.
            except (OSError, sqlite3.Error, index.UnknownFormatError) as error:
                log.warning("Volume %s is still counted at %d MiB, as it cannot be read: %s", volume_id, old_mib, error)
                continue
            if size_mib != old_mib:
                changed[volume_id] = size_mib
        return changed
