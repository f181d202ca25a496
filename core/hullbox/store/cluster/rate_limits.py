"""Counts requests against credentials' rate limits, for all the workers of a cluster together."""

from collections.abc import Mapping

from hullbox.domain.network.credential import MAX_WINDOW_SECONDS, RateLimit
from hullbox.store.cluster.database import SharedDatabase

# $1 is the credential's id, and $2 is the window's length in seconds.
_WINDOW_IS_OVER = "windows.began_at + make_interval(secs => $2) <= localtimestamp"
_COUNT_REQUEST = f"""
    INSERT INTO windows (credential_id, began_at, spent) VALUES ($1, localtimestamp, 1)
    ON CONFLICT (credential_id) DO UPDATE SET
        began_at = CASE WHEN {_WINDOW_IS_OVER} THEN localtimestamp ELSE windows.began_at END,
        spent = CASE WHEN {_WINDOW_IS_OVER} THEN 1 ELSE windows.spent + 1 END
    RETURNING spent, ceil(extract(epoch FROM began_at + make_interval(secs => $2) - localtimestamp))::bigint
"""
_DELETE_OLD_WINDOWS = f"DELETE FROM windows WHERE began_at < localtimestamp - interval '{MAX_WINDOW_SECONDS} s'"


class RateLimitStore:
    """Keeps one window for each rate-limited credential. A window begins at the first request after the last ended."""

    def __init__(self, database: SharedDatabase) -> None:
        self._database = database

    async def charge(self, limits: Mapping[str, RateLimit]) -> int:
        """Count one request against all these limits, which are keyed by their credentials' ids, and return 0.

        If any limit is used up, count nothing, and return the seconds until all of them allow a request.
        """
        wait_seconds = 0
        async with self._database.connection() as connection:
            await connection.execute("BEGIN")
            # Everyone locks the rows in the same order, so that no two requests deadlock.
            for credential_id, limit in sorted(limits.items()):
                count, seconds_left = await connection.fetchrow(_COUNT_REQUEST, credential_id, limit.seconds)
                if count > limit.requests:
                    wait_seconds = max(wait_seconds, min(seconds_left, limit.seconds))
            await connection.execute("ROLLBACK" if wait_seconds else "COMMIT")
        return wait_seconds

    async def purge(self) -> None:
        """Delete the windows that must be over, whatever their limit is."""
        await self._database.execute(_DELETE_OLD_WINDOWS)
