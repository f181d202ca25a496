"""Connects one replica to the cluster's database, and keeps a replica that has lost its lease from writing."""

import asyncio
import math
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import asyncpg

from hullbox.domain.errors import UnavailableError
from hullbox.store.backends.postgres import POOL_WAIT_SECONDS, Postgres, translate_errors

APPLICATION_NAME_PREFIX = "hullbox replica "
"""A replica's sessions have this and its id as their `application_name`, by which another replica can end them."""
_SQL_POOL_SIZE = 8
_IS_ALIVE = "SELECT NOT is_dead FROM replicas WHERE id = $1"


class SharedDatabase(Postgres):
    """Gives a replica the database as `Postgres` does, and also runs the plain SQL of the cluster's stores.

    That SQL has a pool of its own, which is asyncpg's. A statement there takes one round trip, since it has no ping,
    BEGIN or COMMIT around it, and locks and placement never queue behind the ORM's transactions.

    Create this inside the event loop that will use it.
    """

    def __init__(self, url: str) -> None:
        self.replica = secrets.token_hex(8)
        """This is the replica's id, which is new at each start."""
        super().__init__(url, APPLICATION_NAME_PREFIX + self.replica)
        self.has_lease = False
        """This is true once the replica has a lease. From then on, each new connection checks that it still does."""
        self.is_fenced = asyncio.Event()
        """This is set when the replica learns that the others have declared it dead. Its process must then exit."""
        # The pool connects only on demand, and keeps a connection for as long as it works.
        self._sql_pool = asyncpg.create_pool(
            connect=lambda *_args, **_options: self.connect(),
            reset=_skip_reset,
            min_size=0,
            max_size=_SQL_POOL_SIZE,
            max_queries=math.inf,
            max_inactive_connection_lifetime=0,
        )

    async def connect(self) -> asyncpg.Connection:
        """Open a connection, unless the other replicas have declared this one dead.

        They end a dead replica's sessions before they take its locks, and this keeps it from getting new ones.
        """
        connection = await super().connect()
        try:
            if self.has_lease and not await connection.fetchval(_IS_ALIVE, self.replica):
                self.is_fenced.set()
                raise UnavailableError("This replica has lost its lease, and is stopping. Try again.")
        except BaseException:
            connection.terminate()
            raise
        return connection

    async def close(self) -> None:
        # A graceful close would wait for a database that may be unreachable.
        pool = await self._initialised_pool()
        pool.terminate()
        await super().close()

    async def execute(self, statement: str, *values: object) -> None:
        """Run one statement, which commits by itself."""
        await self.fetch_rows(statement, *values)

    async def fetch_rows(self, statement: str, *values: object) -> list[Any]:
        """Run one statement, and return its rows."""
        async with self.connection() as connection:
            return list(await connection.fetch(statement, *values))

    async def fetch_column(self, statement: str, *values: object) -> list[Any]:
        """Run one statement, and return the first column of its rows."""
        return [row[0] for row in await self.fetch_rows(statement, *values)]

    async def fetch_value(self, statement: str, *values: object) -> Any:
        """Run one statement, and return the first value of its first row, or None if it gives no row."""
        rows = await self.fetch_rows(statement, *values)
        return rows[0][0] if rows else None

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[asyncpg.Connection]:
        """Lend out a connection, on which each statement commits by itself unless the block sends BEGIN."""
        with translate_errors():
            pool = await self._initialised_pool()
            async with pool.acquire(timeout=POOL_WAIT_SECONDS) as connection:
                try:
                    yield connection
                except BaseException:
                    # The connection's state is unknown now. The pool would try to recover it, and so wait a second
                    # time for a silent database. If the connection was lost, the pool has taken it back already.
                    with suppress(asyncpg.InterfaceError):
                        connection.terminate()
                    raise

    async def _initialised_pool(self) -> asyncpg.Pool:
        """Return the pool, which must be awaited before its first use. That does no I/O, and is safe to repeat."""
        return await self._sql_pool


async def _skip_reset(connection: asyncpg.Connection) -> None:
    """Stand in for the pool's reset query, which would double the round trips. No caller changes a session's state."""
