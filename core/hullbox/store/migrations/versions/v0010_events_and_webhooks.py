"""Lifecycle events and webhooks, and what an event reports of a sandbox: its execution and its template's build."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("sandboxes", sa.Column("template_build_id", sa.String))
    op.add_column("sandboxes", sa.Column("resumed_at", sa.DateTime))
    op.execute("UPDATE sandboxes SET resumed_at = started_at WHERE started_at > created_at")
    op.create_table(
        "lifecycle_events",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("uid", sa.String, nullable=False),
        sa.Column("team_id", sa.String, nullable=False),
        sa.Column("sandbox_id", sa.String, sa.ForeignKey("sandboxes.id", ondelete="CASCADE"), nullable=False),
        sa.Column("type", sa.String, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("execution_id", sa.String, nullable=False),
        sa.Column("running_change", sa.Integer, nullable=False),
        sa.Column("details", sa.JSON, nullable=False),
        sa.Index("ix_lifecycle_events_team", "team_id", "at", "id"),
        sa.Index("ix_lifecycle_events_sandbox", "sandbox_id", "team_id", "at", "id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "webhooks",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("team_id", sa.String, sa.ForeignKey("teams.id", ondelete="CASCADE"), nullable=False),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("url", sa.String, nullable=False),
        sa.Column("event_types", sa.JSON, nullable=False),
        sa.Column("is_enabled", sa.Boolean, nullable=False),
        sa.Column("encrypted_secret", sa.LargeBinary, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Index("ix_webhooks_team_id", "team_id"),
    )
    op.create_table(
        "webhook_deliveries",
        sa.Column("event_number", sa.BigInteger, _event_key(), primary_key=True),
        sa.Column("webhook_id", sa.String, sa.ForeignKey("webhooks.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("failed_attempts", sa.Integer, nullable=False),
        sa.Column("due_at", sa.DateTime, nullable=False),
        sa.Index("ix_webhook_deliveries_due", "webhook_id", "due_at", "event_number"),
    )
    op.create_table(
        "webhook_attempts",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("webhook_id", sa.String, sa.ForeignKey("webhooks.id", ondelete="CASCADE"), nullable=False),
        sa.Column("event_number", sa.BigInteger, _event_key(), nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("duration_ms", sa.Integer, nullable=False),
        sa.Column("url", sa.String, nullable=False),
        sa.Column("has_failed", sa.Boolean, nullable=False),
        sa.Column("outcome", sa.JSON, nullable=False),
        sa.Index("ix_webhook_attempts_listing", "webhook_id", "event_number"),
        sa.Index("ix_webhook_attempts_time", "webhook_id", "at"),
        sa.Index("ix_webhook_attempts_event_number", "event_number"),
    )


def _event_key() -> sa.ForeignKey:
    return sa.ForeignKey("lifecycle_events.id", ondelete="CASCADE")
