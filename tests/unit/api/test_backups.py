"""Admins can list backups, and save a sandbox for one that is running."""

from dataclasses import replace
from datetime import UTC, datetime

from hullbox.domain.backup import Backup, BackupStatus, new_backup_id
from hullbox.store.backups.history import BackupStore


async def test_backups_are_listed_newest_first_and_only_a_complete_one_counts(admin, other_team, installation, clock):
    sandbox = await other_team.expect(201, "POST /v1/sandboxes")
    body = {"sandbox_id": sandbox["id"]}
    finished = []
    async with installation.database() as database:
        for status in (BackupStatus.SUCCEEDED, BackupStatus.INCOMPLETE, BackupStatus.FAILED):
            await BackupStore(database).begin(backup := Backup(new_backup_id(), "/b", datetime.now(UTC)))
            route = f"POST /v1/backups/{backup.id}/snapshots"
            assert (await admin.expect(201, route, json=body))["memory"] == "kept"
            await clock.advance(1)
            finished.append(replace(backup, status=status, finished_at=datetime.now(UTC), size_bytes=2**40))
            await BackupStore(database).finish(finished[-1])

    await admin.expect(409, route, json=body)
    await other_team.expect(403, route, json=body)
    await other_team.expect(403, "GET /v1/backups")
    first = await admin.expect(200, "GET /v1/backups?limit=2")
    second = await admin.expect(200, "GET /v1/backups", params={"after": first["next"]})
    listed = [(one["id"], one["status"], one["size_bytes"]) for one in first["backups"] + second["backups"]]
    assert (listed, second["next"]) == ([(one.id, one.status, 2**40) for one in reversed(finished)], None)
    assert await installation.engine.backups.last_success_at() == finished[0].finished_at
