"""Lists the records of all teams that keep disk space in use, and deletes those that an operator prunes."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import delete, func, update
from sqlmodel import col, select
from sqlmodel.ext.asyncio.session import AsyncSession

from hullbox.domain.storage import Kind, StorageItem
from hullbox.store.database import Database
from hullbox.store.metering.resources import stop_builds
from hullbox.store.rules import retention
from hullbox.store.tables import (
    BuildLogRow,
    BuildRow,
    CheckpointRow,
    EventRow,
    GuestHistoryRow,
    LayerRow,
    LifecycleEventRow,
    SandboxRow,
    SizeSnapshotRow,
    TagRow,
    TeamRow,
    TemplateRow,
)

_DELETE_BATCH_SIZE = 500
_HAS_LIFECYCLE_EVENTS = select(LifecycleEventRow.id).where(LifecycleEventRow.sandbox_id == SandboxRow.id).exists()


@dataclass(frozen=True)
class SnapshotHolder:
    """Describes a build, a checkpoint or a layer, whose record keeps snapshots from being deleted."""

    kind: Kind
    id: str
    """`InventoryStore.drop` takes this id."""
    title: str
    """This is the name that an operator sees."""
    snapshot_ids: frozenset[str]
    """These are the ids of the snapshots that it keeps."""
    used_at: datetime


class InventoryStore:
    """Gives `hullbox df` and `hullbox prune` their view of the database, across all teams."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def holders(self) -> list[SnapshotHolder]:
        """List tagged builds, checkpoints, caches and then other builds. A shared snapshot counts for the first."""
        async with self._database.reading() as session:
            holders = await _tagged_builds(session)
            holders += await _checkpoints(session)
            holders += await _layers(session)
            holders += await _size_snapshots(session)
        async with self._database.reading() as session:
            holders += await _retained_builds(session)
        return holders

    async def logs(self) -> list[StorageItem]:
        """List the logs of deleted sandboxes, and of finished builds without a tag. Each has its owner's id as name."""
        sandbox_logs = (
            select(SandboxRow.id, func.sum(func.length(EventRow.message)), SandboxRow.ended_at)
            .outerjoin(EventRow)
            .where(col(SandboxRow.ended_at).is_not(None), col(EventRow.id).is_not(None) | ~_HAS_LIFECYCLE_EVENTS)
            .group_by(SandboxRow.id)
        )
        build_logs = (
            select(BuildRow.id, func.sum(func.length(BuildLogRow.message)), BuildRow.finished_at)
            .join(BuildLogRow)
            .where(col(BuildRow.id).not_in(select(TagRow.build_id)))
            .group_by(BuildRow.id)
        )
        async with self._database.reading() as session:
            rows = list(await session.exec(sandbox_logs))
            rows += await session.exec(build_logs)
        return [StorageItem(Kind.LOGS, owner_id, size or 0, ended_at) for owner_id, size, ended_at in rows if ended_at]

    async def remove(self, kind: Kind, ids: Collection[str]) -> None:
        """Delete holders or logs of one kind, in several transactions. The caller then collects the snapshots."""
        all_ids = list(ids)
        for start in range(0, len(all_ids), _DELETE_BATCH_SIZE):
            batch = all_ids[start : start + _DELETE_BATCH_SIZE]
            async with self._database.writing() as session:
                if kind == Kind.LAYERS:
                    await session.exec(delete(LayerRow).where(col(LayerRow.key).in_(batch)))
                elif kind == Kind.SIZES:
                    await session.exec(delete(SizeSnapshotRow).where(col(SizeSnapshotRow.saved_id).in_(batch)))
                elif kind == Kind.BUILDS:
                    await retention.release(session, retention.IS_RETAINED & col(BuildRow.memory_id).in_(batch))
                elif kind == Kind.LOGS:
                    await _delete_sandbox_logs(session, batch)
                    await session.exec(delete(BuildLogRow).where(col(BuildLogRow.build_id).in_(batch)))
                else:
                    await _delete_builds(session, batch)


async def _tagged_builds(session: AsyncSession) -> list[SnapshotHolder]:
    statement = (
        select(BuildRow, TemplateRow, TeamRow.name, func.min(TagRow.tag))
        .select_from(BuildRow)
        .join(TemplateRow, col(TemplateRow.id) == BuildRow.template_id)
        .join(TeamRow)
        .join(TagRow, col(TagRow.build_id) == BuildRow.id)
        .group_by(BuildRow.id, TemplateRow.id, TeamRow.name)
    )
    return [
        SnapshotHolder(
            kind=Kind.SNAPSHOTS if build.is_snapshot else Kind.TEMPLATES,
            id=build.id,
            title=_title(team_name, template, first_tag),
            snapshot_ids=_snapshot_ids(build),
            used_at=max(build.created_at, template.last_spawned_at or build.created_at),
        )
        for build, template, team_name, first_tag in await session.exec(statement)
    ]


