"""What builds leave behind: their logs, and the cache of layers."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime

from sqlalchemy import delete, insert
from sqlmodel import col, select

from hullbox.domain.template import CommandDefaults, Layer, LogLine, LogQuery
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

    async def lines(self, build_id: str, query: LogQuery) -> list[LogLine]:
        at, number = col(BuildLogRow.at), col(BuildLogRow.number)
        own = select(BuildLogRow).where(BuildLogRow.build_id == build_id, col(BuildLogRow.level).in_(query.levels))
        own = own.where(BuildLogRow.step == query.step) if query.step else own
        if query.bound:
            own = own.where(at <= query.bound if query.newest_first else at >= query.bound)
        own = own.order_by(number.desc() if query.newest_first else number).offset(query.offset).limit(query.limit)
        async with self._database.reading() as session:
            return [LogLine(**row.model_dump(exclude={"build_id", "number"})) for row in await session.exec(own)]

    async def keep_layer(self, template_id: str, layer: Layer) -> None:
        async with self._database.writing() as session:
            if await session.get(TemplateRow, template_id):
                columns = asdict(layer)
                columns["saved_id"] = columns.pop("snapshot_id")
                await session.merge(LayerRow(template_id=template_id, used_at=datetime.now(UTC), **columns))

    async def use_layer(self, template_id: str, key: str) -> Layer | None:
        async with self._database.writing() as session:
            if not (await session.get(TemplateRow, template_id) and (row := await session.get(LayerRow, key))):
                return None
            row.template_id, row.used_at = template_id, datetime.now(UTC)
            return Layer(row.key, row.saved_id, row.disk, row.disk_mib, CommandDefaults(**row.context))

    async def drop_layers(self, *, saved_id: str | None = None, unused_since: datetime | None = None) -> None:
        doomed = col(LayerRow.used_at) < unused_since if unused_since else col(LayerRow.saved_id) == saved_id
        async with self._database.writing() as session:
            await session.exec(delete(LayerRow).where(doomed))
