"""Tests the meters on both databases: builds, earlier releases' changes, retention, and what a report reads."""

from dataclasses import replace
from datetime import timedelta

import pytest
import time_machine
from sqlalchemy import text

from hullbox.domain.access.rights import Role
from hullbox.domain.errors import InvalidError
from hullbox.domain.metering.report import Consumption, ConsumptionQuery, Grouping
from hullbox.domain.metering.traffic import TrafficCount
from hullbox.domain.sandboxes.lifecycle import State
from hullbox.domain.storage import Kind
from hullbox.domain.team import ApiKey
from hullbox.domain.templates.template import Build, BuildStatus
from hullbox.store.inventory import InventoryStore
from hullbox.store.metering import reading, report
from hullbox.store.metering.reading import read_report
from hullbox.store.metering.upkeep import MeterStore
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.teams import TeamStore
from hullbox.store.templates import TemplateStore
from tests.harness.records import MACHINE, NOW, a_sandbox

DAY = timedelta(days=1)
ALWAYS = ConsumptionQuery(NOW - DAY, NOW + 5000 * DAY)


@pytest.fixture
def date():
    with time_machine.travel(NOW, tick=False) as traveller:
        yield traveller


async def execute(database, *statements):
    async with database.writing() as session:
        for statement in statements:
            result = await (await session.connection()).execute(text(statement))
        return result.all() if result.returns_rows else None


def test_builds_and_snapshots_count_while_they_can_be_used_and_outlive_their_owners(on_database, date):
    async def scenario(database, *_):
        store, teams = TemplateStore(database), TeamStore(database)
        await teams.add_key(ApiKey("key_1", "t", "team", "ci", "abcd", Role.MEMBER, NOW), "hash")
        waiting = Build("", "", BuildStatus.WAITING, MACHINE, ("default",), NOW, key_id="key_1")
        await store.add_build("t", "app", replace(waiting, id="never started"))
        for build_id, status in (("old", BuildStatus.READY), ("new", BuildStatus.READY), ("bad", BuildStatus.FAILED)):
            template, build = await store.add_build("t", "app", replace(waiting, id=build_id))
            build, _ = await store.start_build("t", replace(build, recipe_digest=build_id))
            saved = {"disk_id": build_id, "memory_id": build_id, "disk_mib": 88} if status == BuildStatus.READY else {}
            await store.save_build_if_status(replace(build, status=status, **saved), BuildStatus.BUILDING)
        snapshot = replace(waiting, id="s", status=BuildStatus.READY, is_snapshot=True, disk_id="s", disk_mib=7)
        await store.add_build("t", "saved", snapshot)
        builder = a_sandbox(build_id="new", key_id="key_1", template_id=template.id, template_name="app", disk_mib=5)
        await SandboxStore(database).add(builder)

        date.shift(10)
        await SandboxStore(database).mark_deleted(builder.id, NOW)
        await store.release_builds(unused_since=NOW + DAY)
        await InventoryStore(database).remove(Kind.SNAPSHOTS, ["s"])
        date.shift(10)
        await store.remove(template.id)
        await teams.remove("t")
        date.shift(10)

        query = replace(ALWAYS, grouping=Grouping(team=True, template=True, key=True))
        rows = (await read_report(database, query)).rows
        assert [(row.group.team_name, row.group.template_name, row.group.key_name) for row in rows] == [
            ("team", "app", "ci"),
            ("team", "saved", "ci"),
        ]
        assert [row.consumption for row in rows] == [
            Consumption(20, 5120, 50, snapshot_mib_seconds=(88 + 512) * (10 + 20), builds=3),
            Consumption(snapshot_mib_seconds=70),
        ]

    on_database(scenario)


