"""Serves the list of backups, and the snapshots that `hullbox backup` asks for."""

from typing import Annotated

from fastapi import APIRouter, Query

from hullbox.api.base_models import PageQuery, Reply, RequestBody, Time
from hullbox.api.dependencies import EngineDep
from hullbox.api.request_checks import ApiRoute
from hullbox.domain.backup import BACKUP_ID, BackupStatus
from hullbox.domain.sandboxes.lifecycle import Memory
from hullbox.web import paging

router = APIRouter(tags=["Installation"], route_class=ApiRoute)


class Backup(Reply):
    """Describes one run of `hullbox backup`."""

    id: str
    destination: str
    """This is a file or a restic repository, without any password."""
    status: BackupStatus
    started_at: Time
    finished_at: Time | None
    size_bytes: int | None
    """This is the size of the backup's archive."""
    added_bytes: int | None
    """This much of the archive was new to the destination, before any compression."""
    problems: list[str]
    """These say why the backup failed, or what it lacks."""


class Backups(Reply):
    """Holds one page of backups, newest first."""

    backups: list[Backup]
    next: str | None
    """Pass this as `after` to get the next page. It is null on the last page."""


@router.get("/v1/backups")
async def list_backups(query: Annotated[PageQuery, Query()], engine: EngineDep) -> Backups:
    """List the latest 1,000 backups, including those that failed and those that have been deleted since."""
    found = await engine.backups.find(query.limit + 1, query.position(BACKUP_ID))
    page = found[: query.limit]
    token = paging.make_token(page[-1].started_at, page[-1].id) if len(found) > query.limit else None
    return Backups(backups=[Backup(**vars(backup)) for backup in page], next=token)


class NewBackupSnapshot(RequestBody):
    """Names the sandbox to save, which may be any team's."""

    sandbox_id: str


class BackupSnapshot(Reply):
    """Describes the snapshot that stands for a sandbox in a backup. It is deleted when the backup ends."""

    snapshot_id: str
    memory: Memory
    vcpus: int
    memory_mib: int
    disk_mib: int
    last_checkpoint_id: str | None


@router.post("/v1/backups/{backup_id}/snapshots", status_code=201)
async def create_backup_snapshot(backup_id: str, body: NewBackupSnapshot, engine: EngineDep) -> BackupSnapshot:
    """Save a sandbox for a running backup, without waking it. `hullbox backup` calls this for each sandbox."""
    snapshot = await engine.backups.take_snapshot(backup_id, body.sandbox_id)
    return BackupSnapshot(
        snapshot_id=snapshot.snapshot_id,
        memory=snapshot.memory,
        vcpus=snapshot.size.vcpus,
        memory_mib=snapshot.size.memory_mib,
        disk_mib=snapshot.disk_mib,
        last_checkpoint_id=snapshot.last_checkpoint_id,
    )
