"""The stores, on both databases. Those that share one have a connection pool each, as processes would."""

import asyncio
from dataclasses import replace
from datetime import timedelta

from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlmodel import SQLModel

from hullbox.domain.egress import AuditQuery
from hullbox.domain.errors import HullboxError, QuotaError
from hullbox.domain.sandbox import Event, SandboxQuery
from hullbox.domain.storage import Kind
from hullbox.domain.team import Usage
from hullbox.domain.template import Build, BuildStatus, CommandDefaults, Layer, LogLine, LogQuery, Page
from hullbox.domain.volume import Volume
from hullbox.engine.egress.audit import change_record
from hullbox.store.audit import AuditStore
from hullbox.store.builds import BuildStore
from hullbox.store.inventory import InventoryStore
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.teams import TeamStore
from hullbox.store.templates import TemplateStore
from hullbox.store.volumes import VolumeStore
from tests.harness.records import MACHINE, NOW, a_sandbox


async def outcomes(attempts):
    results = await asyncio.gather(*attempts, return_exceptions=True)
    return [type(result) for result in results if isinstance(result, BaseException)]


def test_the_migrations_make_the_schema_of_the_models(on_database):
    async def work(database, *_):
        await database.migrate()
        async with database.reading() as session:
            compare = lambda connection: compare_metadata(MigrationContext.configure(connection), SQLModel.metadata)  # noqa: E731
            assert await (await session.connection()).run_sync(compare) == []

    on_database(work)


def test_sandboxes_come_back_whole_and_in_pages(on_database):
    async def work(database, *_):
        store = SandboxStore(database)
        made = [a_sandbox(metadata={"k": "'%é" * 2000}, started_at=NOW + timedelta(seconds=n // 2)) for n in range(5)]
        due = a_sandbox(expires_at=NOW)
        for sandbox in (*made, due):
            await store.add(sandbox)
        query, found = SandboxQuery(2, made[0].metadata), []
        while page := await store.find("t", query):
            found, query = found + page, replace(query, after=(page[-1].started_at, page[-1].id))
        assert sorted(found, key=lambda one: one.id) == sorted(made, key=lambda one: one.id)
        assert (await store.soonest_due(9), await store.census()) == ([due], [("team", "running", 6)])
        await store.mark_deleted(due.id, NOW)
        assert [item.name for item in await InventoryStore(database).logs()] == [due.id]
        await store.remove_ended_before(NOW + timedelta(seconds=1))
        assert (await store.get(due.id), await TeamStore(database).usage("t")) == (None, Usage(5, 5, 10, 2560))

    on_database(work)


def test_quotas_and_names_hold_against_writers_that_race(on_database):
    async def work(*handles):
        await TeamStore(handles[0]).amend_quota("t", {"vcpus": 6})
        assert await outcomes(SandboxStore(one).add(a_sandbox()) for one in handles * 3) == [QuotaError] * 9
        refused = await outcomes(
            VolumeStore(one).add(Volume(str(n), "t", "v", "", NOW)) for n, one in enumerate(handles)
        )
        assert [issubclass(kind, HullboxError) for kind in refused] == [True] * 3
        builds = [Build(str(n), "", BuildStatus.WAITING, MACHINE, ("default",), NOW) for n in range(4)]
        added = await asyncio.gather(
            *(TemplateStore(h).add_build("t", "a", b) for h, b in zip(handles, builds, strict=True))
        )
        assert len({template.id for template, _ in added}) == 1
        record = change_record("t", None, "policy", "update")
        assert await outcomes(AuditStore(one).add([record]) for one in handles) == []
        assert [found for _, found in await AuditStore(handles[0]).find("t", AuditQuery(limit=9))] == [record]

    on_database(work)


def test_a_follower_passes_over_no_event(on_database):
    async def work(reader, *writers):
        async def write(store):
            await store.add(sandbox := a_sandbox())
            for number in range(25):
                await store.note(sandbox.id, Event(NOW, "info", str(number)))

        writing, seen = asyncio.gather(*(write(SandboxStore(one)) for one in writers * 3)), []
        while True:
            was_done = writing.done()
            seen += await SandboxStore(reader).team_events("t", seen[-1].number if seen else 0, 1000)
            if was_done:
                break
        assert (len(await writing), len(seen)) == (9, 9 * 25)

    on_database(work)


def test_builds_keep_saved_vms_until_they_are_replaced_or_pruned(on_database):
    async def work(database, *_):
        store, builds, inventory = TemplateStore(database), BuildStore(database), InventoryStore(database)
        for name in ("old", "new"):
            build = Build(name, "", BuildStatus.READY, MACHINE, ("v1",), NOW, NOW, is_snapshot=True, disk_id=name)
            template, _ = await store.add_build("t", "app", build)
            await builds.add_lines(name, 0, [line := LogLine(NOW, "info", "1", name)])
        await builds.keep_layer(template.id, Layer("key", "layer", "base", 1, CommandDefaults()))
        assert (await store.saved_ids(), await store.unfinished()) == ({"new", "layer"}, [])
        assert [found.build.id for found in await store.snapshots("t", Page(9), None, None, None)] == ["new"]
        assert (await builds.lines("new", LogQuery(None)), [one.name for one in await inventory.logs()]) == (
            [line],
            ["old"],
        )
        assert [holder.title for holder in await inventory.holders()] == ["team/app:v1", "key"]
        await inventory.drop(Kind.SNAPSHOTS, ["new"])
        assert await store.saved_ids() == set()
        await TeamStore(database).remove("t")
        assert await TeamStore(database).teams() == []

    on_database(work)
