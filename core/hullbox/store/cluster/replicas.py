"""The API's replicas: their leases, what they hold, and what they tell each other."""

import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager

from hullbox.store.backends.postgres import translated
from hullbox.store.cluster.database import NAME_PREFIX, SharedDatabase

LEASE_SECONDS = 20
_CHANNEL = "hullbox"
_BEAT_TIMEOUT_SECONDS = 5
_LEASE_END = f"localtimestamp + interval '{LEASE_SECONDS} s'"
_BEAT = f"""
    WITH released AS (DELETE FROM holds WHERE replica = $1 AND token < $2 AND token <> ALL($3::bigint[]))
    UPDATE replicas SET expires_at = {_LEASE_END} WHERE id = $1 AND NOT is_dead RETURNING true
"""
_HOLD = """
    INSERT INTO holds (key, replica, token, is_awaited, pin) VALUES ($1, $2, $3, false, $4)
    ON CONFLICT (key) DO UPDATE SET
        token = CASE holds.replica WHEN $2 THEN $3 ELSE holds.token END,
        is_awaited = holds.is_awaited OR holds.replica <> $2
    WHERE $5 OR holds.replica = $2
    RETURNING replica = $2
"""

Beat = Callable[[int, Collection[int]], Awaitable[None]]
"""Renews the lease, and lets go of the holds with a token below the first argument that are not in the second."""


class ReplicaStore:
    def __init__(self, database: SharedDatabase) -> None:
        self._database = database
        self.name = database.replica

    async def cluster_id(self) -> str | None:
        return next(iter(await self._database.column("SELECT id FROM cluster")), None)

    async def found_cluster(self) -> str:
        return str(await self._database.value("INSERT INTO cluster VALUES ($1) RETURNING id", str(uuid.uuid4())))

    async def is_used(self) -> bool:
        return bool(await self._database.value("SELECT true FROM teams LIMIT 1"))

    async def enlist(self) -> None:
        added = f"INSERT INTO replicas (id, expires_at, is_dead) VALUES ($1, {_LEASE_END}, false)"
        await self._database.rows(added, self.name)
        self._database.is_enlisted = True

    async def resign(self) -> None:
        await self._database.rows("DELETE FROM replicas WHERE id = $1", self.name)

    async def names(self) -> set[str]:
        return set(await self._database.column("SELECT id FROM replicas"))

    async def bury_dead(self) -> bool:
        """Returns whether there were any. Their holds go only once they can no longer write."""
        overdue = "UPDATE replicas SET is_dead = true WHERE expires_at < localtimestamp RETURNING id"
        for name in (dead := await self._database.column(overdue)):
            ended = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = $1"
            if all(await self._database.column(ended, NAME_PREFIX + name)):
                await self._database.rows("DELETE FROM replicas WHERE id = $1", name)
        return bool(dead)

    async def hold(self, key: str, token: int, pin: str | None, *, will_wait: bool) -> bool:
        """A hold of our own on the key is one that we failed to release, and is taken over."""
        return bool(await self._database.value(_HOLD, key, self.name, token, pin, will_wait))

    async def release(self, key: str, token: int) -> bool:
        """Returns whether another replica waits for it."""
        released = "DELETE FROM holds WHERE key = $1 AND replica = $2 AND token = $3 RETURNING is_awaited"
        return bool(await self._database.value(released, key, self.name, token))

    async def pins(self) -> set[str]:
        return set(await self._database.column("SELECT pin FROM holds WHERE pin IS NOT NULL"))

    async def notify(self, notices: Sequence[str]) -> None:
        await self._database.rows("SELECT pg_notify($1, unnest($2::text[]))", _CHANNEL, notices)

    @asynccontextmanager
    async def listening(self, hear: Callable[[str], None]) -> AsyncIterator[Beat]:
        """The beats go over the connection that listens, so that its loss is noticed."""

        async def beat(below: int, kept: Collection[int]) -> None:
            if not await connection.fetchval(_BEAT, self.name, below, list(kept), timeout=_BEAT_TIMEOUT_SECONDS):
                self._database.is_fenced.set()

        with translated():
            connection = await self._database.connect()
            try:
                await connection.add_listener(_CHANNEL, lambda *given: hear(given[-1]))
                yield beat
            finally:
                connection.terminate()
