"""Defines the tables of lifecycle events, webhooks, deliveries and attempts."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, BigInteger, Index
from sqlmodel import Field, SQLModel

from hullbox.store.tables.columns import SERIAL_ID, UtcTime


class LifecycleEventRow(SQLModel, table=True):
    """Holds one `LifecycleEvent`. Its template and its metadata never change, so they are read from its sandbox."""

    __tablename__ = "lifecycle_events"
    __table_args__ = (
        Index("ix_lifecycle_events_team", "team_id", "at", "id"),
        Index("ix_lifecycle_events_sandbox", "sandbox_id", "team_id", "at", "id"),
        # The list of a webhook's attempts is paged by these ids, so no id may be used twice.
        {"sqlite_autoincrement": True},
    )

    id: int | None = Field(default=None, primary_key=True, sa_type=SERIAL_ID)
    """This is the event's number."""
    uid: str
    """This is `LifecycleEvent.id`."""
    team_id: str
    sandbox_id: str = Field(foreign_key="sandboxes.id", ondelete="CASCADE")
    type: str
    at: datetime = Field(sa_type=UtcTime)
    execution_id: str
    running_change: int
    details: dict[str, Any] = Field(sa_type=JSON)


class WebhookRow(SQLModel, table=True):
    """Holds one `Webhook`."""

    __tablename__ = "webhooks"

    id: str = Field(primary_key=True)
    team_id: str = Field(foreign_key="teams.id", ondelete="CASCADE", index=True)
    name: str
    url: str
    event_types: list[str] = Field(sa_type=JSON)
    is_enabled: bool
    encrypted_secret: bytes
    created_at: datetime = Field(sa_type=UtcTime)


class DeliveryRow(SQLModel, table=True):
    """Holds one `Delivery`, until an attempt succeeds or the last one fails."""

    __tablename__ = "webhook_deliveries"
    __table_args__ = (Index("ix_webhook_deliveries_due", "webhook_id", "due_at", "event_number"),)

    event_number: int = Field(
        primary_key=True, foreign_key="lifecycle_events.id", ondelete="CASCADE", sa_type=BigInteger
    )
    webhook_id: str = Field(primary_key=True, foreign_key="webhooks.id", ondelete="CASCADE")
    failed_attempts: int
    due_at: datetime = Field(sa_type=UtcTime)
    """The next attempt is due at this time. During an attempt, this is when that attempt counts as lost."""


class AttemptRow(SQLModel, table=True):
    """Holds one `Attempt`."""

    __tablename__ = "webhook_attempts"
    __table_args__ = (
        Index("ix_webhook_attempts_listing", "webhook_id", "event_number"),
        Index("ix_webhook_attempts_time", "webhook_id", "at"),
    )

    id: str = Field(primary_key=True)
    webhook_id: str = Field(foreign_key="webhooks.id", ondelete="CASCADE")
    event_number: int = Field(foreign_key="lifecycle_events.id", ondelete="CASCADE", index=True, sa_type=BigInteger)
    at: datetime = Field(sa_type=UtcTime)
    duration_ms: int
    url: str
    has_failed: bool
    """This follows from `outcome`, and is stored for queries."""
    outcome: dict[str, Any] = Field(sa_type=JSON)
