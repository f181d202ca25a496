"""Stores the batches of entries that front ends have buffered, and marks what a crashed one may have lost."""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, bindparam, delete, insert, or_, select, update
from sqlmodel import col

from hullbox.domain.sandboxes.lifecycle import State
from hullbox.domain.timeline.entries import Entry, EntryKind, GapCause, NewEntry, TimelineLevel
from hullbox.store.database import Database
from hullbox.store.tables import EventRow, SandboxRow, TimelineWriterRow
from hullbox.store.timeline import appending

# A crash is noticed before the other processes have logged events for this long, and on one machine they log none.
_LONGEST_UNNOTICED_CRASH = timedelta(minutes=5)
_SANDBOXES_AT_ONCE = 1000
_RECORD_PROGRESS = update(TimelineWriterRow).where(col(TimelineWriterRow.name) == bindparam("writer"))


class TimelineWriterStore:
    """Writes for one front end, which has that name among the replicas."""

    def __init__(self, database: Database, name: str) -> None:
        self._database = database
        self._name = name

    async def levels(self, sandbox_ids: Collection[str]) -> dict[str, TimelineLevel]:
        """Return the level that applies to each sandbox now. One that has no timeline is left out."""
        async with self._database.reading() as session:
            return await (await session.connection()).run_sync(_levels, list(sandbox_ids))

    async def add(self, entries: Sequence[NewEntry], stored_until: datetime) -> Counter[str]:
        """Store all that was recorded before that time, and return how many bytes that has added for each team."""
        added_bytes: Counter[str] = Counter()

        def write(connection: Connection) -> None:
            added_bytes.update(appending.append(connection, entries))
            progress = {"writer": self._name, "stored_until": stored_until}
            if not connection.execute(_RECORD_PROGRESS, progress).rowcount:
                connection.execute(insert(TimelineWriterRow), {"name": self._name, "stored_until": stored_until})

        await self._database.write(write)
        return added_bytes

    async def names(self) -> set[str]:
        """List the front ends that have written, and have not stopped in an orderly way."""
        async with self._database.reading() as session:
            return set(await (await session.connection()).scalars(select(col(TimelineWriterRow.name))))

    async def unregister(self) -> None:
        """Record that this front end has stored everything, and is stopping."""
        async with self._database.writing(locks_its_rows=True) as session:
            await session.exec(delete(TimelineWriterRow).where(col(TimelineWriterRow.name) == self._name))

    async def mark_crash(self, *names: str) -> None:
        """Mark one gap for each sandbox that the dead front ends may have been serving. Only the first call does so."""

        def write(connection: Connection) -> None:
            forget = delete(TimelineWriterRow).where(col(TimelineWriterRow.name).in_(names))
            since = min(connection.scalars(forget.returning(col(TimelineWriterRow.stored_until))), default=None)
            if since is None:
                return
            teams = _teams_by_sandbox_in_use(connection, since)
            fields = {"since": since.isoformat(timespec="milliseconds").replace("+00:00", "Z")}
            gap = Entry(datetime.now(UTC), EntryKind.GAP, GapCause.CRASH, fields)
            levels = _levels(connection, list(teams))
            recorded_ids = [sandbox_id for sandbox_id, level in levels.items() if level != TimelineLevel.OFF]
            appending.append(connection, [NewEntry(teams[sandbox_id], sandbox_id, gap) for sandbox_id in recorded_ids])

        await self._database.write(write)


def _levels(connection: Connection, sandbox_ids: list[str]) -> dict[str, TimelineLevel]:
    levels = {}
    for start in range(0, len(sandbox_ids), _SANDBOXES_AT_ONCE):
        recordings = appending.recordings(connection, sandbox_ids[start : start + _SANDBOXES_AT_ONCE])
        levels.update({sandbox_id: recording.level for sandbox_id, recording in recordings.items()})
    return levels


def _teams_by_sandbox_in_use(connection: Connection, since: datetime) -> dict[str, str]:
    """Find the sandboxes that have a VM, or may have had one when a front end that last wrote at that time died."""
    latest_event_at = connection.scalar(select(col(EventRow.at)).order_by(col(EventRow.id).desc()).limit(1))
    if latest_event_at:
        since = max(since, latest_event_at - _LONGEST_UNNOTICED_CRASH)
    has_vm = col(SandboxRow.state).in_([State.RUNNING, State.PAUSED])
    has_changed = col(SandboxRow.id).in_(select(col(EventRow.sandbox_id)).where(col(EventRow.at) >= since))
    statement = select(col(SandboxRow.id), col(SandboxRow.team_id)).where(or_(has_vm, has_changed))
    return {row.id: row.team_id for row in connection.execute(statement)}
