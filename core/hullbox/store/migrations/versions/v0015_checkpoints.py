"""Sandboxes have checkpoints, and a user's snapshot remembers the network rules of its sandbox."""

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def upgrade() -> None:
    op.add_column("builds", sa.Column("source_network", sa.JSON))
    op.add_column("sandboxes", sa.Column("last_checkpoint_id", sa.String))
    op.add_column("sandboxes", sa.Column("rollback_to", sa.JSON))
    op.create_table(
        "checkpoints",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("sandbox_id", sa.String, sa.ForeignKey("sandboxes.id", ondelete="CASCADE"), nullable=False),
        sa.Column("number", sa.Integer, nullable=False),
        sa.Column("name", sa.String),
        sa.Column("trigger", sa.String, nullable=False),
        sa.Column("parent_id", sa.String),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("snapshot_id", sa.String, nullable=False),
        sa.Column("has_memory", sa.Boolean, nullable=False),
        sa.Column("size", sa.JSON, nullable=False),
        sa.Column("disk_mib", sa.Integer, nullable=False),
    )
    op.create_index("ix_checkpoints_name", "checkpoints", ["sandbox_id", "name"], unique=True)
    op.create_index("ix_checkpoints_snapshot_id", "checkpoints", ["snapshot_id"])
