"""Defines what the stores need from a database, and brings a database's schema up to date."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar

from sqlalchemy import Connection, Row, inspect, text
from sqlmodel.ext.asyncio.session import AsyncSession

from hullbox.domain.errors import HostError

T = TypeVar("T")
AnyRow = Row[*tuple[Any, ...]]

SCHEMA = "0026"
"""This is the revision of the latest schema migration. Change it when you add one."""


class Database(ABC):
    """Opens transactions for the stores. Each raises UnavailableError if the database cannot be reached."""

    @abstractmethod
    async def migrate(self) -> None:
        """Create the schema, or upgrade it to `SCHEMA`. A failure raises HostError."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def reading(self) -> AbstractAsyncContextManager[AsyncSession]:
        """Open a session that commits nothing."""

    @abstractmethod
    async def read(self, work: Callable[[Connection], T]) -> T:
        """Call a function that only reads, as `reading` would let it, but faster and without the ORM.

        This is for short reads that a client waits for, since they may queue. The function may run in another thread.
        """

    @abstractmethod
    def writing(self, *, locks_its_rows: bool = False) -> AbstractAsyncContextManager[AsyncSession]:
        """Open a transaction that is on disk when the block ends, or is rolled back if the block raises.

        These transactions run one at a time, across all processes, so a block can safely check and then write. A block
        that itself locks the rows which it depends on may set `locks_its_rows`. PostgreSQL then runs it beside others.
        """

    @abstractmethod
    async def write(self, work: Callable[[Connection], T]) -> T:
        """Run the function in a transaction, as `writing(locks_its_rows=True)` would, but faster and without the ORM.

        This is for writes that a client waits for. The function may run in another thread, and may share its commit
        with other such functions.
        """

    def data_version(self) -> int | None:
        """Return a number that changes with each commit of any process, or None if that cannot be told at once."""
        return None


def schema_revision(connection: Connection) -> str | None:
    """Return the revision of the database's schema, or None if it has no schema yet."""
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def upgrade_schema(connection: Connection, before_upgrade: Callable[[str], None]) -> None:
    """Run the schema migrations that the database lacks, in the caller's transaction.

    If an existing schema is about to change, `before_upgrade` is first called with its revision.
    """
    revision = schema_revision(connection)
    if revision == SCHEMA:
        return
    # Alembic takes long to import, and few starts need it.
    from hullbox.store.migrations import runner

    if revision:
        if revision not in runner.revisions():
            raise HostError(
                f"The database has the schema {revision}, from a newer Hullbox. Upgrade Hullbox to open it."
            )
        before_upgrade(revision)
    runner.upgrade(connection, SCHEMA)
