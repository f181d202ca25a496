"""What builds leave behind: their logs, and the cache of layers."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime

from sqlalchemy import delete, insert
from sqlmodel import col, select

from hullbox.domain.template import Context, Layer, LogLine
from hullbox.store.database import Database
from hullbox.store.tables import BuildLogRow, BuildRow, LayerRow, TemplateRow


class BuildStore:
    """A write for a template that has been deleted meanwhile does nothing."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def add_lines(self, build_id: str, first_number: int, lines: Sequence[LogLine]) -> None:
        rows = [asdict(line) | {"build_id": build_id, "number": n} for n, line in enumerate(lines, first_number)]
        async with self._database.writing() as session:
            if await session.get(BuildRow, build_id):
                await session.exec(insert(BuildLogRow), params=rows)

    async def lines(self, build_id: str, offset: int = 0) -> list[LogLine]:
        own = select(BuildLogRow).where(BuildLogRow.build_id == build_id, BuildLogRow.number >= offset)
        async with self._database.reading() as session:
            rows = await session.exec(own.order_by(col(BuildLogRow.number)))
            return [LogLine(**row.model_dump(exclude={"build_id", "number"})) for row in rows]

    async def keep_layer(self, template_id: str, layer: Layer) -> None:
        async with self._database.writing() as session:
            if await session.get(TemplateRow, template_id):
                await session.merge(LayerRow(template_id=template_id, used_at=datetime.now(UTC), **asdict(layer)))

    async def use_layers(self, template_id: str, keys: Sequence[str]) -> dict[str, Layer]:
        """Those that are here, by key. They count as used."""
        async with self._database.writing() as session:
            if not await session.get(TemplateRow, template_id):
                return {}
            rows = (await session.exec(select(LayerRow).where(col(LayerRow.key).in_(keys)))).all()
            for row in rows:
                row.template_id, row.used_at = template_id, datetime.now(UTC)
            return {
                row.key: Layer(row.key, row.saved_id, row.disk, row.disk_mib, Context(**row.context)) for row in rows
            }

    async def drop_layers(self, *, keys: Sequence[str] = (), unused_since: datetime | None = None) -> None:
        doomed = col(LayerRow.used_at) < unused_since if unused_since else col(LayerRow.key).in_(keys)
        async with self._database.writing() as session:
            await session.exec(delete(LayerRow).where(doomed))
