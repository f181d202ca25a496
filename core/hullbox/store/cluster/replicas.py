"""Stores the replicas' leases, locks and pins, and carries notifications between them.

A replica renews its lease with a heartbeat. When a lease has run out, another replica declares its holder dead, ends
that replica's database sessions, and only then deletes its row, which releases its locks and pins.
"""

import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager

from hullbox.store.backends.postgres import translate_errors
from hullbox.store.cluster.database import APPLICATION_NAME_PREFIX, SharedDatabase

LEASE_SECONDS = 20
_CHANNEL = "hullbox"
_HEARTBEAT_TIMEOUT_SECONDS = 5
_LEASE_END = f"localtimestamp + interval '{LEASE_SECONDS} s'"

# $1 is the replica, $2 is the next token that it will use, and $3 are the tokens that it still uses.
_HEARTBEAT = f"""
    WITH released AS (DELETE FROM holds WHERE replica = $1 AND token < $2 AND token <> ALL($3::bigint[]))
    UPDATE replicas SET expires_at = {_LEASE_END} WHERE id = $1 AND NOT is_dead RETURNING true
"""
# $1 is the key, $2 the replica, $3 its token, $4 the pin, and $5 says whether it will wait for the lock.
# A row of its own gets the new token, and another replica's row is marked as awaited.
_TRY_LOCK = """
    INSERT INTO holds (key, replica, token, is_awaited, pin) VALUES ($1, $2, $3, false, $4)
    ON CONFLICT (key) DO UPDATE SET
        token = CASE holds.replica WHEN $2 THEN $3 ELSE holds.token END,
        is_awaited = holds.is_awaited OR holds.replica <> $2
    WHERE $5 OR holds.replica = $2
    RETURNING replica = $2
"""
_DECLARE_OVERDUE_DEAD = "UPDATE replicas SET is_dead = true WHERE expires_at < localtimestamp RETURNING id"
# This waits up to 5 s for each session, and returns for each whether it has ended.
_END_SESSIONS = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = $1"
_DELETE_REPLICA = "DELETE FROM replicas WHERE id = $1"

Heartbeat = Callable[[int, Collection[int]], Awaitable[None]]
"""A heartbeat renews the lease, and deletes the locks and pins that the replica has failed to release.

Its arguments are the next token that the replica will use, and the tokens that it still uses.
"""


class ReplicaStore:
    """Acts in the database for one replica, whose id is `name`."""

    def __init__(self, database: SharedDatabase) -> None:
        self._database = database
        self.name = database.replica

    # The cluster

    async def cluster_id(self) -> str | None:
        """Return the cluster's id, or None if the database is not a cluster's yet."""
        cluster_id: str | None = await self._database.fetch_value("SELECT id FROM cluster")
        return cluster_id

    async def create_cluster(self) -> str:
        """Make the database a new cluster's, and return that cluster's id."""
        return str(await self._database.fetch_value("INSERT INTO cluster VALUES ($1) RETURNING id", str(uuid.uuid4())))

    async def has_teams(self) -> bool:
        """Say whether an installation has used the database, which shows in its having a team."""
        return bool(await self._database.fetch_value("SELECT true FROM teams LIMIT 1"))

    # Leases

    async def register(self) -> None:
        """Take out this replica's lease."""
        statement = f"INSERT INTO replicas (id, expires_at, is_dead) VALUES ($1, {_LEASE_END}, false)"
        await self._database.execute(statement, self.name)
        self._database.has_lease = True

    async def unregister(self) -> None:
        """Give up this replica's lease, and with it all its locks and pins."""
        await self._database.execute(_DELETE_REPLICA, self.name)

    async def replica_ids(self) -> set[str]:
        """Return the ids of all replicas, including dead ones that have not been removed yet."""
        return set(await self._database.fetch_column("SELECT id FROM replicas"))

    async def remove_dead(self) -> bool:
        """Remove the replicas whose leases have run out, and say whether there were any.

        A replica's locks are released only once its sessions have ended, so that it can no longer write. One whose
        sessions have not ended yet is left for the next call.
        """
        dead_replicas = await self._database.fetch_column(_DECLARE_OVERDUE_DEAD)
        for replica in dead_replicas:
            sessions_ended = await self._database.fetch_column(_END_SESSIONS, APPLICATION_NAME_PREFIX + replica)
            if all(sessions_ended):
                await self._database.execute(_DELETE_REPLICA, replica)
        return bool(dead_replicas)

    # Locks and pins

    async def try_lock(self, key: str, token: int, pin: str | None, *, will_wait: bool) -> bool:
        """Try to take a lock, or a pin if `pin` is given, and say whether this replica now has it.

        With `will_wait`, the holder learns at its release that another replica waits. If this replica is the holder
        already, it has failed to release the lock earlier, and takes it over.
        """
        return bool(await self._database.fetch_value(_TRY_LOCK, key, self.name, token, pin, will_wait))

    async def release(self, key: str, token: int) -> bool:
        """Release a lock or a pin, and say whether another replica waits for it."""
        statement = "DELETE FROM holds WHERE key = $1 AND replica = $2 AND token = $3 RETURNING is_awaited"
        return bool(await self._database.fetch_value(statement, key, self.name, token))

    async def pins(self) -> set[str]:
        """Return everything that any replica has pinned."""
        return set(await self._database.fetch_column("SELECT pin FROM holds WHERE pin IS NOT NULL"))

    # Notifications

    async def notify(self, notifications: Sequence[str]) -> None:
        """Send notifications to every replica that is listening now, including this one."""
        await self._database.execute("SELECT pg_notify($1, unnest($2::text[]))", _CHANNEL, notifications)

    @asynccontextmanager
    async def listening(self, on_notification: Callable[[str], None]) -> AsyncIterator[Heartbeat]:
        """Listen for notifications during the block, and yield the function that sends a heartbeat.

        Both use one connection outside the pools. So a heartbeat never waits for a free connection, and it fails if
        notifications may have been missed.
        """

        def deliver(_connection: object, _sender_pid: int, _channel: str, notification: str) -> None:
            on_notification(notification)

        async def heartbeat(next_token: int, tokens_in_use: Collection[int]) -> None:
            is_renewed = await connection.fetchval(
                _HEARTBEAT, self.name, next_token, list(tokens_in_use), timeout=_HEARTBEAT_TIMEOUT_SECONDS
            )
            if not is_renewed:
                self._database.is_fenced.set()

        with translate_errors():
            connection = await self._database.connect()
            try:
                await connection.add_listener(_CHANNEL, deliver)
                yield heartbeat
            finally:
                connection.terminate()
