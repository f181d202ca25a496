"""Stores the cache of snapshots that let a build's sandboxes be restored at sizes other than the build's own."""

from collections.abc import Collection
from datetime import UTC, datetime

from sqlalchemy import delete, update
from sqlmodel import col, select

from hullbox.domain.sandboxes.machine import Size
from hullbox.domain.templates.template import SizeSnapshot
from hullbox.store.database import Database
from hullbox.store.tables import BuildRow, SizeSnapshotRow, TemplateRow


class SizeSnapshotStore:
    """Reads and writes the cache's records. A snapshot whose record is removed is left for the caller to collect."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, build_id: str, size: Size) -> SizeSnapshot | None:
        async with self._database.reading() as session:
            row = await session.get(SizeSnapshotRow, (build_id, size.vcpus, size.memory_mib))
            return SizeSnapshot(row.saved_id, row.source_id, row.lineage, row.used_at) if row else None

    async def mark_used(self, snapshot_id: str) -> None:
        row = update(SizeSnapshotRow).where(col(SizeSnapshotRow.saved_id) == snapshot_id)
        async with self._database.writing() as session:
            await session.exec(row.values(used_at=datetime.now(UTC)))

    async def put(self, build_id: str, size: Size, snapshot: SizeSnapshot) -> bool:
        """Record the build's snapshot at this size, in place of any other. Return False if the build's disk is gone."""
        async with self._database.writing() as session:
            build = await session.get(BuildRow, build_id)
            if build is None or build.disk_id is None:
                return False
            row = SizeSnapshotRow(
                build_id=build_id,
                vcpus=size.vcpus,
                memory_mib=size.memory_mib,
                saved_id=snapshot.id,
                source_id=snapshot.source_id,
                lineage=snapshot.lineage,
                used_at=snapshot.used_at,
            )
            await session.merge(row)
            return True

    async def remove(self, snapshot_id: str) -> None:
        async with self._database.writing() as session:
            await session.exec(delete(SizeSnapshotRow).where(col(SizeSnapshotRow.saved_id) == snapshot_id))

    async def evict(self, team_id: str, limit: int, exempt: Collection[tuple[str, Size]]) -> None:
        """Remove all but the team's `limit` most recently used. Those of an exempt build and size do not count."""
        newest_first = (
            select(SizeSnapshotRow)
            .join(BuildRow)
            .join(TemplateRow)
            .where(TemplateRow.team_id == team_id)
            .order_by(col(SizeSnapshotRow.used_at).desc())
        )
        async with self._database.writing() as session:
            rows = await session.exec(newest_first)
            counted = [row for row in rows if (row.build_id, Size(row.vcpus, row.memory_mib)) not in exempt]
            for row in counted[limit:]:
                await session.delete(row)
