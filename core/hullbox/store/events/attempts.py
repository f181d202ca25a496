"""Reads and purges the records of attempts to deliver events."""

from datetime import datetime

from sqlalchemy import ColumnElement, Select, case, func
from sqlmodel import col, select

from hullbox.domain.events.webhook import AttemptQuery, AttemptTotals, EventAttempts
from hullbox.store.database import Database
from hullbox.store.events.history import events_by_number
from hullbox.store.mapping.events import attempt_from_row
from hullbox.store.queries import delete_in_batches, step_of
from hullbox.store.tables import AttemptRow, LifecycleEventRow, WebhookRow

_EVENT_NUMBER = col(AttemptRow.event_number)
_TIME = col(AttemptRow.at)


class AttemptStore:
    """Answers questions about a webhook's attempts. The caller has checked whose webhook it is."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def find(self, webhook_id: str, query: AttemptQuery) -> list[EventAttempts]:
        """List one page of events, each with those of its attempts that match. Both are in the order asked for."""
        conditions = _conditions(webhook_id, query)
        event_order = _EVENT_NUMBER.asc() if query.oldest_first else _EVENT_NUMBER.desc()
        attempt_order = _TIME.asc() if query.oldest_first else _TIME.desc()
        page = select(_EVENT_NUMBER).where(*conditions).distinct().order_by(event_order).limit(query.limit)
        async with self._database.reading() as session:
            numbers = list(await session.exec(page))
            events = await events_by_number(session, numbers)
            groups = {number: EventAttempts(number, events[number], []) for number in numbers if number in events}
            attempts = select(AttemptRow).where(*conditions, _EVENT_NUMBER.in_(groups)).order_by(attempt_order)
            for row in await session.exec(attempts):
                groups[row.event_number].attempts.append(attempt_from_row(row))
        return list(groups.values())

    async def totals(self, webhook_id: str, start: datetime, end: datetime, step_seconds: int) -> list[AttemptTotals]:
        """Sum up each step of the period in which there was an attempt, oldest first."""
        attempts = (
            select(step_of(_TIME, step_seconds).label("step"), AttemptRow.has_failed, AttemptRow.duration_ms)
            .where(AttemptRow.webhook_id == webhook_id, _TIME.between(start, end))
            .subquery()
        )
        step = attempts.c.step
        duration = attempts.c.duration_ms
        failed = func.sum(case((attempts.c.has_failed, 1), else_=0))
        sums: Select[int, int, int, int, int, int] = Select(
            step, func.count(), failed, func.min(duration), func.max(duration), func.sum(duration)
        )
        async with self._database.reading() as session:
            connection = await session.connection()
            return [AttemptTotals(*row) for row in await connection.execute(sums.group_by(step).order_by(step))]

    async def purge(self, keep_per_webhook: int) -> None:
        """Delete each webhook's oldest attempts beyond that number."""
        async with self._database.reading() as session:
            webhook_ids = list(await session.exec(select(WebhookRow.id)))
        for webhook_id in webhook_ids:
            of_webhook = col(AttemptRow.webhook_id) == webhook_id
            newest_first = select(_TIME).where(of_webhook).order_by(_TIME.desc())
            async with self._database.reading() as session:
                oldest_kept = (await session.exec(newest_first.offset(keep_per_webhook - 1).limit(1))).first()
            if oldest_kept:
                is_excess = of_webhook & (col(AttemptRow.at) < oldest_kept)
                await delete_in_batches(self._database, AttemptRow, col(AttemptRow.id), is_excess)


def _conditions(webhook_id: str, query: AttemptQuery) -> list[ColumnElement[bool]]:
    conditions = [col(AttemptRow.webhook_id) == webhook_id]
    if query.after is not None:
        number = col(AttemptRow.event_number)
        conditions.append(number > query.after if query.oldest_first else number < query.after)
    if query.start:
        conditions.append(col(AttemptRow.at) >= query.start)
    if query.end:
        conditions.append(col(AttemptRow.at) <= query.end)
    if query.has_failed is not None:
        conditions.append(col(AttemptRow.has_failed) == query.has_failed)
    if query.event_types:
        its_event = select(LifecycleEventRow.id).where(LifecycleEventRow.id == AttemptRow.event_number)
        conditions.append(its_event.where(col(LifecycleEventRow.type).in_(query.event_types)).exists())
    return conditions
