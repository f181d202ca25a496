"""Gives a timeline's new entries their numbers, and reads the entries in that order."""

import json
from datetime import UTC, datetime

from sqlalchemy import Connection, bindparam, update
from sqlalchemy.dialects import postgresql, sqlite
from sqlmodel import col, select

from hullbox.domain.timeline.entries import Entry, EntryKind, GapCause, NumberedEntry
from hullbox.store.database import Database
from hullbox.store.tables import TimelineEntryRow, TimelineRow

_NUMBERED_AT_ONCE = 2000
_IS_NEW = col(TimelineEntryRow.number).is_(None)
_SET_NUMBER = update(TimelineEntryRow).where(col(TimelineEntryRow.id) == bindparam("row"))


def lock_timeline(connection: Connection, team_id: str, sandbox_id: str) -> int:
    """Lock a timeline's row, which is added if it is missing, and return the last number that it has used."""
    insert = postgresql.insert if connection.dialect.name == "postgresql" else sqlite.insert
    statement = (
        insert(TimelineRow)
        .values(sandbox_id=sandbox_id, team_id=team_id, last_number=0)
        .on_conflict_do_update(index_elements=["sandbox_id"], set_={"team_id": team_id})
    )
    return connection.execute(statement.returning(col(TimelineRow.last_number))).scalar_one()


class TimelineStore:
    """Reads timelines. Every reader sees the same entries in the same order, whichever process it asks."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def team_of(self, sandbox_id: str) -> str | None:
        """Return the id of the team that owns a timeline, or None if nothing of the timeline is stored."""
        of_entry = select(TimelineEntryRow.team_id).where(TimelineEntryRow.sandbox_id == sandbox_id).limit(1)
        async with self._database.reading() as session:
            timeline = await session.get(TimelineRow, sandbox_id)
            return timeline.team_id if timeline else (await session.exec(of_entry)).first()

    async def has_new_entries(self, sandbox_id: str) -> bool:
        """Say whether any entry is waiting for its number."""
        statement = select(TimelineEntryRow.id).where(TimelineEntryRow.sandbox_id == sandbox_id, _IS_NEW).limit(1)
        async with self._database.reading() as session:
            return (await session.exec(statement)).first() is not None

    async def number_new_entries(self, team_id: str, sandbox_id: str, complete_until: datetime) -> bool:
        """Number the oldest of the new entries, and say whether there were any.

        Those after `complete_until` are left for later, because earlier ones may still be on their way.
        """
        at = col(TimelineEntryRow.at)
        # An entry from the future comes from before the clock was set back, and must not stay hidden for that long.
        is_due = (at <= complete_until) | (at > datetime.now(UTC))
        oldest_first = (
            select(TimelineEntryRow.id)
            .where(TimelineEntryRow.sandbox_id == sandbox_id, _IS_NEW, is_due)
            .order_by(at, col(TimelineEntryRow.id))
        )
        async with self._database.reading() as session:
            if (await session.exec(oldest_first.limit(1))).first() is None:
                return False

        def write(connection: Connection) -> None:
            last_number = lock_timeline(connection, team_id, sandbox_id)
            row_ids = connection.scalars(oldest_first.limit(_NUMBERED_AT_ONCE)).all()
            if row_ids:
                numbers = [{"row": row_id, "number": number} for number, row_id in enumerate(row_ids, last_number + 1)]
                connection.execute(_SET_NUMBER, numbers)
                timeline = update(TimelineRow).where(col(TimelineRow.sandbox_id) == sandbox_id)
                connection.execute(timeline.values(last_number=last_number + len(row_ids)))

        await self._database.write(write)
        return True

    async def numbered_entries(
        self, sandbox_id: str, after: int, limit: int, before: int | None = None, *, newest_first: bool = False
    ) -> list[NumberedEntry]:
        """List the first or last entries between those numbers, with a gap in place of each run of trimmed ones."""
        number = col(TimelineEntryRow.number)
        async with self._database.reading() as session:
            timeline = await session.get(TimelineRow, sandbox_id)
            if timeline is None:
                return []
            last = timeline.last_number if before is None else min(timeline.last_number, before - 1)
            if last <= after:
                return []
            statement = select(TimelineEntryRow).where(
                TimelineEntryRow.sandbox_id == sandbox_id, number > after, number <= last
            )
            statement = statement.order_by(number.desc() if newest_first else number).limit(limit)
            rows = (await session.exec(statement)).all()

        def gap(first: int, last: int) -> list[NumberedEntry]:
            at = timeline.trimmed_until or datetime.now(UTC)
            entry = Entry(at, EntryKind.GAP, GapCause.TRIMMED, {"entries": last - first + 1})
            return [NumberedEntry(last, entry)] if first <= last else []

        entries = []
        for row in reversed(rows) if newest_first else rows:
            assert row.number
            entries += gap(after + 1, row.number - 1)
            entries.append(NumberedEntry(row.number, Entry(row.at, row.kind, row.action, json.loads(row.fields))))
            after = row.number
        entries += gap(after + 1, last)
        # If the limit has left rows unread, they look like a gap here, which is beyond the limit too.
        return (entries[::-1] if newest_first else entries)[:limit]