def test_what_an_earlier_release_has_done_is_repaired_and_old_records_are_purged(on_database, date):
    async def scenario(database, *_):
        meters, sandboxes = MeterStore(database), SandboxStore(database)
        kept, ended = a_sandbox(), a_sandbox()
        for sandbox in (kept, ended):
            await sandboxes.add(sandbox)
        snapshot = Build("s", "", BuildStatus.READY, MACHINE, ("a",), NOW, is_snapshot=True, disk_id="s", disk_mib=7)
        await TemplateStore(database).add_build("t", "saved", snapshot)
        await execute(database, "DELETE FROM meters")
        date.shift(1000)
        await meters.repair()
        await meters.add_traffic([TrafficCount("c", ended.id, NOW, 1, 2)])

        date.shift(10)
        ended_at = f"{NOW + timedelta(seconds=1004):%Y-%m-%d %H:%M:%S.%f}"
        await execute(
            database,
            f"UPDATE sandboxes SET state = 'suspended' WHERE id = '{kept.id}'",
            f"UPDATE sandboxes SET state = 'deleted', ended_at = '{ended_at}' WHERE id = '{ended.id}'",
            "DELETE FROM templates",
        )
        for _ in range(2):
            await meters.repair()
            date.shift(10)
        assert (await read_report(database, ALWAYS)).total == Consumption(2 * 14, 512 * 14, 30 + 4, 70, 0, 1, 2, 2)

        date.shift(DAY)
        await meters.purge(NOW + DAY)
        assert await execute(database, "SELECT id FROM meters") == [(kept.id,)]
        assert await execute(database, "SELECT meter_id FROM meter_spans UNION SELECT id FROM meter_traffic") == []

    on_database(scenario)


def test_any_metadata_can_be_grouped_by_and_spans_of_any_length_are_found(on_database, date, monkeypatch):
    async def scenario(database, *_):
        metadata = {'a"b.c\\': "=é", "nul\0": "x\0y", "7": "007", "long": "x" * 9000}
        store = SandboxStore(database)
        sandbox = a_sandbox(state=State.SUSPENDED, metadata=metadata)
        await store.add(sandbox)
        grouping = Grouping(metadata_keys=(*metadata, "absent"))
        start = NOW
        for disk_mib, length in enumerate([DAY / 24, DAY, 32 * DAY, 33 * DAY, 2000 * DAY], start=1):
            date.shift(length)
            await store.save(replace(sandbox, disk_mib=disk_mib + 1), None)
            start += length
            last_second = ConsumptionQuery(start - timedelta(seconds=1), start, grouping=grouping)
            (row,) = (await read_report(database, last_second)).rows
            assert row.consumption == Consumption(disk_mib_seconds=disk_mib)
        assert list(row.group.metadata.values()) == ["=é", "x\ufffdy", "007", None, None]

        monkeypatch.setattr(report, "MAX_REPORT_ROWS", 100)
        with pytest.raises(InvalidError, match="Ask for a shorter period"):
            await read_report(database, replace(ALWAYS, bucket=DAY))

    on_database(scenario)


def test_an_empty_period_has_no_rows(on_database, date):
    async def scenario(database, *_):
        await SandboxStore(database).add(a_sandbox(state=State.SUSPENDED))
        date.shift(2 * DAY)
        assert (await read_report(database, ConsumptionQuery(NOW + DAY, NOW + DAY))).rows == []

    on_database(scenario)


async def test_a_report_scans_no_table(stopped_installation):
    query = replace(ALWAYS, team_id="t", grouping=Grouping(template=True), bucket=DAY)
    buckets = report.Buckets.of(query)
    statement = reading._sums(query, buckets, reading._facts(buckets.since_ms, buckets.until_ms, buckets.until_ms))
    async with stopped_installation.database() as database, database.reading() as session:
        sql = statement.compile(session.bind, compile_kwargs={"literal_binds": True})
    steps = [step for *_, step in stopped_installation.query(f"EXPLAIN QUERY PLAN {sql}") if " meter" in step]
    assert sum("ix_meter_spans_end (max_hours=? AND end_ms>? AND end_ms<?)" in step for step in steps) == 5
    assert [step for step in steps if not step.startswith("SEARCH") or "AUTOMATIC" in step] == []
