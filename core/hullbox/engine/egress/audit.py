"""The audit log: takes in the gateway's records, answers queries, and forgets old ones."""

import asyncio
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from hullbox.config.settings import Settings
from hullbox.domain.egress import AuditQuery, AuditRecord
from hullbox.domain.errors import UnavailableError
from hullbox.engine.workers.directory import WorkerDirectory, WorkerHandle, WorkerTask
from hullbox.store.audit import AuditStore
from hullbox.tasks.locks import KeyedLocks

_BATCHES_AT_ONCE = 20
_CATCH_UP_SECONDS = 10
_PURGE_AFTER_RECORDS = 50_000


def change_record(
    team_id: str | None, sandbox_id: str | None, kind: str, action: str, **details: str | int
) -> AuditRecord:
    return AuditRecord(uuid.uuid4().hex, datetime.now(UTC), team_id, sandbox_id, kind, action, details=details)


class AuditLog:
    def __init__(self, store: AuditStore, nodes: WorkerDirectory, settings: Settings) -> None:
        self._store = store
        self._nodes = nodes
        self._settings = settings
        self._turns = KeyedLocks()
        self._since_purge = 0
        self.add = store.add

    async def find(self, team_id: str, query: AuditQuery) -> list[tuple[int, AuditRecord]]:
        await self._catch_up(query.sandbox_id)
        return await self._store.find(team_id, query)

    async def suggest(self, team_id: str, sandbox_id: str) -> list[str]:
        """The smallest allowlist for what the sandbox has tried, as far as any could allow it."""
        await self._catch_up(sandbox_id)
        needs = await self._store.needs(team_id, sandbox_id)
        # A refused lookup does not tell the port, so it counts only where no connection does.
        connected = {host for kind, host, _ in needs if kind != "dns"}
        return sorted({entry for kind, host, entry in needs if kind != "dns" or host not in connected})

    async def collect(self, node: WorkerHandle, with_summaries: bool = False) -> None:
        """The gateway drops a record only once it is told that we have it."""
        async with self._turns[str(node.number)]:
            through = 0
            for _ in range(_BATCHES_AT_ONCE):
                records, through = await node.gateway.collect(through, with_summaries and not through)
                if not records:
                    break
                await self._store.add(records)
                self._since_purge += len(records)
            else:
                self._nodes.ring(node.number, WorkerTask.AUDIT)
        if self._since_purge > _PURGE_AFTER_RECORDS:
            await self.purge()

    async def purge(self) -> None:
        self._since_purge = 0
        oldest = datetime.now(UTC) - timedelta(days=self._settings.audit_retention_days)
        await self._store.purge(oldest, self._settings.audit_max_records)

    async def _catch_up(self, sandbox_id: str | None) -> None:
        async def catch_up(node: WorkerHandle) -> None:
            with suppress(UnavailableError, TimeoutError):
                await asyncio.wait_for(self.collect(node, with_summaries=True), _CATCH_UP_SECONDS)

        await asyncio.gather(*map(catch_up, await self._nodes.around(sandbox_id)))
