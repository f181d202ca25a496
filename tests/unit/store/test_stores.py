"""Tests the stores on both SQLite and PostgreSQL."""

import asyncio
from dataclasses import replace
from datetime import timedelta
from operator import attrgetter

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlmodel import SQLModel, select

from hullbox.domain.errors import InvalidError, QuotaError
from hullbox.domain.network.credential import Credential, CredentialTerms, Scope
from hullbox.domain.network.egress import AuditQuery
from hullbox.domain.sandboxes.lifecycle import Cause, Downtime, Memory, State
from hullbox.domain.sandboxes.sandbox import Event, SandboxQuery
from hullbox.domain.storage import Kind
from hullbox.domain.team import Usage
from hullbox.domain.templates.template import Build, BuildStatus, CommandDefaults, Layer, LogLine, LogQuery, Page
from hullbox.domain.volume import Volume
from hullbox.engine.egress.audit import change_record
from hullbox.store.builds import BuildStore
from hullbox.store.inventory import InventoryStore
from hullbox.store.network.audit import AuditStore
from hullbox.store.network.credentials import CredentialStore
from hullbox.store.sandbox_listing import SandboxListing
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.tables import CredentialRow
from hullbox.store.teams import TeamStore
from hullbox.store.templates import TemplateStore
from hullbox.store.volumes import VolumeStore
from tests.harness.records import MACHINE, NOW, a_sandbox


async def errors_of(attempts):
    """Run the attempts at once, and return the class of each error that they raise."""
    results = await asyncio.gather(*attempts, return_exceptions=True)
    return [type(result) for result in results if isinstance(result, BaseException)]


@pytest.mark.filterwarnings("ignore:Skipped unsupported reflection of expression-based index ix_suspended_by_")
def test_the_migrations_make_the_schema_of_the_models(on_database):
    def is_in_models(name, *_):
        return not (name or "").startswith(("ix_suspended_by_", "meter_days", "ix_meter_days_"))

    def schema_differences(connection):
        context = MigrationContext.configure(connection, opts={"include_name": is_in_models})
        return compare_metadata(context, SQLModel.metadata)

    async def scenario(database, *_):
        await database.migrate()
        async with database.reading() as session:
            connection = await session.connection()
            assert await connection.run_sync(schema_differences) == []

    on_database(scenario)


def test_only_a_drain_or_a_lost_worker_displaces_a_sandbox(on_database):
    downtimes = {
        "drained": Downtime(Cause.DRAIN, NOW),
        "lost": Downtime(Cause.CRASH, NOW),
        "crashed": Downtime(Cause.CRASH, NOW, Memory.LOST),
        "idle": Downtime(Cause.IDLE, NOW),
        "paused": Downtime(Cause.REQUEST, NOW),
    }

    async def scenario(database, *_):
        store = SandboxStore(database)
        await store.add(a_sandbox(id="running"))
        for name, downtime in downtimes.items():
            await store.add(a_sandbox(id=name, state=State.SUSPENDED, intent=None, downtime=downtime))
        assert await store.displaced() == {"drained": NOW, "lost": NOW}

    on_database(scenario)


def test_a_credentials_scope_decides_its_owner_and_whom_it_applies_to(on_database):
    async def add(store, scope, team_id, sandbox_id):
        credential = Credential(
            scope.value, scope, team_id, sandbox_id, "key", 0, None, CredentialTerms(), {}, NOW, NOW
        )
        await store.put(credential, change_record(team_id, sandbox_id, "credential", "create"))
        return credential

    async def scenario(database, *_):
        store = CredentialStore(database)
        shared = await add(store, Scope.INSTALLATION, None, None)
        of_sandbox = await add(store, Scope.SANDBOX, "t", "gone")
        of_team = await add(store, Scope.TEAM, "t", None)
        with pytest.raises(ValueError, match="has the scope sandbox, but no owner"):
            await add(store, Scope.SANDBOX, "t", None)

        async with database.reading() as session:
            owners = {row.scope: row.owner for row in await session.exec(select(CredentialRow))}
        assert owners == {"installation": "", "team": "t", "sandbox": "gone"}
        assert await store.applying_to("t", "gone", ()) == [shared, of_sandbox, of_team]
        assert await store.applying_to("t", None, ()) == [shared, of_team]
        assert await store.applying_to("another", None, ()) == [shared]
        assert await store.orphans() == [of_sandbox]

    on_database(scenario)


