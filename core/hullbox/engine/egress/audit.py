"""Keeps the audit log: collects the gateways' records, answers queries, and deletes old records."""

import asyncio
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from hullbox.domain.errors import UnavailableError
from hullbox.domain.network.egress import AuditQuery, AuditRecord
from hullbox.engine.dependencies import EngineDependencies
from hullbox.engine.workers.directory import WorkerHandle, WorkerTask
from hullbox.store.network.audit import AuditStore
from hullbox.tasks.locks import KeyedLocks

_MAX_BATCHES_AT_ONCE = 20
_CATCH_UP_TIMEOUT_SECONDS = 10
_PURGE_AFTER_RECORDS = 50_000


def change_record(
    team_id: str | None, sandbox_id: str | None, kind: str, action: str, **details: str | int
) -> AuditRecord:
    """Make the audit record of a change to a policy or a credential."""
    return AuditRecord(uuid.uuid4().hex, datetime.now(UTC), team_id, sandbox_id, kind, action, details=details)


class AuditLog:
    """Moves audit records from the gateways into the database, and reads them from there."""

    def __init__(self, dependencies: EngineDependencies, store: AuditStore) -> None:
        self._counters = dependencies.counters
        self._store = store
        self._workers = dependencies.workers
        self._settings = dependencies.settings
        self._collection_lock = dependencies.siblings.hold_in_first("lock the audit log", KeyedLocks().__getitem__)
        self._records_since_purge = 0
        self.add = store.add
        self.collect_latest = self._collect_latest

    async def find(self, team_id: str, query: AuditQuery) -> list[tuple[int, AuditRecord]]:
        """Return the matching records, each with its number."""
        await self._collect_latest(query.sandbox_id)
        return await self._store.find(team_id, query)

    async def suggest(self, team_id: str, sandbox_id: str) -> list[str]:
        """Return the smallest allowlist for what the sandbox has tried to reach, as far as one could allow it."""
        await self._collect_latest(sandbox_id)
        needs = await self._store.needed_entries(team_id, sandbox_id)
        # A refused lookup does not tell the port, so it counts only for a host without any connection.
        connected = {host for kind, host, _ in needs if kind != "dns"}
        return sorted({entry for kind, host, entry in needs if kind != "dns" or host not in connected})

    async def denied_among(self, team_id: str, sandbox_id: str, entries: list[str]) -> list[str]:
        """Return those of the suggested entries whose traffic was denied, or the lookup of whose name was."""
        needs = set(await self._store.denied_needs(team_id, sandbox_id))
        denied = {entry for _, entry in needs}
        return [entry for entry in entries if entry in denied or ("dns", entry.partition(":")[0]) in needs]

    async def collect(self, worker: WorkerHandle, with_summaries: bool = False) -> None:
        """Store a gateway's new records. It deletes a record only when the next call confirms that we have it."""
        async with self._collection_lock(str(worker.number)):
            received_through = 0
            for _ in range(_MAX_BATCHES_AT_ONCE):
                is_first_batch = received_through == 0
                records, received_through = await worker.gateway.collect(
                    received_through, with_summaries and is_first_batch
                )
                if not records:
                    break
                await self._store.add(records)
                self._records_since_purge += len(records)
                for record in records:
                    if record.action == "deny":
                        self._counters.egress_denials.labels(record.kind).inc(record.count)
            else:
                self._workers.schedule(worker.number, WorkerTask.COLLECT_AUDIT)
        if self._records_since_purge > _PURGE_AFTER_RECORDS:
            await self.purge()

    async def purge(self) -> None:
        self._records_since_purge = 0
        oldest = datetime.now(UTC) - timedelta(days=self._settings.audit_retention_days)
        await self._store.purge(oldest, self._settings.audit_max_records)

    async def _collect_latest(self, sandbox_id: str | None) -> None:
        """Collect from the gateways first, so that a query sees the traffic of a moment ago."""

        async def collect_from(worker: WorkerHandle) -> None:
            with suppress(UnavailableError, TimeoutError):
                await asyncio.wait_for(self.collect(worker, with_summaries=True), _CATCH_UP_TIMEOUT_SECONDS)

        await asyncio.gather(*map(collect_from, await self._workers.sample(sandbox_id)))
