"""What the stores need of a database, whichever it is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection
from sqlmodel.ext.asyncio.session import AsyncSession

from hullbox.domain.errors import HostError

_MIGRATIONS = Path(__file__).with_name("migrations")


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


def alembic_config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    return config


def revision_of(connection: Connection) -> str | None:
    return MigrationContext.configure(connection).get_current_revision()


def upgrade(connection: Connection, before_changing: Callable[[str], None]) -> None:
    config = alembic_config(connection)
    found, scripts = revision_of(connection), ScriptDirectory.from_config(config)
    if found and found not in {script.revision for script in scripts.walk_revisions()}:
        raise HostError(f"The database has the schema {found}, from a newer Hullbox. Upgrade Hullbox to open it.")
    if found and found != scripts.get_current_head():
        before_changing(found)
    command.upgrade(config, "head")
