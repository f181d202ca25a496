"""Keys' rights, the action log and usage go from either database through a backup into either, without its age."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest
import time_machine

from hullbox.backup.records import RecordEditor
from hullbox.backup.restoring import skip_age
from hullbox.config.layout import Layout
from hullbox.domain.actions import ActionQuery, ActionRecord, Actor, Result
from hullbox.domain.backup import SandboxSnapshot
from hullbox.domain.metering.report import Consumption, ConsumptionQuery
from hullbox.domain.metering.traffic import TrafficCount
from hullbox.domain.sandboxes.lifecycle import Memory
from hullbox.domain.team import ApiKey, KeyLimits, Role, Team
from hullbox.domain.volume import Volume
from hullbox.store.actions import ActionStore
from hullbox.store.backends.postgres import Postgres
from hullbox.store.backends.sqlite import Sqlite
from hullbox.store.backups import copying
from hullbox.store.metering.reading import read_report
from hullbox.store.metering.upkeep import MeterStore
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.teams import TeamStore
from hullbox.store.volumes import VolumeStore
from tests.harness.records import NOW, a_sandbox

AGE = timedelta(days=30)
KEY = ApiKey("key_1", "t", "team", "ci", "abcd", Role.VIEWER, NOW, limits=KeyLimits(("base",), own_sandboxes=True))
ACTION = ActionRecord("act_1", NOW, "key.create", Result.SUCCEEDED, 201, Actor.of(KEY), details={"role": "viewer"})


@pytest.fixture
def date():
    with time_machine.travel(NOW, tick=False) as traveller:
        yield traveller


@pytest.fixture
def layout(tmp_path):
    layout = Layout(tmp_path / "restored")
    layout.state.mkdir(parents=True)
    return layout


async def usage(database):
    return (await read_report(database, ConsumptionQuery(NOW, NOW + 2 * AGE))).total


async def take_snapshot(sandbox):
    return SandboxSnapshot("snapshot", Memory.KEPT, sandbox.machine.size, sandbox.disk_mib, None)


def test_rights_actions_and_usage_are_restored_and_the_backups_age_is_not_counted(
    on_database, postgres, layout, tmp_path, date
):
    async def scenario(source, *_):
        await TeamStore(source).add_key(KEY, "hash")
        await ActionStore(source).put([ACTION])
        await SandboxStore(source).add(ended := a_sandbox(disk_mib=3))
        await SandboxStore(source).add(running := a_sandbox(disk_mib=5, key_id=KEY.id))
        await VolumeStore(source).add(Volume("v", "t", "data", "token", NOW))
        await MeterStore(source).set_volume_sizes({"v": 7})
        await MeterStore(source).add_traffic([TrafficCount("count", running.id, NOW, 11, 13)])
        date.shift(10)
        await SandboxStore(source).mark_deleted(ended.id, NOW)
        before = await usage(source)
        assert before == Consumption(40, 10240, 80, 0, 70, 11, 13, sandboxes=2)

        if isinstance(source, Postgres):
            await copying.copy_from_postgres(source, layout.database)
        else:
            copying.copy_sqlite(tmp_path / "db", layout.database)
        copy = Sqlite(layout.database)
        await RecordEditor(copy, None).suspend_sandboxes(take_snapshot)
        await copy.close()
        date.shift(AGE)
        await skip_age(layout, AGE)
        await (target := Postgres(postgres.new_database())).migrate()
        await copying.copy_into_postgres(layout.database, target, None)

        date.shift(1)
        expected = replace(before, disk_mib_seconds=85, snapshot_mib_seconds=512, volume_mib_seconds=77)
        for restored in (Sqlite(layout.database), target):
            try:
                assert await TeamStore(restored).key(KEY.id) == KEY
                assert (await SandboxStore(restored).get(running.id)).key_id == KEY.id
                assert (await ActionStore(restored).find(ActionQuery())).records == [ACTION]
                assert await usage(restored) == expected
                await SandboxStore(restored).mark_deleted(running.id, NOW)  # This needs a span's next id.
                assert await usage(restored) == expected
            finally:
                await restored.close()

    on_database(scenario)


def test_a_vm_that_a_stopped_server_had_lost_counts_only_until_it_was_last_seen(layout, date):
    async def scenario():
        database = Sqlite(layout.database)
        try:
            await database.migrate()
            await TeamStore(database).add(Team("t", "team", {}, NOW))
            await SandboxStore(database).add(sandbox := a_sandbox(disk_mib=5))
            await MeterStore(database).confirm_vms({sandbox.id: sandbox.state}, NOW + timedelta(seconds=10))
            date.shift(AGE + timedelta(seconds=30))

            await skip_age(layout, AGE)

            assert await usage(database) == Consumption(20, 5120, 150, sandboxes=1)
        finally:
            await database.close()

    asyncio.run(scenario())
