"""A sandbox's metrics and process log are kept while it is paused."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "guest_history",
        sa.Column("sandbox_id", sa.String, sa.ForeignKey("sandboxes.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("samples", sa.JSON, nullable=False),
        sa.Column("events", sa.JSON, nullable=False),
    )
