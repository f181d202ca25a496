"""The database of one machine: a file."""

import asyncio
import logging
import sqlite3
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, StaticPool, create_engine, event
from sqlalchemy.exc import DatabaseError, OperationalError
from sqlalchemy.ext.asyncio import create_async_engine
from sqlmodel.ext.asyncio.session import AsyncSession

from hullbox.domain.errors import HostError, UnavailableError
from hullbox.host import files
from hullbox.store.database import Database, upgrade

log = logging.getLogger(__name__)


def _configure(connection: Any, _: object) -> None:
    cursor = connection.cursor()
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON", "busy_timeout=30000"):
        cursor.execute(f"PRAGMA {pragma}")
    cursor.close()


def _migrate(connection: Connection, path: Path) -> None:
    # Python's driver would commit each schema change alone, and a crash would leave half a migration.
    connection.exec_driver_sql("BEGIN IMMEDIATE")
    upgrade(connection, lambda found: _copy(path, path.with_name(f"{path.name}.schema-{found}")))


def _copy(path: Path, copy: Path) -> None:
    partial = copy.with_name(copy.name + ".partial")
    try:
        partial.unlink(missing_ok=True)
        with closing(sqlite3.connect(path)) as source:
            source.execute("VACUUM INTO ?", [str(partial)])
        files.publish(partial, copy)
    except (sqlite3.Error, OSError) as error:
        partial.unlink(missing_ok=True)
        raise HostError(
            f"Cannot copy the database to {copy} before upgrading it: {error}. It was left as it is."
        ) from None
    log.info("Upgrading the database. The old one is kept as %s", copy)


class Sqlite(Database):
    def __init__(self, path: Path) -> None:
        self._path = path
        # Parameters hold users' variables and tokens, and must stay out of error messages.
        self._engine = create_async_engine(
            URL.create("sqlite+aiosqlite", database=str(path)), pool_size=4, max_overflow=0, hide_parameters=True
        )
        event.listen(self._engine.sync_engine, "connect", _configure)
        # aiosqlite goes to its thread and back several times for each statement. This does so once for all.
        self._direct = create_engine(
            URL.create("sqlite", database=str(path)),
            poolclass=StaticPool,
            hide_parameters=True,
            connect_args={"check_same_thread": False},
        )
        event.listen(self._direct, "connect", _configure)
        self._direct_thread = ThreadPoolExecutor(1)
        # SQLite has one writer. Queueing here is quicker than its own sleep and retry.
        self._writer = asyncio.Lock()

    async def migrate(self) -> None:
        try:
            async with self._engine.begin() as connection:
                await connection.run_sync(_migrate, self._path)
        except DatabaseError as error:
            raise HostError(f"Cannot open the database {self._path}: {error.orig}. It was left as it is.") from None

    async def close(self) -> None:
        await self._engine.dispose()
        await asyncio.wrap_future(self._direct_thread.submit(self._direct.dispose))
        self._direct_thread.shutdown()

    async def write(self, work: Callable[[Connection], None]) -> None:
        def run() -> None:
            with self._direct.begin() as connection:
                work(connection)

        try:
            async with self._writer:
                await asyncio.wrap_future(self._direct_thread.submit(run))
        except OperationalError as error:
            raise UnavailableError(f"The database failed: {error.orig}") from error

    @asynccontextmanager
    async def reading(self) -> AsyncIterator[AsyncSession]:
        try:
            async with AsyncSession(self._engine, expire_on_commit=False) as session:
                yield session
        except OperationalError as error:
            raise UnavailableError(f"The database failed: {error.orig}") from error

    @asynccontextmanager
    async def writing(self, *, locks_its_rows: bool = False) -> AsyncIterator[AsyncSession]:
        async with self._writer, self.reading() as session, session.begin():
            yield session
