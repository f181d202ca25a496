"""Sandboxes' ingress options, idempotency keys and logs."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("sandboxes", sa.Column("ingress", sa.JSON))
    op.add_column("sandboxes", sa.Column("idempotency_key", sa.String))
    op.add_column("sandboxes", sa.Column("request_digest", sa.String))
    op.create_index("ix_sandboxes_idempotency", "sandboxes", ["team_id", "idempotency_key"], unique=True)
    sandbox = sa.ForeignKey("sandboxes.id", name="fk_sandbox_events_sandbox_id", ondelete="CASCADE")
    op.create_table(
        "sandbox_events",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.Column("sandbox_id", sa.String, sandbox, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("level", sa.String, nullable=False),
        sa.Column("message", sa.String, nullable=False),
        sa.Column("fields", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_sandbox_events"),
        sa.Index("ix_sandbox_events_sandbox_id", "sandbox_id"),
    )
