import asyncio
import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import create_engine
from sqlmodel import SQLModel

from hullbox.domain.errors import HostError
from hullbox.store import tables
from hullbox.store.database import Database


def migrate(path):
    async def run():
        database = Database(path)
        try:
            await database.migrate()
        finally:
            await database.close()

    asyncio.run(run())


def test_the_migrations_make_the_schema_of_the_models(tmp_path):
    migrate(path := tmp_path / "db")
    migrate(path)
    assert tables.SandboxRow.__tablename__ in SQLModel.metadata.tables
    with (engine := create_engine(f"sqlite:///{path}")).connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), SQLModel.metadata) == []
    engine.dispose()


def test_a_database_from_a_newer_release_is_refused(tmp_path):
    migrate(path := tmp_path / "db")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(HostError, match="from a newer Hullbox"):
        migrate(path)


def test_a_damaged_database_is_refused_and_kept(tmp_path):
    (path := tmp_path / "db").write_text("not a database" * 100)
    with pytest.raises(HostError, match="file is not a database"):
        migrate(path)
    assert path.read_text() == "not a database" * 100
