"""What the database knows of stored things, across all teams, and the deleting of old ones."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import delete, func
from sqlmodel import col, select

from hullbox.domain.storage import Kind, StorageItem
from hullbox.store.database import Database
from hullbox.store.rules import retention
from hullbox.store.tables import BuildLogRow, BuildRow, EventRow, LayerRow, SandboxRow, TagRow, TeamRow, TemplateRow

_BATCH = 500


@dataclass(frozen=True)
class Holder:
    """A record that keeps saved VMs."""

    kind: Kind
    id: str
    title: str
    saved_ids: frozenset[str]
    used_at: datetime


class InventoryStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def holders(self) -> list[Holder]:
        """List tagged builds, then layers, then builds without a tag. What several share counts for the first."""
        return [*await self._tagged_builds_and_layers(), *await self._retained_builds()]

    async def _retained_builds(self) -> list[Holder]:
        """Identical builds share their saved memory, so one holder stands for them all and has that memory's id."""
        builds = (
            select(BuildRow, TemplateRow, TeamRow.name)
            .select_from(BuildRow)
            .join(TemplateRow, col(TemplateRow.id) == BuildRow.template_id)
            .join(TeamRow)
            .where(retention.RETAINED)
            .order_by(col(BuildRow.retained_since))
        )
        last_used: dict[str, Holder] = {}
        async with self._database.reading() as session:
            for build, template, team in await session.exec(builds):
                if build.memory_id and build.disk_id and build.retained_since:
                    title = f"{team}/{template.name or template.id}:{build.id}"
                    saved_ids = frozenset([build.disk_id, build.memory_id])
                    holder = Holder(Kind.BUILDS, build.memory_id, title, saved_ids, build.retained_since)
                    last_used[holder.id] = holder
        return list(last_used.values())

    async def _tagged_builds_and_layers(self) -> list[Holder]:
        builds = (
            select(BuildRow, TemplateRow, TeamRow.name, func.min(TagRow.tag))
            .select_from(BuildRow)
            .join(TemplateRow, col(TemplateRow.id) == BuildRow.template_id)
            .join(TeamRow)
            .join(TagRow, col(TagRow.build_id) == BuildRow.id)
            .group_by(BuildRow.id, TemplateRow.id, TeamRow.name)
        )
        async with self._database.reading() as session:
            return [
                Holder(
                    Kind.SNAPSHOTS if build.is_snapshot else Kind.TEMPLATES,
                    build.id,
                    f"{team}/{template.name or template.id}:{tag}",
                    frozenset(filter(None, (build.disk_id, build.memory_id))),
                    max(build.created_at, template.last_spawned_at or build.created_at),
                )
                for build, template, team, tag in await session.exec(builds)
            ] + [
                Holder(Kind.LAYERS, layer.key, layer.key[:12], frozenset([layer.saved_id]), layer.used_at)
                for layer in await session.exec(select(LayerRow))
            ]

    async def logs(self) -> list[StorageItem]:
        """Of deleted sandboxes, and of finished builds that have no tag. Each is named by its owner's id."""
        of_sandboxes = (
            select(SandboxRow.id, func.sum(func.length(EventRow.message)), SandboxRow.ended_at)
            .outerjoin(EventRow)
            .where(col(SandboxRow.ended_at).is_not(None))
            .group_by(SandboxRow.id)
        )
        of_builds = (
            select(BuildRow.id, func.sum(func.length(BuildLogRow.message)), BuildRow.finished_at)
            .join(BuildLogRow)
            .where(col(BuildRow.id).not_in(select(TagRow.build_id)))
            .group_by(BuildRow.id)
        )
        async with self._database.reading() as session:
            rows = [*await session.exec(of_sandboxes), *await session.exec(of_builds)]
        return [StorageItem(Kind.LOGS, name, size or 0, ended_at) for name, size, ended_at in rows if ended_at]

    async def drop(self, kind: Kind, ids: Collection[str]) -> None:
        for batch in (list(ids)[start : start + _BATCH] for start in range(0, len(ids), _BATCH)):
            async with self._database.writing() as session:
                if kind == Kind.LAYERS:
                    await session.exec(delete(LayerRow).where(col(LayerRow.key).in_(batch)))
                elif kind == Kind.BUILDS:
                    await retention.release(session, retention.RETAINED & col(BuildRow.memory_id).in_(batch))
                elif kind == Kind.LOGS:
                    await session.exec(delete(SandboxRow).where(col(SandboxRow.id).in_(batch)))
                    await session.exec(delete(BuildLogRow).where(col(BuildLogRow.build_id).in_(batch)))
                else:
                    doomed = col(BuildRow.id).in_(batch)
                    owners = list(await session.exec(select(BuildRow.template_id).where(doomed)))
                    await session.exec(delete(BuildRow).where(doomed))
                    needed = select(BuildRow.template_id).where(
                        ~col(BuildRow.is_snapshot) | col(BuildRow.disk_id).is_not(None)
                    )
                    emptied = col(TemplateRow.id).in_(owners) & col(TemplateRow.id).not_in(needed)
                    await session.exec(delete(TemplateRow).where(emptied))
