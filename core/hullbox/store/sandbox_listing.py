"""Lists a team's sandboxes: it filters, searches, sorts and pages them.

The default order has indexes over all sandboxes. The other sorts have them only over the suspended ones, so that a
create does not write to them. Those that have a VM are far fewer, and are sorted when they are asked for.
"""

from dataclasses import replace
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    bindparam,
    false,
    func,
    literal,
    literal_column,
    tuple_,
    union_all,
    update,
)
from sqlmodel import col, or_, select
from sqlmodel.ext.asyncio.session import AsyncSession
from sqlmodel.sql.expression import SelectOfScalar

from hullbox.domain.sandboxes.lifecycle import State
from hullbox.domain.sandboxes.sandbox import Sandbox, SandboxQuery, SandboxSort
from hullbox.store.database import Database
from hullbox.store.mapping.sandboxes import fold_case, label_digest, label_rows, sandbox_from_row
from hullbox.store.queries import SelectT, count_rows, without_index
from hullbox.store.rules import scopes
from hullbox.store.sandboxes import IS_LISTED
from hullbox.store.tables import LabelRow, SandboxRow

MAX_WITH_RARE_LABEL = 1000
_FILLED_AT_ONCE = 200
_ID = col(SandboxRow.id)
# These must be written as the indexes `ix_suspended_by_*` have them, with no parameters.
_IS_SUSPENDED = col(SandboxRow.state) == literal_column("'suspended'")
_NAME = func.coalesce(col(SandboxRow.own_name), _ID)
_TEMPLATE = func.coalesce(func.nullif(col(SandboxRow.template_name), literal_column("''")), col(SandboxRow.template_id))
_HAS_VM = col(SandboxRow.state).in_([state for state in State if state != State.SUSPENDED])
_SORTED_TEXTS: dict[SandboxSort, Any] = {
    SandboxSort.NAME: _NAME,
    # Given the bare column, SQLite would read on from the last page's state, through all the suspended sandboxes.
    SandboxSort.STATE: col(SandboxRow.state).concat(literal_column("''")),
    SandboxSort.TEMPLATE: _TEMPLATE,
}
_SET_SEARCH_TEXT = (
    update(LabelRow)
    .where(col(LabelRow.sandbox_id) == bindparam("sandbox"), col(LabelRow.digest) == bindparam("label"))
    .values(search_text=bindparam("text"))
)


class SandboxListing:
    """Answers a `SandboxQuery`, in the same way on both databases."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def find(self, team_id: str, query: SandboxQuery) -> list[Sandbox]:
        """List one page of the sandboxes that the team can see."""
        async with self._database.reading() as session:
            dialect = session.get_bind().dialect.name
            by_label = await _matching_by_rare_label(session, team_id, query)
            if by_label is None:
                rows = await session.exec(_page(team_id, query, dialect))
            else:
                columns = _sort_columns(query.sort, dialect)
                rows = await session.exec(_first(by_label.where(*_after(columns, query)), columns, query))
            return [sandbox_from_row(row) for row in rows]

    async def count(self, team_id: str, query: SandboxQuery) -> int:
        """Count the sandboxes that `find` lists on all of its pages."""
        async with self._database.reading() as session:
            by_label = await _matching_by_rare_label(session, team_id, query)
            return await count_rows(session, _matching(team_id, query) if by_label is None else by_label)

    async def fill_search_texts(self) -> None:
        """Make the metadata searchable of the sandboxes that an earlier release has created."""
        last_id = ""
        while True:
            label_owner = col(LabelRow.sandbox_id)
            unfilled = select(label_owner).where(label_owner > last_id, col(LabelRow.search_text).is_(None))
            batch = unfilled.distinct().order_by(label_owner).limit(_FILLED_AT_ONCE)
            async with self._database.reading() as session:
                sandboxes = (
                    await session.exec(select(_ID, SandboxRow.labels).where(_ID.in_(batch)).order_by(_ID))
                ).all()
            if not sandboxes:
                return
            last_id = sandboxes[-1][0]
            await self._set_search_texts([row for sandbox in sandboxes for row in label_rows(*sandbox)])

    async def _set_search_texts(self, rows: list[dict[str, str]]) -> None:
        values = [{"sandbox": row["sandbox_id"], "label": row["digest"], "text": row["search_text"]} for row in rows]

        def write(connection: Connection) -> None:
            connection.execute(_SET_SEARCH_TEXT, values)

        await self._database.write(write)


def _matching(team_id: str, query: SandboxQuery) -> SelectOfScalar[SandboxRow]:
    statement = select(SandboxRow).where(SandboxRow.team_id == team_id, IS_LISTED)
    for key, value in query.metadata.items():
        ids_with_label = select(LabelRow.sandbox_id).where(LabelRow.digest == label_digest(key, value))
        statement = statement.where(_ID.in_(ids_with_label))
    if query.template:
        statement = statement.where(SandboxRow.template_id == query.template)
    if query.owner_paused is not None:
        statement = statement.where(SandboxRow.parked == query.owner_paused)
    if query.state:
        statement = statement.where(SandboxRow.state == query.state)
    if query.started_since:
        statement = statement.where(SandboxRow.started_at >= query.started_since)
    return statement.where(*scopes.sandbox_within(query.scope), *map(_has_word, query.words))


async def _matching_by_rare_label(
    session: AsyncSession, team_id: str, query: SandboxQuery
) -> SelectOfScalar[SandboxRow] | None:
    """Select by id if few sandboxes have one of the query's labels. A walk in order would pass all the others."""
    for key, value in query.metadata.items():
        with_label = select(LabelRow.sandbox_id).where(LabelRow.digest == label_digest(key, value))
        ids = (await session.exec(with_label.limit(MAX_WITH_RARE_LABEL + 1))).all()
        if len(ids) <= MAX_WITH_RARE_LABEL:
            conditions = _matching(team_id, query).whereclause
            assert conditions is not None
            return select(SandboxRow).where(_ID.in_(ids), without_index(conditions))
    return None


