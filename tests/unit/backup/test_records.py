"""The engine's part in a backup, and the records that the backup ends up with."""

from datetime import UTC, datetime

import pytest

from hullbox.backup.records import RecordEditor
from hullbox.domain.backup import Backup, new_backup_id
from hullbox.domain.errors import ConflictError, VmError, WrongStateError
from hullbox.domain.sandboxes.lifecycle import Cause, Memory, State
from hullbox.store.backends.sqlite import Sqlite
from hullbox.store.backups.copying import copy_sqlite
from hullbox.store.backups.history import LEASE, BackupStore
from hullbox.store.sandboxes import SandboxStore
from tests.harness.asynchronous import entered


@pytest.fixture
def store(installation, runner):
    with entered(runner, installation.database()) as database:
        yield BackupStore(database)


async def begin(store):
    backup = Backup(new_backup_id(), "/backup", datetime.now(UTC))
    await store.begin(backup)
    return backup.id


async def test_every_sandbox_is_recorded_as_suspended_or_deleted_whatever_happens_after_the_copy(
    installation, store, worker, clock
):
    running, paused, woken, deleted, broken = [await installation.create() for _ in range(5)]
    await installation.pause(paused)
    await installation.suspend(woken, memory=False)
    checkpoint = await installation.checkpoint(running)
    backup_id = await begin(store)
    copy_sqlite(installation.layout.database, path := installation.layout.root / "copy")

    await installation.engine.checkpoints.delete(running.team_id, running.id, checkpoint.id)
    await installation.wake(woken, memory=False)
    await installation.kill(deleted)
    late = await installation.create()

    async def take_snapshot(sandbox):
        if sandbox.id == broken.id:
            raise VmError("It hangs.")
        return await installation.engine.backups.take_snapshot(backup_id, sandbox.id)

    copy = Sqlite(path)
    editor = RecordEditor(copy, None)
    await editor.suspend_sandboxes(take_snapshot)
    needed = {*await editor.close_records(backup_id), *editor.snapshot_by_sandbox.values()}
    records = [await SandboxStore(copy).get(sandbox.id) for sandbox in (running, paused, woken, deleted, broken, late)]
    assert await BackupStore(copy).without_pinned({"any"}) == {"any"}
    await copy.close()

    assert [(one.state, one.downtime.cause, one.downtime.memory) for one in records[:3]] == [
        (State.SUSPENDED, Cause.DRAIN, Memory.KEPT),
        (State.SUSPENDED, Cause.REQUEST, Memory.KEPT),
        (State.SUSPENDED, Cause.REQUEST, Memory.KEPT),
    ]
    assert [one and one.state for one in records[3:]] == [State.DELETED, State.DELETED, None]
    assert editor.problems == [f"Sandbox {broken.id} is not in the backup: It hangs."]
    await store.pin_only(backup_id, needed)
    await clock.advance(30)
    assert (set(worker.snapshots), len(needed), checkpoint.snapshot_id in needed) == (needed, 4, True)
    await clock.advance(LEASE.seconds)


async def test_a_backups_snapshot_wakes_nothing_and_is_hidden_and_free(installation, store, worker, clock):
    idle, paused = await installation.create(), await installation.create()
    await installation.drain()
    running = await installation.create()
    await installation.wake(paused)
    await installation.pause(paused)
    teams = installation.engine.teams
    await teams.amend_quota(await teams.get(running.team_id), {"templates": 0, "checkpoints": 0})
    sandboxes = (idle, paused, running)
    before = [(await installation.get(one), await installation.messages(one)) for one in sandboxes]
    backup_id = await begin(store)

    for sandbox in sandboxes:
        snapshot = await installation.engine.backups.take_snapshot(backup_id, sandbox.id)
        assert (snapshot.memory, snapshot.size) == (Memory.KEPT, sandbox.machine.size)

    assert [(await installation.get(one), await installation.messages(one)) for one in sandboxes] == before
    assert (len(worker.snapshots), installation.query("SELECT id FROM builds UNION SELECT id FROM checkpoints")) == (
        3,
        [],
    )
    await clock.advance(LEASE.seconds + 10)


async def test_snapshots_outlast_a_crash_of_the_server_and_go_when_the_command_has_died(
    installation, store, worker, clock
):
    sandbox = await installation.create()
    backup_id = await begin(store)
    await installation.engine.backups.take_snapshot(backup_id, sandbox.id)
    await installation.crash_engine()
    await installation.start_engine()
    async with installation.database() as database:  # The crash has replaced the database's file.
        store = BackupStore(database)
        await clock.advance(LEASE.seconds - 10)
        await store.renew(backup_id)
        await clock.advance(LEASE.seconds - 10)
        assert len(worker.snapshots) == 1
        with pytest.raises(ConflictError, match=f"{backup_id} is running"):
            await begin(store)

        await clock.advance(21)

        with pytest.raises(ConflictError, match="given up"):
            await store.renew(backup_id)
    (record,) = await installation.engine.backups.find(10)
    assert (worker.snapshots, record.status, await installation.engine.backups.last_success_at()) == (
        {},
        "failed",
        None,
    )
    with pytest.raises(WrongStateError, match="is not running"):
        await installation.engine.backups.take_snapshot(backup_id, sandbox.id)
