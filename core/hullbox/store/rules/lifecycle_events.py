"""Stores a lifecycle event and queues its deliveries, in the transaction of the change that it reports."""

from collections.abc import Sequence

from sqlalchemy import Connection, bindparam, insert, select
from sqlmodel import col

from hullbox.domain.events.lifecycle import LifecycleEvent
from hullbox.store.inserts import NewRow, insert_all
from hullbox.store.mapping.events import event_columns
from hullbox.store.tables import DeliveryRow, LifecycleEventRow, WebhookRow

# A create waits for these statements, so they are built only once.
_INSERT_EVENT = insert(LifecycleEventRow).returning(col(LifecycleEventRow.id))
_INSERT_DELIVERY = insert(DeliveryRow)
_ENABLED_WEBHOOKS = select(col(WebhookRow.id), col(WebhookRow.event_types)).where(
    col(WebhookRow.team_id) == bindparam("team"), col(WebhookRow.is_enabled)
)


def append(connection: Connection, event: LifecycleEvent, first_rows: Sequence[NewRow], *, has_webhooks: bool) -> bool:
    """Store the event along with the other rows, and say whether it is owed to any webhook.

    The caller holds the lock on the team's row, which keeps the team's webhooks from being deleted meanwhile.
    """
    if not has_webhooks:
        insert_all(connection, [*first_rows, (LifecycleEventRow, event_columns(event))])
        return False
    insert_all(connection, first_rows)
    number = connection.execute(_INSERT_EVENT, event_columns(event)).scalar_one()
    deliveries = [
        {"webhook_id": webhook_id, "event_number": number, "failed_attempts": 0, "due_at": event.at}
        for webhook_id, event_types in connection.execute(_ENABLED_WEBHOOKS, {"team": event.team_id})
        if event.type in event_types
    ]
    if deliveries:
        connection.execute(_INSERT_DELIVERY, deliveries)
    return bool(deliveries)
