"""Keeps the records in PostgreSQL, which several processes can share."""

import logging
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import TypeVar

import asyncpg
from sqlalchemy import Connection, func, inspect, select, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.ext.asyncio import create_async_engine
from sqlmodel import SQLModel
from sqlmodel.ext.asyncio.session import AsyncSession

from hullbox.domain.errors import HostError, InvalidError, NotFoundError, UnavailableError
from hullbox.store.database import Database, schema_revision, upgrade_schema
from hullbox.store.tables import ClusterRow

log = logging.getLogger(__name__)
T = TypeVar("T")

CONNECT_SECONDS = 5
STATEMENT_SECONDS = 30
POOL_WAIT_SECONDS = 30
"""A caller waits at most this long for a free connection."""
_MAINTENANCE_STATEMENT_SECONDS = 3600
_POOL_SIZE = 16
_MIN_POOL_SIZE = 4
_MACHINE_CONNECTIONS = 48
# PostgreSQL looks for a deadlock once a statement has waited for 1 s, so an attempt to lock the tables ends sooner.
_LOCK_ATTEMPT_MILLISECONDS = 400
_LOCK_PAUSE_SECONDS = 0.2
_LOCK_ATTEMPTS = 50

# This lock is held until the transaction ends. Its number is "hullbox" in ASCII.
_TAKE_WRITE_LOCK = select(func.pg_advisory_xact_lock(0x68756C6C626F78))

_DRIVER_ERRORS = (DBAPIError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)
# These are SQLSTATE codes, and classes of them.
_NUL_IN_TEXT = "22021"
_FOREIGN_KEY_VIOLATION = "23503"
_TIMED_OUT_OR_DEADLOCKED = ("57014", "40P01")
_TRANSIENT_CLASSES = (
    "08",  # The connection failed.
    "28",  # The login was refused.
    "3D",  # The database does not exist.
    "25",  # The database is read-only, as after a failover.
    "40",  # The transaction was rolled back, as in a deadlock.
    "53",  # The server is out of memory, disk space or connections.
    "57",  # The server is shutting down, or has ended the session.
    "58",  # The server had an I/O error.
)


