"""A database that several processes can share."""

import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial

import asyncpg
from sqlalchemy import Connection, func, inspect, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as NoConnectionError
from sqlalchemy.ext.asyncio import create_async_engine
from sqlmodel.ext.asyncio.session import AsyncSession

from hullbox.domain.errors import HostError, InvalidError, NotFoundError, UnavailableError
from hullbox.store.database import Database, revision_of, upgrade
from hullbox.store.tables import ClusterRow

log = logging.getLogger(__name__)
_CONNECTIONS = 16
CONNECT_SECONDS = 5
STATEMENT_SECONDS = 30
POOL_WAIT_SECONDS = 30
_MIGRATION_SECONDS = 3600
_TAKE_TURN = select(func.pg_advisory_xact_lock(0x68756C6C626F78))
_NUL_IN_TEXT, _BROKEN_REFERENCE = "22021", "23503"
# Connections, authorisation, a missing database, a read-only one, deadlocks, resources, shutdowns and I/O.
_PASSING_STATES = ("08", "28", "3D", "25", "40", "53", "57", "58")
_FAILURES = (DBAPIError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except (*_FAILURES, NoConnectionError) as error:
        cause = error.orig if isinstance(error, DBAPIError) else error
        if (state := getattr(cause, "sqlstate", None)) == _NUL_IN_TEXT:
            raise InvalidError("A name or an id holds a NUL character") from None
        if state == _BROKEN_REFERENCE and "fk_sandboxes_saved_id" in str(cause):
            raise NotFoundError("The snapshot was not found") from None
        if state == _BROKEN_REFERENCE and re.search(r"fk_\w+_(worker|replica|saved_id)", str(cause)):
            raise UnavailableError("The cluster has changed meanwhile. Try again.") from None
        if state and not state.startswith(_PASSING_STATES):
            raise
        # The cause may name the database's host, which is not for every client to know.
        log.warning("The database failed: %r", cause)
        raise UnavailableError("The database is not answering. Try again shortly.") from cause


class Postgres(Database):
    def __init__(self, url: str, name: str = "hullbox") -> None:
        # The driver reads the URL itself, and so knows its sslmode and the rest. A client that has vanished
        # in the middle of a transaction must not keep its locks.
        session = {"application_name": name, "timezone": "UTC", "idle_in_transaction_session_timeout": "60s"}
        self._connect = partial(asyncpg.connect, url, server_settings=session)
        self._engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=self.connect,
            pool_size=_CONNECTIONS,
            max_overflow=0,
            pool_timeout=POOL_WAIT_SECONDS,
            pool_pre_ping=True,
            hide_parameters=True,
        )

    async def connect(self) -> asyncpg.Connection:
        return await self._connect(timeout=CONNECT_SECONDS, command_timeout=STATEMENT_SECONDS)

    async def is_a_clusters(self) -> bool:
        def look(connection: Connection) -> bool:
            return inspect(connection).has_table("cluster") and bool(connection.execute(select(ClusterRow)).first())

        async with self.at_start() as run:
            return bool(await run(look))

    async def is_empty(self) -> bool:
        async with self.at_start() as run:
            return await run(revision_of) is None

    async def migrate(self) -> None:
        def migrate(connection: Connection) -> None:
            connection.execute(_TAKE_TURN)
            upgrade(connection, partial(log.info, "Upgrading the database from the schema %s"))

        async with self.at_start() as run:
            await run(migrate)

    async def close(self) -> None:
        await self._engine.dispose()

    async def write(self, work: Callable[[Connection], None]) -> None:
        with translated():
            async with self._engine.begin() as connection:
                await connection.run_sync(work)

    @asynccontextmanager
    async def reading(self) -> AsyncIterator[AsyncSession]:
        with translated():
            async with AsyncSession(self._engine, expire_on_commit=False) as session:
                yield session

    @asynccontextmanager
    async def writing(self, *, locks_its_rows: bool = False) -> AsyncIterator[AsyncSession]:
        async with self.reading() as session, session.begin():
            if not locks_its_rows:
                await (await session.connection()).execute(_TAKE_TURN)
            yield session

    @asynccontextmanager
    async def at_start(self) -> AsyncIterator[Callable[[Callable[[Connection], object]], Awaitable[object]]]:
        """One long transaction, whose failure is the operator's to mend."""
        patient = partial(self._connect, timeout=CONNECT_SECONDS, command_timeout=_MIGRATION_SECONDS)
        engine = create_async_engine("postgresql+asyncpg://", async_creator=patient, hide_parameters=True)
        try:
            async with engine.begin() as connection:
                yield connection.run_sync
        except _FAILURES as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            raise HostError(
                f"Cannot use the database that database_url names: {str(cause) or 'it does not answer'}"
            ) from None
        finally:
            await engine.dispose()
