"""Keeps a single machine's records in a SQLite file."""

import asyncio
import logging
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, StaticPool, create_engine, event
from sqlalchemy.exc import DatabaseError, OperationalError
from sqlalchemy.ext.asyncio import create_async_engine
from sqlmodel.ext.asyncio.session import AsyncSession

from hullbox.domain.errors import HostError, UnavailableError
from hullbox.host import files
from hullbox.store.backends.group_commit import GroupCommitter
from hullbox.store.backends.write_turns import WriteTurns
from hullbox.store.database import Database, upgrade_schema

log = logging.getLogger(__name__)
T = TypeVar("T")

_PRAGMAS = (
    "journal_mode=WAL",  # Readers and the writer do not block each other.
    "synchronous=FULL",  # A commit survives a power cut.
    "foreign_keys=ON",
    "secure_delete=ON",  # Deleted variables and tokens are overwritten.
    "busy_timeout=30000",
)
# Python's driver would begin only at the first change, so another process could write between a check and that change.
_BEGIN_WRITING = "BEGIN IMMEDIATE"


class Sqlite(Database):
    """Opens transactions on a SQLite file, which several processes of one machine may share.

    Apart from schema migrations, `writing` and `write` are the only ways to commit. Keep it so, because the crash tests
    hook those two in order to kill the server after every commit.
    """

    def __init__(self, path: Path, *, takes_turns: bool = False) -> None:
        """With `takes_turns`, a write also queues behind those of the other processes that do so."""
        self._path = path
        # Parameters hold users' variables and tokens, and must stay out of error messages.
        self._engine = create_async_engine(
            URL.create("sqlite+aiosqlite", database=str(path)), pool_size=4, max_overflow=0, hide_parameters=True
        )
        event.listen(self._engine.sync_engine, "connect", _set_pragmas)
        self._reader = _ConnectionThread(path)
        self._writer = _ConnectionThread(path)
        # SQLite allows one writer at a time. Queueing here is quicker than its own sleeping and retrying.
        self._write_lock = asyncio.Lock()
        self._turns = WriteTurns(path.parent if takes_turns else None)
        self._committer = GroupCommitter(self._write_lock, lambda work: self._writer.run(partial(self._commit, work)))
        self._version_reader: sqlite3.Connection | None = None

    async def migrate(self) -> None:
        try:
            async with self._engine.begin() as connection:
                await connection.run_sync(_upgrade_with_backup, self._path)
        except DatabaseError as error:
            raise HostError(f"Cannot open the database {self._path}: {error.orig}. It was left as it is.") from None

    def data_version(self) -> int | None:
        # This takes microseconds, and with no timeout it never waits for a lock. So it needs no thread.
        try:
            if self._version_reader is None:
                self._version_reader = sqlite3.connect(self._path, timeout=0)
            return int(self._version_reader.execute("PRAGMA data_version").fetchall()[0][0])
        except sqlite3.Error:
            return None

    async def close(self) -> None:
        if self._version_reader:
            self._version_reader.close()
        await self._engine.dispose()
        await self._committer.wait_until_idle()
        await self._reader.close()
        await self._writer.close()
        self._turns.close()

    @asynccontextmanager
    async def reading(self) -> AsyncIterator[AsyncSession]:
        with _translate_errors():
            async with AsyncSession(self._engine, expire_on_commit=False) as session:
                yield session

    async def read(self, work: Callable[[Connection], T]) -> T:
        return await self._reader.run(work)

    @asynccontextmanager
    async def writing(self, *, locks_its_rows: bool = False) -> AsyncIterator[AsyncSession]:
        async with (
            self._write_lock,
            self._turns.taken_in(self._writer.thread),
            self.reading() as session,
            session.begin(),
        ):
            await (await session.connection()).exec_driver_sql(_BEGIN_WRITING)
            yield session

    async def write(self, work: Callable[[Connection], T]) -> T:
        return await self._committer.write(work)

    def _commit(self, work: Callable[[Connection], T], connection: Connection) -> T:
        with self._turns.taken(), connection.begin():
            connection.exec_driver_sql(_BEGIN_WRITING)
            return work(connection)


class _ConnectionThread:
    """Runs functions one at a time on a blocking connection, in a thread of its own.

    That takes one switch of threads for a whole function, whereas aiosqlite makes several for each statement.
    """

    def __init__(self, path: Path) -> None:
        self._engine = create_engine(
            URL.create("sqlite", database=str(path)),
            poolclass=StaticPool,
            hide_parameters=True,
            connect_args={"check_same_thread": False},
        )
        event.listen(self._engine, "connect", _set_pragmas)
        self.thread = ThreadPoolExecutor(1)

    async def run(self, work: Callable[[Connection], T]) -> T:
        """Return the function's result. Whatever it has not committed is rolled back."""

        def connect_and_work() -> T:
            with _translate_errors(), self._engine.connect() as connection:
                return work(connection)

        return await asyncio.wrap_future(self.thread.submit(connect_and_work))

    async def close(self) -> None:
        await asyncio.wrap_future(self.thread.submit(self._engine.dispose))
        self.thread.shutdown()


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except OperationalError as error:
        raise UnavailableError(f"The database failed: {error.orig}") from error


def _set_pragmas(connection: Any, _pool_record: object) -> None:
    cursor = connection.cursor()
    for pragma in _PRAGMAS:
        cursor.execute(f"PRAGMA {pragma}")
    cursor.close()


def _upgrade_with_backup(connection: Connection, path: Path) -> None:
    # Python's driver would commit each schema change by itself, and a crash would leave half a migration.
    connection.exec_driver_sql(_BEGIN_WRITING)
    upgrade_schema(connection, partial(_back_up, path))


def _back_up(path: Path, revision: str) -> None:
    """Keep a copy of the database beside it, named for the revision of its schema."""
    backup = path.with_name(f"{path.name}.schema-{revision}")
    unfinished = backup.with_name(backup.name + ".partial")
    try:
        unfinished.unlink(missing_ok=True)
        with closing(sqlite3.connect(path)) as source:
            source.execute("VACUUM INTO ?", [str(unfinished)])
        files.publish(unfinished, backup)
    except (sqlite3.Error, OSError) as error:
        unfinished.unlink(missing_ok=True)
        raise HostError(
            f"Cannot copy the database to {backup} before upgrading it: {error}. It was left as it is."
        ) from None
    log.info("Upgrading the database. The old one is kept as %s", backup)