class Postgres(Database):
    """Opens transactions on PostgreSQL, through SQLAlchemy's connection pool. It connects at its first use."""

    def __init__(self, url: str, name: str = "hullbox", *, process_count: int = 1) -> None:
        """`name` is the `application_name` of the sessions. That many processes divide a machine's connections."""
        session_settings = {
            "application_name": name,
            "timezone": "UTC",
            # A client that has vanished in the middle of a transaction must not keep its locks.
            "idle_in_transaction_session_timeout": "60s",
        }
        # The driver reads the URL instead of SQLAlchemy, because it understands `sslmode` and libpq's other options.
        self._connect = partial(asyncpg.connect, url, server_settings=session_settings)
        # A connection rests in this mode, in which the pool's ping and a read each take one round trip and not three.
        self._autocommit_engine = create_async_engine(
            "postgresql+asyncpg://",
            async_creator=self.connect,
            pool_size=max(_MIN_POOL_SIZE, min(_POOL_SIZE, _MACHINE_CONNECTIONS // process_count)),
            max_overflow=0,
            pool_timeout=POOL_WAIT_SECONDS,
            pool_pre_ping=True,
            isolation_level="AUTOCOMMIT",
            # Parameters hold users' variables and tokens, and must stay out of error messages.
            hide_parameters=True,
        )
        self._engine = self._autocommit_engine.execution_options(isolation_level="READ COMMITTED")
        """This opens transactions on connections of the same pool."""

    async def connect(self) -> asyncpg.Connection:
        """Open a new connection, which the caller owns. The pool gets its connections here too."""
        return await self._connect(timeout=CONNECT_SECONDS, command_timeout=STATEMENT_SECONDS)

    async def belongs_to_cluster(self) -> bool:
        """Say whether this database belongs to a cluster, rather than to a single machine or to nothing yet."""

        def has_cluster_row(connection: Connection) -> bool:
            return inspect(connection).has_table("cluster") and bool(connection.execute(select(ClusterRow)).first())

        return await self.run_maintenance(has_cluster_row)

    async def is_empty(self) -> bool:
        """Say whether this database has no Hullbox schema yet."""
        return await self.run_maintenance(schema_revision) is None

    async def migrate(self) -> None:
        def upgrade(connection: Connection) -> None:
            def prepare(revision: str) -> None:
                log.info("Upgrading the database from the schema %s", revision)
                _lock_all_tables(connection)

            connection.execute(_TAKE_WRITE_LOCK)
            upgrade_schema(connection, prepare)

        await self.run_maintenance(upgrade)

    async def close(self) -> None:
        await self._autocommit_engine.dispose()

    @asynccontextmanager
    async def reading(self) -> AsyncIterator[AsyncSession]:
        with translate_errors():
            async with AsyncSession(self._engine, expire_on_commit=False) as session:
                yield session

    async def read(self, work: Callable[[Connection], T]) -> T:
        with translate_errors():
            async with self._autocommit_engine.connect() as connection:
                return await connection.run_sync(work)

    @asynccontextmanager
    async def writing(self, *, locks_its_rows: bool = False) -> AsyncIterator[AsyncSession]:
        async with self.reading() as session, session.begin():
            if not locks_its_rows:
                connection = await session.connection()
                await connection.execute(_TAKE_WRITE_LOCK)
            yield session

    async def write(self, work: Callable[[Connection], T]) -> T:
        with translate_errors():
            async with self._engine.begin() as connection:
                return await connection.run_sync(work)

    async def run_maintenance(self, work: Callable[[Connection], T]) -> T:
        """Run the function in one transaction that may take long, for start-up or an operator's command.

        It has a connection of its own, which is closed afterwards. A failure raises HostError with its cause, since it
        is the operator who has to fix it.
        """
        connect = partial(self._connect, timeout=CONNECT_SECONDS, command_timeout=_MAINTENANCE_STATEMENT_SECONDS)
        engine = create_async_engine("postgresql+asyncpg://", async_creator=connect, hide_parameters=True)
        try:
            async with engine.begin() as connection:
                return await connection.run_sync(work)
        except _DRIVER_ERRORS as error:
            reason = str(_driver_error(error)) or "it does not answer"
            raise HostError(f"Cannot use the database that database_url names: {reason}") from None
        finally:
            await engine.dispose()


def _lock_all_tables(connection: Connection) -> None:
    """Lock our tables until the transaction ends. This blocks, and is only for a process that serves nothing yet.

    A migration that took its locks one by one would deadlock with the replicas that still serve, and fail their
    requests. So each attempt here gives way before that can happen. If none succeeds, as during a long vacuum, the
    migration is left to wait for the locks that it needs.
    """
    names = sorted(set(inspect(connection).get_table_names()) & set(SQLModel.metadata.tables))
    tables = ", ".join(map(connection.dialect.identifier_preparer.quote, names))
    for _ in range(_LOCK_ATTEMPTS):
        try:
            with connection.begin_nested():
                connection.execute(text(f"SET LOCAL statement_timeout = {_LOCK_ATTEMPT_MILLISECONDS}"))
                connection.execute(text(f"LOCK TABLE {tables}"))
                connection.execute(text("SET LOCAL statement_timeout = DEFAULT"))
        except DBAPIError as error:
            if getattr(error.orig, "sqlstate", None) not in _TIMED_OUT_OR_DEADLOCKED:
                raise
            time.sleep(_LOCK_PAUSE_SECONDS)
        else:
            return


@contextmanager
def translate_errors() -> Iterator[None]:
    """Turn the expected failures of PostgreSQL in the block into Hullbox's errors. Any other is a bug, and passes."""
    try:
        yield
    except (*_DRIVER_ERRORS, PoolTimeoutError) as error:
        cause = _driver_error(error)
        sqlstate = getattr(cause, "sqlstate", None)
        if sqlstate == _NUL_IN_TEXT:
            raise InvalidError("A name or an id holds a NUL character") from None
        if sqlstate == _FOREIGN_KEY_VIOLATION:
            # Another replica has just deleted a snapshot, a worker or a replica that the new row refers to.
            if "fk_sandboxes_saved_id" in str(cause):
                raise NotFoundError("The snapshot was not found") from None
            if re.search(r"fk_\w+_(worker|replica|saved_id)", str(cause)):
                raise UnavailableError("The cluster has changed meanwhile. Try again.") from None
        if sqlstate and not sqlstate.startswith(_TRANSIENT_CLASSES):
            raise
        # The cause may name the database's host, which clients should not learn, so only the log gets it.
        log.warning("The database failed: %r", cause)
        raise UnavailableError("The database is not answering. Try again shortly.") from cause


def _driver_error(error: BaseException) -> BaseException | None:
    """Return the error without SQLAlchemy's wrapper, if it has one."""
    return error.orig if isinstance(error, DBAPIError) else error
