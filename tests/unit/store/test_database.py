import asyncio
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import create_engine

from hullbox.domain.errors import HostError
from hullbox.domain.template import CommandDefaults, TemplateReference
from hullbox.store.backends.sqlite import Sqlite
from hullbox.store.database import SCHEMA
from hullbox.store.migrations import runner
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.templates import TemplateStore


def migrate(path):
    async def run():
        database = Sqlite(path)
        try:
            await database.migrate()
        finally:
            await database.close()

    asyncio.run(run())


def test_the_schema_is_that_of_the_last_migration():
    assert runner.revisions()[0] == SCHEMA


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


def test_snapshots_become_builds_of_their_templates(tmp_path):
    with (engine := create_engine(f"sqlite:///{(path := tmp_path / 'db')}")).begin() as connection:
        runner.upgrade(connection, "0004")
    engine.dispose()
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("INSERT INTO teams VALUES ('t', 'default', '2026-01-01 00:00:00')")
        rest = """'i1', 'base', 2, 512, 9, 'me', '/w', '{"A": "1"}', '2026-01-01 00:00:00'"""
        for saved_id, tag in (("one", "v1"), ("two", "default"), ("replaced", None)):
            database.execute(f"INSERT INTO snapshots VALUES (?, 't', 'id', 'name', ?, {rest})", [saved_id, tag])

    async def read():
        await (database := Sqlite(path)).migrate()
        store = TemplateStore(database)
        try:
            return await store.tagged(
                await store.get("t", TemplateReference.parse("default/name"))
            ), await store.saved_ids()
        finally:
            await database.close()

    tagged, saved_ids = asyncio.run(read())
    assert ({found.tag: found.build.memory_id for found in tagged}, saved_ids) == (
        {"v1": "one", "default": "two"},
        {"one", "two"},
    )
    assert (tagged[0].build.context, tagged[0].build.is_snapshot) == (CommandDefaults("me", "/w", {"A": "1"}), True)


def old_database(path):
    with (engine := create_engine(f"sqlite:///{path}")).begin() as connection:
        runner.upgrade(connection, "0002")
    engine.dispose()
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript("""
            INSERT INTO teams VALUES ('t', 'default', '2026-01-01 00:00:00');
            INSERT INTO sandboxes (id, team_id, template_id, template_name, disk, vcpus, memory_mib, disk_mib, state,
                started_at, expires_at, labels, env, access_token)
            VALUES ('s', 't', 'base', 'base', 'base', 2, 512, 1, 'running',
                '2026-01-01 00:00:00', '2026-01-02 00:00:00', '{}', '{"A": "b"}', 'token');
            INSERT INTO sandbox_events VALUES (1, 's', '2026-01-01 00:00:00', 'info', 'Sandbox created', '{}');
        """)


def dump(path):
    with closing(sqlite3.connect(path)) as database:
        return list(database.iterdump())


def test_an_upgrade_first_copies_the_database_and_keeps_its_records(tmp_path):
    old_database(path := tmp_path / "db")
    before = dump(path)
    migrate(path)
    migrate(path)
    assert [copy.name for copy in tmp_path.glob("db.*")] == ["db.schema-0002"]
    assert dump(tmp_path / "db.schema-0002") == before != dump(path)

    async def read():
        store = SandboxStore(database := Sqlite(path))
        found = await store.soonest_due(10), await store.events("s")
        await database.close()
        return found

    (sandbox,), (event,) = asyncio.run(read())
    assert (sandbox.is_running, sandbox.env, sandbox.due_at.day, event.message) == (
        True,
        {"A": "b"},
        2,
        "Sandbox created",
    )


def test_without_room_for_the_copy_nothing_is_upgraded(small_disk):
    old_database(path := small_disk / "db")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE sandboxes SET access_token = ?", ["x" * 5_000_000])
    before = dump(path)
    with pytest.raises(HostError, match=r"Cannot copy the database .* disk is full"):
        migrate(path)
    assert (dump(path), list(small_disk.glob("db.*"))) == (before, [])
