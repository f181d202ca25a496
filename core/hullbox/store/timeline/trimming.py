"""Measures the timelines of each team, and deletes their oldest entries."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import Connection, delete, exists, func, update
from sqlmodel import col, select

from hullbox.store.database import Database
from hullbox.store.queries import delete_in_batches
from hullbox.store.tables import SandboxRow, TimelineEntryRow, TimelineRow
from hullbox.store.timeline.reading import lock_timeline

_DELETED_AT_ONCE = 500


@dataclass(frozen=True)
class TimelineUsage:
    """Describes all of one team's entries."""

    size_bytes: int
    oldest_at: datetime


class TimelineTrimStore:
    """Deletes entries in short transactions, so that other writers never wait for long."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def usage(self, team_id: str | None) -> dict[str, TimelineUsage]:
        """Measure one team, or with None all of them. A team without entries is left out."""
        team = col(TimelineEntryRow.team_id)
        statement = select(team, func.sum(TimelineEntryRow.size_bytes), func.min(col(TimelineEntryRow.at)))
        if team_id:
            statement = statement.where(team == team_id)
        async with self._database.reading() as session:
            rows = await session.exec(statement.group_by(team))
            return {owner: TimelineUsage(size_bytes, oldest_at) for owner, size_bytes, oldest_at in rows}

    async def trim(self, team_id: str, before: datetime, excess_bytes: int) -> None:
        """Delete the team's oldest entries, until that many bytes are freed and none is from before that time."""
        row = TimelineEntryRow
        oldest_first = (
            select(row.id, row.sandbox_id, row.at, row.size_bytes)
            .where(row.team_id == team_id)
            .order_by(col(row.at), col(row.id))
            .limit(_DELETED_AT_ONCE)
        )
        while True:
            async with self._database.reading() as session:
                oldest = (await session.exec(oldest_first)).all()
            row_ids_by_sandbox: defaultdict[str, list[int | None]] = defaultdict(list)
            for row_id, sandbox_id, at, size_bytes in oldest:
                if excess_bytes > 0 or at < before:
                    row_ids_by_sandbox[sandbox_id].append(row_id)
                    excess_bytes -= size_bytes
            if not row_ids_by_sandbox:
                return
            await self._delete(team_id, row_ids_by_sandbox)

    async def forget_empty_timelines(self) -> None:
        """Delete what is left of the timelines that have neither an entry nor a sandbox's record."""
        sandbox_id = col(TimelineRow.sandbox_id)
        has_entry = exists().where(col(TimelineEntryRow.sandbox_id) == sandbox_id)
        has_sandbox = exists().where(col(SandboxRow.id) == sandbox_id)
        await delete_in_batches(self._database, TimelineRow, sandbox_id, ~has_entry & ~has_sandbox)

    async def _delete(self, team_id: str, row_ids_by_sandbox: dict[str, list[int | None]]) -> None:
        def write(connection: Connection) -> None:
            for sandbox_id, row_ids in sorted(row_ids_by_sandbox.items()):
                last_number = lock_timeline(connection, team_id, sandbox_id)
                rows = delete(TimelineEntryRow).where(col(TimelineEntryRow.id).in_(row_ids))
                deleted = connection.execute(
                    rows.returning(col(TimelineEntryRow.number), col(TimelineEntryRow.at))
                ).all()
                if deleted:
                    # An entry that nobody has read uses up a number all the same, so that readers see it missing.
                    last_number += sum(number is None for number, _ in deleted)
                    timeline = update(TimelineRow).where(col(TimelineRow.sandbox_id) == sandbox_id)
                    trimmed_until = max(at for _, at in deleted)
                    connection.execute(timeline.values(last_number=last_number, trimmed_until=trimmed_until))

        await self._database.write(write)
