"""A backup's copy of the records goes out of PostgreSQL and into it again, and its pins hold in a cluster."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime

from sqlalchemy import text

from hullbox.domain.backup import Backup, BackupStatus, new_backup_id
from hullbox.domain.cluster import HostFeatures, RemoteSnapshot
from hullbox.domain.team import Team
from hullbox.store.backends.postgres import Postgres
from hullbox.store.backups import copying
from hullbox.store.backups.history import BackupStore
from hullbox.store.cluster.database import SharedDatabase
from hullbox.store.cluster.snapshots import RemoteSnapshotIndex
from hullbox.store.teams import TeamStore
from tests.harness.records import NOW


def new_backup():
    return Backup(new_backup_id(), "/b", datetime.now(UTC))


def test_only_one_of_several_backups_begins(on_database):
    async def scenario(*databases):
        outcomes = await asyncio.gather(
            *(BackupStore(one).begin(new_backup()) for one in databases), return_exceptions=True
        )
        assert sorted(type(outcome).__name__ for outcome in outcomes) == ["ConflictError"] * 3 + ["NoneType"]
        store = BackupStore(databases[0])
        await store.begin(backup := new_backup(), is_alone=True)
        await store.finish(finished := replace(backup, status=BackupStatus.SUCCEEDED, finished_at=NOW))
        assert ([one.status for one in await store.find(9)], await store.find(1)) == (
            ["succeeded", "failed"],
            [finished],
        )
        assert (await store.last_success_at(), await store.without_pinned({"a"})) == (NOW, {"a"})

    on_database(scenario)


def test_a_cluster_keeps_what_a_backup_has_pinned_and_its_records_are_copied_with_their_counters(postgres, tmp_path):
    async def scenario():
        source, target = SharedDatabase(postgres.new_database()), Postgres(postgres.new_database())
        await source.migrate()
        await target.migrate()
        index, store = RemoteSnapshotIndex(source), BackupStore(source)
        await TeamStore(source).add(team := Team("t", "team", {"volumes": 1}, NOW))
        await source.execute("SELECT setval(pg_get_serial_sequence('events', 'id'), 77)")
        for name in "ab":
            await index.add(RemoteSnapshot(id=name, fit="", features=HostFeatures(), size_bytes=1, packs=()), None)

        await store.begin(backup := new_backup())
        assert await index.remove_unreferenced() == []
        await store.pin_only(backup.id, ["a"])
        assert [removed.id for removed in await index.remove_unreferenced()] == ["b"]

        await copying.copy_from_postgres(source, tmp_path / "copy")
        await copying.copy_into_postgres(tmp_path / "copy", target, None)
        next_id = text("SELECT nextval(pg_get_serial_sequence('events', 'id'))")
        assert await target.run_maintenance(lambda connection: connection.scalar(next_id)) == 78
        assert (await TeamStore(target).teams(), await BackupStore(target).find(1)) == ([team], [backup])
        await asyncio.gather(source.close(), target.close())

    asyncio.run(scenario())