async def _checkpoints(session: AsyncSession) -> list[SnapshotHolder]:
    return [
        SnapshotHolder(
            kind=Kind.CHECKPOINTS,
            id=row.id,
            title=f"{row.sandbox_id}:{row.name or row.id}",
            snapshot_ids=frozenset([row.snapshot_id]),
            used_at=row.created_at,
        )
        for row in await session.exec(select(CheckpointRow))
    ]


async def _layers(session: AsyncSession) -> list[SnapshotHolder]:
    return [
        SnapshotHolder(
            kind=Kind.LAYERS,
            id=layer.key,
            title=layer.key[:12],
            snapshot_ids=frozenset([layer.saved_id]),
            used_at=layer.used_at,
        )
        for layer in await session.exec(select(LayerRow))
    ]


async def _size_snapshots(session: AsyncSession) -> list[SnapshotHolder]:
    statement = (
        select(SizeSnapshotRow, TemplateRow, TeamRow.name)
        .select_from(SizeSnapshotRow)
        .join(BuildRow)
        .join(TemplateRow, col(TemplateRow.id) == BuildRow.template_id)
        .join(TeamRow)
    )
    return [
        SnapshotHolder(
            kind=Kind.SIZES,
            id=row.saved_id,
            title=f"{_title(team_name, template, row.build_id)}@{row.vcpus}x{row.memory_mib}",
            snapshot_ids=frozenset([row.saved_id]),
            used_at=row.used_at,
        )
        for row, template, team_name in await session.exec(statement)
    ]


async def _retained_builds(session: AsyncSession) -> list[SnapshotHolder]:
    """List the builds that have lost their tags.

    Identical builds share the snapshot of their memory. So the one that was used last stands for them all, under the
    id of that snapshot.
    """
    statement = (
        select(BuildRow, TemplateRow, TeamRow.name)
        .select_from(BuildRow)
        .join(TemplateRow, col(TemplateRow.id) == BuildRow.template_id)
        .join(TeamRow)
        .where(retention.IS_RETAINED)
        .order_by(col(BuildRow.retained_since))
    )
    by_memory_id: dict[str, SnapshotHolder] = {}
    for build, template, team_name in await session.exec(statement):
        if build.memory_id and build.disk_id and build.retained_since:
            by_memory_id[build.memory_id] = SnapshotHolder(
                kind=Kind.BUILDS,
                id=build.memory_id,
                title=_title(team_name, template, build.id),
                snapshot_ids=_snapshot_ids(build),
                used_at=build.retained_since,
            )
    return list(by_memory_id.values())


async def _delete_sandbox_logs(session: AsyncSession, sandbox_ids: list[str]) -> None:
    """Delete what is left of these sandboxes. Teams bill by lifecycle events, so a record stays while it has any."""
    is_selected = col(SandboxRow.id).in_(sandbox_ids)
    await session.exec(delete(SandboxRow).where(is_selected, ~_HAS_LIFECYCLE_EVENTS))
    await session.exec(update(SandboxRow).where(is_selected).values(idempotency_key=None, request_digest=None))
    for table in (EventRow, GuestHistoryRow):
        await session.exec(delete(table).where(col(table.sandbox_id).in_(sandbox_ids)))


async def _delete_builds(session: AsyncSession, build_ids: list[str]) -> None:
    """Delete these builds, and each of their templates that is left with nothing but released snapshots."""
    is_selected = col(BuildRow.id).in_(build_ids)
    template_ids = list(await session.exec(select(BuildRow.template_id).where(is_selected)))
    await (await session.connection()).run_sync(stop_builds, is_selected)
    await session.exec(delete(BuildRow).where(is_selected))
    still_needed = select(BuildRow.template_id).where(~col(BuildRow.is_snapshot) | col(BuildRow.disk_id).is_not(None))
    is_left_empty = col(TemplateRow.id).in_(template_ids) & col(TemplateRow.id).not_in(still_needed)
    await session.exec(delete(TemplateRow).where(is_left_empty))


def _title(team_name: str, template: TemplateRow, tag_or_build_id: str) -> str:
    return f"{team_name}/{template.name or template.id}:{tag_or_build_id}"


def _snapshot_ids(build: BuildRow) -> frozenset[str]:
    return frozenset(snapshot_id for snapshot_id in (build.disk_id, build.memory_id) if snapshot_id)
