"""Reads the history of templates' tags. `rules.builds` writes it, whenever a tag moves."""

from collections.abc import Collection
from datetime import datetime

from sqlalchemy import func, union_all
from sqlmodel import col, select
from sqlmodel.ext.asyncio.session import AsyncSession

from hullbox.domain.templates.tags import TagAssignment, TagQuery
from hullbox.store.database import Database
from hullbox.store.queries import count_rows, paginate
from hullbox.store.tables import BuildRow, TagHistoryRow, TagRow


class TagStore:
    """Counts and lists a template's tags with their assignments. A tag exists only once its build is ready."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def count(self, template_id: str) -> int:
        async with self._database.reading() as session:
            return await count_rows(session, select(TagRow.tag).where(TagRow.template_id == template_id))

    async def assignments(
        self, template_id: str, tag: str, limit: int, before: datetime | None = None
    ) -> list[TagAssignment]:
        """List one tag's assignments, newest first. The list is empty if there is no such tag."""
        async with self._database.reading() as session:
            return await _newest_assignments(session, template_id, [tag], limit, before)

    async def assignments_by_tag(
        self, template_id: str, query: TagQuery, limit_per_tag: int
    ) -> dict[str, list[TagAssignment]]:
        """Return one page of tags in the query's order, each with its latest assignments, newest first."""
        name = col(TagRow.tag)
        statement = select(TagRow.tag).where(TagRow.template_id == template_id)
        statement = statement.where(name.contains(query.search, autoescape=True))
        if query.by_name:
            if query.after:
                _, last_name = query.after
                statement = statement.where(name > last_name if query.ascending else name < last_name)
            statement = statement.order_by(name.asc() if query.ascending else name.desc()).limit(query.limit)
        else:
            assigned_at = col(TagRow.created_at)
            statement = paginate(
                statement, assigned_at, name, after=query.after, limit=query.limit, oldest_first=query.ascending
            )
        async with self._database.reading() as session:
            by_tag: dict[str, list[TagAssignment]] = {tag: [] for tag in await session.exec(statement)}
            for assignment in await _newest_assignments(session, template_id, list(by_tag), limit_per_tag):
                by_tag[assignment.tag].append(assignment)
        # A tag may have been removed between the two statements.
        return {tag: assignments for tag, assignments in by_tag.items() if assignments}


async def _newest_assignments(
    session: AsyncSession, template_id: str, tags: Collection[str], limit_per_tag: int, before: datetime | None = None
) -> list[TagAssignment]:
    current = select(TagRow.tag, TagRow.created_at, TagRow.build_id)
    earlier = select(TagHistoryRow.tag, TagHistoryRow.assigned_at, TagHistoryRow.build_id)
    every = union_all(
        earlier.where(TagHistoryRow.template_id == template_id, col(TagHistoryRow.tag).in_(tags)),
        current.where(TagRow.template_id == template_id, col(TagRow.tag).in_(tags)),
    ).subquery()
    position = func.row_number().over(partition_by=every.c.tag, order_by=every.c.assigned_at.desc())
    numbering = every.select().add_columns(position.label("position"))
    if before:
        numbering = numbering.where(every.c.assigned_at < before)
    numbered = numbering.subquery()
    statement = (
        select(numbered.c.tag, numbered.c.assigned_at)
        .add_columns(col(BuildRow.id), col(BuildRow.created_at), col(BuildRow.finished_at))
        .join_from(numbered, BuildRow, col(BuildRow.id) == numbered.c.build_id)
        .where(numbered.c.position <= limit_per_tag)
        .order_by(numbered.c.assigned_at.desc())
    )
    connection = await session.connection()
    return [TagAssignment(template_id, *row) for row in await connection.execute(statement)]
