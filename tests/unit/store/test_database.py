"""Tests how a SQLite database is opened and upgraded, and when it is refused."""

import asyncio
import itertools
import sqlite3
from contextlib import closing, contextmanager
from datetime import UTC, datetime

import pytest
from sqlalchemy import create_engine, text

from hullbox.domain.errors import HostError
from hullbox.domain.events.lifecycle import EventQuery
from hullbox.domain.sandboxes.sandbox import EndReason, Event
from hullbox.domain.templates.template import CommandDefaults, TemplateReference
from hullbox.store.backends.sqlite import Sqlite
from hullbox.store.database import SCHEMA
from hullbox.store.events.history import LifecycleEventStore
from hullbox.store.migrations import runner
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.templates import TemplateStore
from hullbox.store.timeline.reading import TimelineStore


@pytest.fixture
def path(tmp_path):
    return tmp_path / "db"


def migrate(path, then=None):
    """Open and upgrade the database as a server does at its start. Then run the async function on it, if given."""

    async def run():
        database = Sqlite(path)
        try:
            await database.migrate()
            if then:
                await then(database)
        finally:
            await database.close()

    asyncio.run(run())


@contextmanager
def editing(path):
    """Open the file directly, in a transaction that commits when the block ends."""
    with closing(sqlite3.connect(path)) as connection, connection:
        yield connection


def dump(path):
    with closing(sqlite3.connect(path)) as connection:
        return list(connection.iterdump())


def create_schema(path, revision):
    engine = create_engine(f"sqlite:///{path}")
    with engine.begin() as connection:
        runner.upgrade(connection, revision)
    engine.dispose()


def create_old_database(path):
    """Create a database with the schema 0002, which holds one running sandbox and one event."""
    create_schema(path, "0002")
    with editing(path) as connection:
        connection.executescript("""
            INSERT INTO teams VALUES ('t', 'default', '2026-01-01 00:00:00');
            INSERT INTO sandboxes (id, team_id, template_id, template_name, disk, vcpus, memory_mib, disk_mib, state,
                started_at, expires_at, labels, env, access_token)
            VALUES ('s', 't', 'base', 'base', 'base', 2, 512, 1, 'running',
                '2026-01-01 00:00:00', '2026-01-02 00:00:00', '{}', '{"A": "b"}', 'token');
            INSERT INTO sandbox_events VALUES (1, 's', '2026-01-01 00:00:00', 'info', 'Sandbox created', '{}');
        """)


def test_the_schema_is_that_of_the_last_migration():
    assert runner.revisions()[0] == SCHEMA


def test_a_database_from_a_newer_release_is_refused(path):
    migrate(path)
    with editing(path) as connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(HostError, match="from a newer Hullbox"):
        migrate(path)


def test_a_damaged_database_is_refused_and_kept(path):
    path.write_text("not a database" * 100)
    with pytest.raises(HostError, match="file is not a database"):
        migrate(path)
    assert path.read_text() == "not a database" * 100


def test_snapshots_become_builds_of_their_templates(path):
    create_schema(path, "0004")
    with editing(path) as connection:
        connection.execute("INSERT INTO teams VALUES ('t', 'default', '2026-01-01 00:00:00')")
        other_values = """'i1', 'base', 2, 512, 9, 'me', '/w', '{"A": "1"}', '2026-01-01 00:00:00'"""
        add_snapshot = f"INSERT INTO snapshots VALUES (?, 't', 'id', 'name', ?, {other_values})"
        connection.executemany(add_snapshot, [("one", "v1"), ("two", "default"), ("replaced", None)])

    async def check(database):
        store = TemplateStore(database)
        template = await store.get("t", TemplateReference.parse("default/name"))
        tagged_builds = await store.tagged(template)
        assert {tagged.tag: tagged.build.memory_id for tagged in tagged_builds} == {"v1": "one", "default": "two"}
        assert await store.referenced_snapshot_ids() == {"one", "two"}
        assert tagged_builds[0].build.context == CommandDefaults("me", "/w", {"A": "1"})
        assert tagged_builds[0].build.is_snapshot

    migrate(path, then=check)


def test_an_upgrade_first_copies_the_database_and_keeps_its_records(path):
    create_old_database(path)
    old_contents = dump(path)

    async def check(database):
        store = SandboxStore(database)
        [sandbox] = await store.soonest_due(10)
        assert sandbox.is_running
        assert sandbox.env == {"A": "b"}
        assert sandbox.due_at.day == 2
        assert [event.message for event in await store.events("s")] == ["Sandbox created"]
        timelines = TimelineStore(database)
        await timelines.number_new_entries("t", "s", datetime.now(UTC))
        assert [one.entry.action for one in await timelines.numbered_entries("s", 0, 9)] == ["turned_off"]
        # Its execution is reported from its start, although that has no lifecycle event.
        await store.mark_deleting("s", EndReason.EXPIRED, Event(sandbox.due_at, "info", "Killed", kind="deleted"))
        [event] = await LifecycleEventStore(database).find("t", EventQuery(limit=9))
        assert event.details.execution.duration_ms == 24 * 3600 * 1000

    migrate(path)
    migrate(path, then=check)
    assert [backup.name for backup in path.parent.glob("db.*")] == ["db.schema-0002"]
    assert dump(path.with_name("db.schema-0002")) == old_contents
    assert dump(path) != old_contents


def test_a_writer_that_is_cancelled_at_any_point_leaves_the_file_unlocked(path):
    async def check_and_write(database):
        async with database.writing() as session:
            connection = await session.connection()
            await connection.execute(text("SELECT * FROM teams"))
            await connection.execute(text("DELETE FROM teams"))

    async def cancel_ever_later(database):
        for turns in itertools.count():
            writer = asyncio.create_task(check_and_write(database))
            for _ in range(turns):
                await asyncio.sleep(0.0002)
            was_running = writer.cancel()
            await asyncio.wait([writer])
            await asyncio.to_thread(write_directly)
            if not was_running:
                break
        writer.result()

    def write_directly():
        with editing(path) as connection:
            connection.execute("DELETE FROM teams")

    migrate(path, then=cancel_ever_later)
