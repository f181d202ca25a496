"""What the stores need of a database, whichever it is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

from sqlalchemy import Connection, inspect, text
from sqlmodel.ext.asyncio.session import AsyncSession

from hullbox.domain.errors import HostError

SCHEMA = "0009"
"""The last of the migrations."""


class Database(ABC):
    """One that cannot be reached raises UnavailableError."""

    @abstractmethod
    async def migrate(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def reading(self) -> AbstractAsyncContextManager[AsyncSession]: ...

    @abstractmethod
    def writing(self, *, locks_its_rows: bool = False) -> AbstractAsyncContextManager[AsyncSession]:
        """What the block did is on disk when it ends. Blocks take turns, but for those that lock what they read."""

    @abstractmethod
    async def write(self, work: Callable[[Connection], None]) -> None:
        """As `writing`, for work that locks its rows and that someone waits for."""


def revision_of(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    found: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return found


def upgrade(connection: Connection, before_changing: Callable[[str], None]) -> None:
    if (found := revision_of(connection)) == SCHEMA:
        return
    # Alembic takes long to import, and few starts need it.
    from hullbox.store.migrations import runner

    if found:
        if found not in runner.revisions():
            raise HostError(f"The database has the schema {found}, from a newer Hullbox. Upgrade Hullbox to open it.")
        before_changing(found)
    runner.upgrade(connection, SCHEMA)
