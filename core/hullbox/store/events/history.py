"""Reads and purges lifecycle events, and counts a team's sandboxes over time."""

from collections.abc import Collection
from datetime import UTC, datetime

from sqlalchemy import ColumnElement, case, func
from sqlmodel import col, select
from sqlmodel.ext.asyncio.session import AsyncSession

from hullbox.domain.events.activity import StepChanges
from hullbox.domain.events.lifecycle import EventQuery, LifecycleEvent
from hullbox.store.database import Database
from hullbox.store.mapping.events import event_from_row
from hullbox.store.queries import delete_in_batches, step_of
from hullbox.store.rules import scopes
from hullbox.store.sandboxes import IS_SEEN_RUNNING
from hullbox.store.tables import LifecycleEventRow, SandboxRow, TeamRow

_NUMBER = col(LifecycleEventRow.id)
_TIME = col(LifecycleEventRow.at)
_RUNNING_CHANGE = col(LifecycleEventRow.running_change)
_EVENTS = select(LifecycleEventRow, SandboxRow.template_id, SandboxRow.template_build_id, SandboxRow.labels).join(
    SandboxRow
)


async def events_by_number(session: AsyncSession, numbers: Collection[int]) -> dict[int, LifecycleEvent]:
    """Return those of the events that still exist."""
    rows = await session.exec(_EVENTS.where(_NUMBER.in_(numbers)))
    return {row[0].id or 0: event_from_row(*row) for row in rows}


class LifecycleEventStore:
    """Answers questions about the lifecycle events that are stored."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def find(self, team_id: str, query: EventQuery) -> list[LifecycleEvent]:
        statement = _EVENTS.where(_of_team(team_id))
        statement = statement.where(*scopes.about_sandbox_within(query.scope, col(LifecycleEventRow.sandbox_id)))
        if query.sandbox_id is not None:
            statement = statement.where(LifecycleEventRow.sandbox_id == query.sandbox_id)
        if query.types:
            statement = statement.where(col(LifecycleEventRow.type).in_(query.types))
        order = (_TIME.asc(), _NUMBER.asc()) if query.oldest_first else (_TIME.desc(), _NUMBER.desc())
        async with self._database.reading() as session:
            rows = await session.exec(statement.order_by(*order).offset(query.offset).limit(query.limit))
            return [event_from_row(*row) for row in rows]

    async def running_at(self, team_id: str, unix_seconds: int) -> int:
        """Count the sandboxes that the team saw as running at that time.

        This counts back from the present, so it includes the sandboxes whose own events are older than the retention.
        """
        running_now = select(func.count()).where(SandboxRow.team_id == team_id, IS_SEEN_RUNNING)
        is_later = LifecycleEventRow.at >= _moment(unix_seconds)
        change_since = select(func.coalesce(func.sum(_RUNNING_CHANGE), 0)).where(_of_team(team_id), is_later)
        # This is one statement, so that no change commits between its two counts.
        async with self._database.reading() as session:
            result = await session.exec(select(running_now.scalar_subquery() - change_since.scalar_subquery()))
            return int(result.one())

    async def changes_by_step(self, team_id: str, start: int, end: int, step_seconds: int) -> dict[int, StepChanges]:
        """Sum up each step in which a sandbox started or stopped, from `start` to just before `end` in Unix seconds."""
        events = (
            select(
                step_of(_TIME, step_seconds).label("step"),
                _RUNNING_CHANGE.label("change"),
                func.sum(_RUNNING_CHANGE).over(order_by=(_TIME, _NUMBER)).label("running"),
            )
            .where(_of_team(team_id), _RUNNING_CHANGE != 0)
            .where(LifecycleEventRow.at >= _moment(start), LifecycleEventRow.at < _moment(end))
            .subquery()
        )
        starts = func.sum(case((events.c.change > 0, 1), else_=0))
        sums = select(events.c.step, starts, func.max(events.c.running), func.sum(events.c.change))
        async with self._database.reading() as session:
            rows = (await session.exec(sums.group_by(events.c.step).order_by(events.c.step))).all()
        changes = {}
        running = 0
        for step, start_count, highest, net_change in rows:
            running += net_change
            changes[step] = StepChanges(start_count, highest, running)
        return changes

    async def purge(self, before: datetime, keep_per_team: int) -> None:
        """Delete the events from before that time, and each team's oldest events beyond that number."""
        has_events = select(_NUMBER).where(LifecycleEventRow.team_id == TeamRow.id).exists()
        async with self._database.reading() as session:
            team_ids = list(await session.exec(select(TeamRow.id).where(has_events)))
        for team_id in team_ids:
            newest_first = select(_TIME).where(_of_team(team_id)).order_by(_TIME.desc())
            async with self._database.reading() as session:
                oldest_kept = (await session.exec(newest_first.offset(keep_per_team - 1).limit(1))).first()
            is_old = _of_team(team_id) & (LifecycleEventRow.at < max(before, oldest_kept or before))
            await delete_in_batches(self._database, LifecycleEventRow, _NUMBER, is_old)


def _of_team(team_id: str) -> ColumnElement[bool]:
    return col(LifecycleEventRow.team_id) == team_id


def _moment(unix_seconds: int) -> datetime:
    return datetime.fromtimestamp(unix_seconds, UTC)
