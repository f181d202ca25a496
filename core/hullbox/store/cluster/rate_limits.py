"""Credentials' rate limits, which all workers spend from. A window begins at its first request."""

from collections.abc import Mapping

from hullbox.domain.egress import MAX_WINDOW_SECONDS, RateLimit
from hullbox.store.cluster.database import SharedDatabase

_IS_OVER = "windows.began_at + make_interval(secs => $2) <= localtimestamp"
_CHARGE = f"""
    INSERT INTO windows (credential_id, began_at, spent) VALUES ($1, localtimestamp, 1)
    ON CONFLICT (credential_id) DO UPDATE SET
        began_at = CASE WHEN {_IS_OVER} THEN localtimestamp ELSE windows.began_at END,
        spent = CASE WHEN {_IS_OVER} THEN 1 ELSE windows.spent + 1 END
    RETURNING spent, ceil(extract(epoch FROM began_at + make_interval(secs => $2) - localtimestamp))::bigint
"""


class RateLimitStore:
    def __init__(self, database: SharedDatabase) -> None:
        self._database = database

    async def charge(self, limits: Mapping[str, RateLimit]) -> int:
        """Returns the seconds to wait, or 0 if every one was charged."""
        wait_seconds = 0
        async with self._database.connection() as connection:
            await connection.execute("BEGIN")
            for credential_id, limit in sorted(limits.items()):  # In one order, so that no two wait for each other.
                spent, left_seconds = await connection.fetchrow(_CHARGE, credential_id, limit.seconds)
                wait_seconds = max(wait_seconds, min(left_seconds, limit.seconds) if spent > limit.requests else 0)
            await connection.execute("ROLLBACK" if wait_seconds else "COMMIT")
        return wait_seconds

    async def purge(self) -> None:
        old = f"began_at < localtimestamp - interval '{MAX_WINDOW_SECONDS} s'"
        await self._database.rows(f"DELETE FROM windows WHERE {old}")
