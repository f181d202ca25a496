"""Stores the action log, searches it, and deletes its old records."""

from collections.abc import Sequence
from datetime import datetime
from functools import cache
from typing import Any

from sqlalchemy import Connection, Insert, func, literal, tuple_
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import aliased
from sqlmodel import col, select
from sqlmodel.sql.expression import SelectOfScalar

from hullbox.domain.actions import REFUSAL_GROUPS, ActionPage, ActionQuery, ActionRecord, Actor, Result
from hullbox.store.database import Database
from hullbox.store.queries import delete_in_batches, paginate
from hullbox.store.tables import ActionRow, UtcTime
from hullbox.store.tables.actions import FILTER_COLUMNS

MAX_SCANNED_ROWS = 10_000
"""A page with several filters covers this many rows at most."""
_AT = col(ActionRow.at)
_ID = col(ActionRow.id)


def add_unless_stored(record: ActionRecord, connection: Connection) -> None:
    """Insert a record in the caller's transaction, which is that of the change itself."""
    connection.execute(_insert(connection.dialect.name, replaces=False), _columns(record))


class ActionStore:
    """Reads and writes the action log."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def put(self, records: Sequence[ActionRecord]) -> None:
        """Store the records in one transaction. One that is stored already gets its new outcome."""

        def insert_rows(connection: Connection) -> None:
            connection.execute(_insert(connection.dialect.name, replaces=True), [_columns(one) for one in records])

        await self._database.write(insert_rows)

    async def find(self, query: ActionQuery) -> ActionPage:
        """Return one page, in a time that does not depend on the size of the table.

        The first filter chooses an index. Any others are applied to a bounded stretch of that index, and the next
        page goes on from the end of the stretch.
        """
        filters = [(name, value) for name in FILTER_COLUMNS if (value := getattr(query, name)) is not None]
        statement = _in_order(query, filters[:1], query.limit + 1)
        end = None
        async with self._database.reading() as session:
            if len(filters) > 1:
                end = (await session.exec(statement.offset(MAX_SCANNED_ROWS - 1).limit(1))).first()
                statement = _matching_up_to(end, statement, filters[1:], query)
            rows = list(await session.exec(statement))
        last = rows[query.limit - 1] if len(rows) > query.limit else end
        return ActionPage([_record(row) for row in rows[: query.limit]], (last.at, last.id) if last else None)

    async def purge(self, before: datetime, max_changes: int, max_refusals: int) -> None:
        """Delete the records from before that time, and the oldest of each retention group beyond its number."""
        await delete_in_batches(self._database, ActionRow, _ID, col(ActionRow.at) < before)
        group = col(ActionRow.retention_group)
        large_groups = select(group).group_by(group).having(func.count() > min(max_changes, max_refusals))
        async with self._database.reading() as session:
            names = list(await session.exec(large_groups))
        for name in names:
            kept = max_refusals if name.startswith(REFUSAL_GROUPS) else max_changes
            newest_first = select(_AT, _ID).where(group == name).order_by(_AT.desc(), _ID.desc())
            async with self._database.reading() as session:
                newest_excess = (await session.exec(newest_first.offset(kept).limit(1))).first()
            if newest_excess:
                is_excess = tuple_(_AT, _ID) <= tuple_(literal(newest_excess[0], UtcTime), literal(newest_excess[1]))
                await delete_in_batches(self._database, ActionRow, _ID, (group == name) & is_excess)


def _in_order(query: ActionQuery, filters: Sequence[tuple[str, object]], limit: int) -> SelectOfScalar[ActionRow]:
    statement = select(ActionRow).where(*(getattr(ActionRow, name) == value for name, value in filters))
    # SQLite starts from only one of two bounds on the same side, so the one that `after` implies is left out.
    last_at = query.after[0] if query.after else None
    if query.since and not (last_at and query.oldest_first and last_at >= query.since):
        statement = statement.where(col(ActionRow.at) >= query.since)
    if query.until and not (last_at and not query.oldest_first and last_at < query.until):
        statement = statement.where(col(ActionRow.at) < query.until)
    return paginate(statement, _AT, _ID, after=query.after, limit=limit, oldest_first=query.oldest_first)


def _matching_up_to(
    end: ActionRow | None, rows: SelectOfScalar[ActionRow], filters: Sequence[tuple[str, object]], query: ActionQuery
) -> SelectOfScalar[ActionRow]:
    """Apply more filters to the rows as far as `end`."""
    # A subquery with a limit keeps the database to its index. This limit leaves room for rows that have just arrived.
    row = aliased(ActionRow, rows.limit(2 * MAX_SCANNED_ROWS).subquery())
    statement = select(row).where(*(getattr(row, name) == value for name, value in filters))
    if end:
        position = tuple_(col(row.at), col(row.id))
        end_position = tuple_(literal(end.at, UtcTime), literal(end.id))
        statement = statement.where(position <= end_position if query.oldest_first else position >= end_position)
    return paginate(
        statement, col(row.at), col(row.id), after=None, limit=query.limit + 1, oldest_first=query.oldest_first
    )


@cache
def _insert(dialect: str, *, replaces: bool) -> Insert:
    statement = sqlite.insert(ActionRow) if dialect == "sqlite" else postgresql.insert(ActionRow)
    if not replaces:
        return statement.on_conflict_do_nothing()
    outcome: dict[str, Any] = {name: statement.excluded[name] for name in ("result", "status", "details")}
    for name in ("target", "target_name"):
        outcome[name] = func.coalesce(statement.excluded[name], getattr(ActionRow, name))
    return statement.on_conflict_do_update(index_elements=["id"], set_=outcome)


def _columns(record: ActionRecord) -> dict[str, Any]:
    columns = dict(vars(record))
    actor: Actor | None = columns.pop("actor")
    return columns | {
        "key_id": actor and actor.key_id,
        "key_name": actor and actor.key_name,
        "key_team_id": actor and actor.team_id,
        "key_team_name": actor and actor.team_name,
        "retention_group": record.retention_group,
    }


def _record(row: ActionRow) -> ActionRecord:
    actor = None
    if row.key_id:
        actor = Actor(row.key_id, row.key_name or "", row.key_team_id or "", row.key_team_name or "")
    fields = {name: getattr(row, name) for name in ActionRecord.__dataclass_fields__.keys() - {"actor", "result"}}
    return ActionRecord(**fields, actor=actor, result=Result(row.result))
