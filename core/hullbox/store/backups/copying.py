"""Copies all records between an installation's database and the SQLite file in a backup."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, Table, create_engine, func, insert, select, text, update
from sqlalchemy.exc import DatabaseError
from sqlmodel import SQLModel

from hullbox.domain.errors import HostError
from hullbox.store.backends.postgres import Postgres
from hullbox.store.backends.sqlite import Sqlite
from hullbox.store.database import schema_revision
from hullbox.store.tables import ClusterRow

_BATCH_SIZE = 2000
_BUSY_SECONDS = 60
# Readers follow events and other logs by their ids, so a restored database must not give out an id again.
_LAST_POSTGRES_ID = text("SELECT pg_sequence_last_value(pg_get_serial_sequence(:table, :column)::regclass)")
_SET_LAST_POSTGRES_ID = text("SELECT setval(pg_get_serial_sequence(:table, :column), :last_id)")
_LAST_SQLITE_ID = text("SELECT seq FROM sqlite_sequence WHERE name = :table")
_SET_LAST_SQLITE_ID = (
    text("DELETE FROM sqlite_sequence WHERE name = :table"),
    text("INSERT INTO sqlite_sequence VALUES (:table, :last_id)"),
)


def copy_sqlite(source: Path, target: Path) -> None:
    """Copy a SQLite file as it is at one moment, while other processes write to it."""
    source.stat()  # This raises if the file is missing, where SQLite would create it.
    with closing(sqlite3.connect(source, timeout=_BUSY_SECONDS)) as reader, closing(sqlite3.connect(target)) as writer:
        reader.backup(writer)


def empty_log(path: Path) -> None:
    """Move the changes in a SQLite file's write-ahead log into the file, which is then whole by itself."""
    with closing(sqlite3.connect(path, timeout=_BUSY_SECONDS)) as database:
        is_blocked, _, _ = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    assert not is_blocked


def sqlite_revision(path: Path) -> str | None:
    """Return the revision of a SQLite file's schema."""
    try:
        with _transaction(path) as connection:
            return schema_revision(connection)
    except DatabaseError as error:
        raise HostError(f"Cannot open the database {path}: {error.orig}.") from None


async def copy_from_postgres(database: Postgres, target: Path) -> None:
    """Copy the database as it is at one moment into a new SQLite file."""
    empty = Sqlite(target)
    try:
        await empty.migrate()
    finally:
        await empty.close()

    def copy(source: Connection) -> None:
        source.execute(text("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"))
        with _transaction(target) as file:
            _copy_tables(source, file)
            for table, names in _numbered_tables():
                if last_id := source.scalar(_LAST_POSTGRES_ID, names):
                    for statement in _SET_LAST_SQLITE_ID:
                        file.execute(statement, {"table": table.name, "last_id": last_id})

    await database.run_maintenance(copy)


async def copy_into_postgres(source: Path, database: Postgres, cluster_id: str | None) -> None:
    """Fill an unused database in one transaction. A cluster's records get the id of the new cluster."""

    def copy(target: Connection) -> None:
        with _transaction(source) as file:
            _copy_tables(file, target)
            for table, names in _numbered_tables():
                highest = file.scalar(select(func.max(table.c[names["column"]])))
                if last_id := max(highest or 0, file.scalar(_LAST_SQLITE_ID, names) or 0):
                    target.execute(_SET_LAST_POSTGRES_ID, {**names, "last_id": last_id})
        if cluster_id:
            target.execute(update(ClusterRow).values(id=cluster_id))

    await database.run_maintenance(copy)


def _copy_tables(source: Connection, target: Connection) -> None:
    # In this order, every table comes after those that its foreign keys refer to.
    tables = SQLModel.metadata.sorted_tables
    for table in reversed(tables):
        target.execute(table.delete())  # A migration may have put rows there.
    for table in tables:
        rows = source.execute(select(table).execution_options(yield_per=_BATCH_SIZE))
        for batch in rows.mappings().partitions():
            target.execute(insert(table), [dict(row) for row in batch])


def _numbered_tables() -> Iterator[tuple[Table, dict[str, str]]]:
    """Yield each table whose ids the database counts up, with its own name and that column's."""
    for table in SQLModel.metadata.sorted_tables:
        if table.autoincrement_column is not None:
            yield table, {"table": table.name, "column": table.autoincrement_column.name}


@contextmanager
def _transaction(path: Path) -> Iterator[Connection]:
    engine = create_engine(URL.create("sqlite", database=str(path)), hide_parameters=True)
    try:
        with engine.begin() as connection:
            yield connection
    finally:
        engine.dispose()
