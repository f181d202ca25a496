"""Appends to a sandbox's log, keeping its length bounded and its team's events in order."""

from dataclasses import asdict

from sqlalchemy import delete
from sqlmodel import col, select
from sqlmodel.ext.asyncio.session import AsyncSession

from hullbox.domain.sandbox import Event
from hullbox.store.rules import quotas
from hullbox.store.tables import EventRow
from hullbox.store.timeline import appending

MAX_EVENTS = 1000
"""A sandbox's log keeps this many of its latest events."""


async def append(session: AsyncSession, sandbox_id: str, team_id: str | None, event: Event) -> None:
    """Add an event to the log. `team_id` is None for a build's sandbox, whose events are not in its team's stream."""
    if team_id:
        # With this lock, a team's events commit in the order of their numbers, so a reader who follows them skips none.
        await quotas.lock_team(session, team_id)
        await (await session.connection()).run_sync(appending.append_event, sandbox_id, event)
    session.add(EventRow(sandbox_id=sandbox_id, team_id=team_id, **asdict(event)))

    in_this_log = col(EventRow.sandbox_id) == sandbox_id
    newest_first = select(EventRow.id).where(in_this_log).order_by(col(EventRow.id).desc())
    newest_excess_id = newest_first.offset(MAX_EVENTS).limit(1).scalar_subquery()
    await session.exec(delete(EventRow).where(in_this_log, col(EventRow.id) <= newest_excess_id))