def _has_word(word: str) -> ColumnElement[bool]:
    """Match the sandboxes in which a search finds this word. Ids and names are in lower case already."""
    folded = fold_case(word)
    in_label = col(LabelRow.search_text).contains(folded, autoescape=True)
    return or_(
        *(text.contains(folded, autoescape=True) for text in (_ID, col(SandboxRow.own_name), _TEMPLATE)),
        select(LabelRow.sandbox_id).where(LabelRow.sandbox_id == SandboxRow.id, in_label).exists(),
    )


def _sort_columns(sort: SandboxSort, dialect: str) -> list[Any]:
    """Return `SandboxSort.position_of` in SQL."""
    if sort == SandboxSort.STARTED:
        return [col(SandboxRow.started_at), _ID]
    by_creation = [col(SandboxRow.created_at), _ID]
    if sort == SandboxSort.CREATED:
        return by_creation
    if sort == SandboxSort.MEMORY:
        return [col(SandboxRow.memory_mib), *by_creation]
    # PostgreSQL would follow its locale, which may skip dashes and dots.
    text = _SORTED_TEXTS[sort]
    return [text.collate("C") if dialect == "postgresql" else text, *by_creation]


def _page(team_id: str, query: SandboxQuery, dialect: str) -> SelectOfScalar[SandboxRow]:
    columns = _sort_columns(query.sort, dialect)
    matching = _matching(team_id, query)
    if query.sort == SandboxSort.STARTED or query.state not in (None, State.SUSPENDED):
        return _first(matching.where(*_after(columns, query)), columns, query)

    ids = _matching(team_id, replace(query, state=None)).with_only_columns(_ID)
    parts = [
        _first(ids.where(_IS_SUSPENDED, *conditions), order, query)
        for conditions, order in _suspended_ranges(columns, query, dialect)
    ]
    if query.state is None:
        parts.append(_first(ids.where(_HAS_VM, *_after(columns, query)), columns, query))
    # It is one statement, so a sandbox that is suspended or woken meanwhile is found exactly once.
    candidates = union_all(*(part.correlate(None).subquery().select() for part in parts))
    return _first(select(SandboxRow).where(_ID.in_(candidates)), columns, query)


def _suspended_ranges(
    columns: list[Any], query: SandboxQuery, dialect: str
) -> list[tuple[list[ColumnElement[bool]], list[Any]]]:
    """Return the conditions and the order of each range of an index in which the page's suspended sandboxes can be.

    SQLite cannot seek to a position that begins with an expression. So the sandboxes that have the same value as the
    last one are a range of their own.
    """
    value, *by_creation = columns
    if query.sort == SandboxSort.STATE:
        if query.after and query.after[0] == State.SUSPENDED:
            return [(_after(by_creation, query), by_creation)]
        is_passed = query.after and (str(query.after[0]) > State.SUSPENDED) == query.ascending
        return [([false()] if is_passed else [], by_creation)]
    if not query.after or query.sort == SandboxSort.CREATED or dialect != "sqlite":
        return [(_after(columns, query), columns)]
    last = literal(query.after[0], value.type)
    return [
        ([value == last, *_after(by_creation, query)], by_creation),
        ([value > last if query.ascending else value < last], columns),
    ]


def _after(columns: list[Any], query: SandboxQuery) -> list[ColumnElement[bool]]:
    """Return the condition that these columns, which are the last of the sort's, come after the previous page."""
    if not query.after:
        return []
    values = query.after[-len(columns) :]
    last = tuple_(*(literal(value, column.type) for value, column in zip(values, columns, strict=True)))
    return [tuple_(*columns) > last if query.ascending else tuple_(*columns) < last]


def _first(statement: SelectT, columns: list[Any], query: SandboxQuery) -> SelectT:
    # `ended_at` is always NULL here. PostgreSQL needs it in the order to take that order from an index.
    order = [column.asc() if query.ascending else column.desc() for column in (col(SandboxRow.ended_at), *columns)]
    return statement.order_by(*order).limit(query.limit)
