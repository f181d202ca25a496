"""Keeps the queue of deliveries, which every replica works through.

A replica claims a delivery by moving its due time past the end of the attempt. If the replica dies, that time comes,
and the delivery is claimed again. A row is deleted only together with the record of its last attempt.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime

from sqlalchemy import Connection, delete, func, insert, update
from sqlmodel import col, select

from hullbox.domain.events.webhook import Attempt, Delivery
from hullbox.store.database import Database
from hullbox.store.events.history import events_by_number
from hullbox.store.mapping.events import attempt_columns, webhook_from_row
from hullbox.store.tables import AttemptRow, DeliveryRow, LifecycleEventRow, WebhookRow

FinishedAttempt = tuple[Attempt, datetime | None]
"""This is an attempt, and the time at which the next one is due if there is to be one."""

_EVENT_NUMBER = col(DeliveryRow.event_number)


class DeliveryStore:
    """Hands out the deliveries that are due, and records how their attempts have ended."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def next_due(self) -> dict[str, datetime]:
        """Return when each enabled webhook's next delivery is due, by the webhook's id, if it has any."""
        # A query for each webhook reads one entry of the index, however long that webhook's queue is.
        soonest = select(func.min(DeliveryRow.due_at)).where(DeliveryRow.webhook_id == WebhookRow.id)
        statement = select(WebhookRow.id, soonest.scalar_subquery()).where(WebhookRow.is_enabled)
        async with self._database.reading() as session:
            return {webhook_id: due_at for webhook_id, due_at in await session.exec(statement) if due_at}

    async def claim(self, limits: Mapping[str, int], now: datetime, until: datetime) -> list[Delivery]:
        """Claim due deliveries until that time. `limits` says how many at most, by the webhook's id."""
        claimed: list[tuple[str, int, int]] = []

        def postpone_due_rows(connection: Connection) -> None:
            for webhook_id, limit in limits.items():
                of_webhook = col(DeliveryRow.webhook_id) == webhook_id
                due = select(_EVENT_NUMBER, DeliveryRow.failed_attempts).where(of_webhook, DeliveryRow.due_at <= now)
                due = due.order_by(col(DeliveryRow.due_at), _EVENT_NUMBER).limit(limit)
                rows = connection.execute(due.with_for_update(skip_locked=True)).all()
                numbers = [number for number, _ in rows]
                connection.execute(update(DeliveryRow).where(of_webhook, _EVENT_NUMBER.in_(numbers)), {"due_at": until})
                claimed.extend((webhook_id, number, failed_attempts) for number, failed_attempts in rows)

        await self._database.write(postpone_due_rows)
        async with self._database.reading() as session:
            enabled = select(WebhookRow).where(col(WebhookRow.id).in_(limits), WebhookRow.is_enabled)
            webhooks = {row.id: webhook_from_row(row) for row in await session.exec(enabled)}
            events = await events_by_number(session, {number for _, number, _ in claimed})
        return [
            Delivery(webhooks[webhook_id], events[number], number, failed_attempts)
            for webhook_id, number, failed_attempts in claimed
            if webhook_id in webhooks and number in events
        ]

    async def record(self, finished: Sequence[FinishedAttempt]) -> None:
        """Store the attempts, and end or reschedule their deliveries. Repeating this changes nothing."""

        def write_rows(connection: Connection) -> None:
            attempts = [attempt for attempt, _ in finished]
            webhooks = select(WebhookRow.id).where(col(WebhookRow.id).in_({each.webhook_id for each in attempts}))
            events = select(LifecycleEventRow.id).where(
                col(LifecycleEventRow.id).in_({each.event_number for each in attempts})
            )
            stored = select(AttemptRow.id).where(col(AttemptRow.id).in_({each.id for each in attempts}))
            # These locks keep the webhooks and the events from being deleted, and delay nothing else.
            webhook_ids = set(connection.scalars(webhooks.with_for_update(read=True, key_share=True)))
            event_numbers = set(connection.scalars(events.with_for_update(read=True, key_share=True)))
            stored_ids = set(connection.scalars(stored))
            for attempt, retry_at in finished:
                still_exists = attempt.webhook_id in webhook_ids and attempt.event_number in event_numbers
                if still_exists and attempt.id not in stored_ids:
                    _record_attempt(connection, attempt, retry_at)

        await self._database.write(write_rows)


def _record_attempt(connection: Connection, attempt: Attempt, retry_at: datetime | None) -> None:
    connection.execute(insert(AttemptRow), attempt_columns(attempt))
    is_its_delivery = (col(DeliveryRow.webhook_id) == attempt.webhook_id) & (
        col(DeliveryRow.event_number) == attempt.event_number
    )
    if retry_at is None:
        connection.execute(delete(DeliveryRow).where(is_its_delivery))
    else:
        row = update(DeliveryRow).where(is_its_delivery)
        connection.execute(row.values(due_at=retry_at, failed_attempts=DeliveryRow.failed_attempts + 1))
