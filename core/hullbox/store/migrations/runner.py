"""Calls Alembic to list and run the schema migrations. Importing it is slow, so import it only when needed."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

_MIGRATIONS = Path(__file__).parent


def revisions() -> list[str]:
    """List every revision of the schema that this release knows, newest first."""
    return [script.revision for script in ScriptDirectory(_MIGRATIONS).walk_revisions()]


def upgrade(connection: Connection, revision: str) -> None:
    """Run the schema migrations up to this revision, in the connection's transaction."""
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, revision)
