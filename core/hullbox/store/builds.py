"""Stores what builds leave behind: their logs, and the cache of layers. The builds themselves are in `templates`."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime

from sqlalchemy import delete, insert
from sqlmodel import col, or_, select

from hullbox.domain.templates.template import Layer, LogLine, LogQuery
from hullbox.store.database import Database
from hullbox.store.mapping.templates import layer_from_row, layer_to_row, log_line_from_row
from hullbox.store.tables import BuildLogRow, BuildRow, LayerRow, TemplateRow

_STEP_TITLES = ("[%/%] %", "[line %] %", "CACHED [%] %")


class BuildStore:
    """Reads and writes build logs and cached layers. A write for a template that has been deleted does nothing."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def add_lines(self, build_id: str, first_number: int, lines: Sequence[LogLine]) -> None:
        """Append lines to a build's log, numbering them from `first_number`."""
        rows = [
            asdict(line) | {"build_id": build_id, "number": number} for number, line in enumerate(lines, first_number)
        ]
        async with self._database.writing() as session:
            if await session.get(BuildRow, build_id):
                await session.exec(insert(BuildLogRow), params=rows)

    async def lines(self, build_id: str, query: LogQuery) -> list[LogLine]:
        """List the lines of a build's log that the query selects."""
        statement = select(BuildLogRow).where(
            BuildLogRow.build_id == build_id, col(BuildLogRow.level).in_(query.levels)
        )
        if query.step:
            statement = statement.where(BuildLogRow.step == query.step)
        if query.only_steps:
            statement = statement.where(or_(*(col(BuildLogRow.message).like(title) for title in _STEP_TITLES)))
        if query.bound:
            written_at = col(BuildLogRow.at)
            statement = statement.where(written_at <= query.bound if query.newest_first else written_at >= query.bound)
        number = col(BuildLogRow.number)
        statement = statement.order_by(number.desc() if query.newest_first else number)
        async with self._database.reading() as session:
            rows = await session.exec(statement.offset(query.offset).limit(query.limit))
            return [log_line_from_row(row) for row in rows]

    async def put_layer(self, template_id: str, layer: Layer) -> None:
        """Put a layer in the cache, in place of any other with its key."""
        async with self._database.writing() as session:
            if await session.get(TemplateRow, template_id):
                await session.merge(layer_to_row(layer, template_id, used_at=datetime.now(UTC)))

    async def use_layer(self, template_id: str, key: str) -> Layer | None:
        """Return the cached layer with this key, if there is one, and record that this template has just used it."""
        async with self._database.writing() as session:
            if await session.get(TemplateRow, template_id) is None:
                return None
            row = await session.get(LayerRow, key)
            if row is None:
                return None
            row.template_id = template_id
            row.used_at = datetime.now(UTC)
            return layer_from_row(row)

    async def remove_layers(self, *, snapshot_id: str | None = None, unused_since: datetime | None = None) -> None:
        """Remove the layers that have not been used since the given time, or else those with the given snapshot."""
        condition = col(LayerRow.used_at) < unused_since if unused_since else col(LayerRow.saved_id) == snapshot_id
        async with self._database.writing() as session:
            await session.exec(delete(LayerRow).where(condition))
