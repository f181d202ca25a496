"""Stores webhooks. Their secrets arrive encrypted, and this module never sees the key."""

from collections.abc import Callable

from sqlalchemy import ColumnElement, delete, insert, update
from sqlmodel import col, select

from hullbox.domain.errors import InvalidError
from hullbox.domain.events.webhook import Webhook
from hullbox.domain.team import Usage
from hullbox.store.database import Database
from hullbox.store.mapping.events import webhook_columns, webhook_from_row
from hullbox.store.queries import count_rows, delete_in_batches
from hullbox.store.rules import quotas
from hullbox.store.tables import AttemptRow, DeliveryRow, WebhookRow

MAX_WEBHOOKS_PER_TEAM = 20


class WebhookStore:
    """Reads and writes webhooks."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def of_team(self, team_id: str) -> list[Webhook]:
        """List the team's webhooks, oldest first."""
        statement = select(WebhookRow).where(WebhookRow.team_id == team_id)
        async with self._database.reading() as session:
            rows = await session.exec(statement.order_by(col(WebhookRow.created_at), col(WebhookRow.id)))
            return [webhook_from_row(row) for row in rows]

    async def add(self, webhook: Webhook) -> None:
        async with self._database.writing(locks_its_rows=True) as session:
            # Asking for nothing locks the team, and checks that it still exists.
            await quotas.require_room(session, webhook.team_id, Usage())
            of_team = select(WebhookRow.id).where(WebhookRow.team_id == webhook.team_id)
            if await count_rows(session, of_team) >= MAX_WEBHOOKS_PER_TEAM:
                raise InvalidError(f"A team may have {MAX_WEBHOOKS_PER_TEAM} webhooks. Delete one first.")
            await session.exec(insert(WebhookRow).values(webhook_columns(webhook)))

    async def save(self, webhook: Webhook) -> None:
        """Replace a webhook's record, unless it has been deleted."""
        async with self._database.writing(locks_its_rows=True) as session:
            await session.exec(update(WebhookRow).where(_has_id(webhook.id)).values(webhook_columns(webhook)))

    async def remove(self, webhook: Webhook) -> None:
        """Delete a webhook with its deliveries and attempts. If this is interrupted, the webhook is left disabled."""
        async with self._database.writing(locks_its_rows=True) as session:
            await session.exec(update(WebhookRow).where(_has_id(webhook.id)).values(is_enabled=False))
        # The last transaction holds up the team's sandboxes, so the many rows that would go with it are deleted first.
        for table in (DeliveryRow, AttemptRow):
            await delete_in_batches(self._database, table, col(table.event_number), col(table.webhook_id) == webhook.id)
        async with self._database.writing(locks_its_rows=True) as session:
            await (await session.connection()).run_sync(quotas.lock_team, webhook.team_id)
            await session.exec(delete(WebhookRow).where(_has_id(webhook.id)))

    async def reencrypt(self, encrypt_again: Callable[[Webhook], bytes]) -> None:
        """Replace every encrypted secret with what the function returns for it."""
        async with self._database.writing() as session:
            for webhook in map(webhook_from_row, (await session.exec(select(WebhookRow))).all()):
                row = update(WebhookRow).where(_has_id(webhook.id))
                await session.exec(row.values(encrypted_secret=encrypt_again(webhook)))


def _has_id(webhook_id: str) -> ColumnElement[bool]:
    return col(WebhookRow.id) == webhook_id