def test_sandboxes_come_back_whole_and_in_pages(on_database):
    async def scenario(database, *_):
        store = SandboxStore(database)
        metadata = {"k": "'%é" * 2000}
        # They start in pairs, so that the order also depends on their ids.
        labelled = [a_sandbox(metadata=metadata, started_at=NOW + timedelta(seconds=n // 2)) for n in range(5)]
        expired = a_sandbox(expires_at=NOW)
        for sandbox in [*labelled, expired]:
            await store.add(sandbox)

        query = SandboxQuery(limit=2, metadata=metadata)
        listed = []
        while page := await SandboxListing(database).find("t", query):
            listed += page
            query = replace(query, after=(page[-1].started_at, page[-1].id))
        assert sorted(listed, key=attrgetter("id")) == sorted(labelled, key=attrgetter("id"))
        assert await store.soonest_due(9) == [expired]
        assert await store.count_by_team_and_state() == [("team", "running", 6)]

        await store.mark_deleted(expired.id, NOW)
        assert [item.name for item in await InventoryStore(database).logs()] == [expired.id]
        await store.remove_ended_before(NOW + timedelta(seconds=1))
        assert await store.get(expired.id) is None
        assert await TeamStore(database).usage("t") == Usage(
            sandboxes=5, running_sandboxes=5, vcpus=10, memory_mib=2560
        )

    on_database(scenario)


def test_quotas_and_names_hold_against_writers_that_race(on_database):
    async def scenario(*databases):
        await TeamStore(databases[0]).amend_quota("t", {"vcpus": 6})
        creates = [SandboxStore(database).add(a_sandbox()) for database in databases * 3]
        assert await errors_of(creates) == [QuotaError] * 9

        volume_adds = [
            VolumeStore(database).add(Volume(str(number), "t", "same name", "", NOW))
            for number, database in enumerate(databases)
        ]
        assert await errors_of(volume_adds) == [InvalidError] * 3

        build = Build("", "", BuildStatus.WAITING, MACHINE, ("default",), NOW)
        build_adds = [
            TemplateStore(database).add_build("t", "same name", replace(build, id=str(number)))
            for number, database in enumerate(databases)
        ]
        assert len({template.id for template, _ in await asyncio.gather(*build_adds)}) == 1

        record = change_record("t", None, "policy", "update")
        assert await errors_of(AuditStore(database).add([record]) for database in databases) == []
        assert [stored for _, stored in await AuditStore(databases[0]).find("t", AuditQuery(limit=9))] == [record]

    on_database(scenario)


def test_a_reader_that_follows_a_teams_events_skips_none(on_database):
    async def write_events(store):
        sandbox = a_sandbox()
        await store.add(sandbox)
        for number in range(25):
            await store.add_event(sandbox.id, Event(NOW, "info", str(number)))

    async def scenario(reader, *writers):
        writes = asyncio.gather(*(write_events(SandboxStore(database)) for database in writers * 3))
        events = []
        writes_were_done = False
        while not writes_were_done:
            writes_were_done = writes.done()
            last_number = events[-1].number if events else 0
            events += await SandboxStore(reader).team_events("t", last_number, 1000)
        assert len(await writes) == 9
        assert len(events) == 9 * 25

    on_database(scenario)


def test_builds_keep_their_snapshots_until_they_are_replaced_or_pruned(on_database):
    async def scenario(database, *_):
        templates = TemplateStore(database)
        builds = BuildStore(database)
        inventory = InventoryStore(database)
        for name in ("old", "new"):
            build = Build(name, "", BuildStatus.READY, MACHINE, ("v1",), NOW, NOW, is_snapshot=True, disk_id=name)
            template, _ = await templates.add_build("t", "app", build)
            await builds.add_lines(name, 0, [LogLine(NOW, "info", "1", name)])
        await builds.put_layer(template.id, Layer("key", "layer", "base", 1, CommandDefaults()))

        assert await templates.referenced_snapshot_ids() == {"new", "layer"}
        assert await templates.unfinished() == []
        assert [tagged.build.id for tagged in await templates.snapshots("t", Page(9), None, None, None)] == ["new"]
        assert await builds.lines("new", LogQuery(limit=None)) == [LogLine(NOW, "info", "1", "new")]
        assert [item.name for item in await inventory.logs()] == ["old"]
        assert [holder.title for holder in await inventory.holders()] == ["team/app:v1", "key"]

        await inventory.remove(Kind.SNAPSHOTS, ["new"])
        assert await templates.referenced_snapshot_ids() == set()
        await TeamStore(database).remove("t")
        assert await TeamStore(database).teams() == []

    on_database(scenario)
