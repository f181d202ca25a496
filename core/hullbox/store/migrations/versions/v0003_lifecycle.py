"""Paused and suspended sandboxes, and snapshots."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    # With defaults, since making a column required later would rebuild the table and so drop the rows that refer to it.
    for column in (
        sa.Column("user", sa.String, nullable=False, server_default="user"),
        sa.Column("workdir", sa.String, nullable=False, server_default=""),
        sa.Column("policy", sa.JSON, nullable=False, server_default='{"lifetime_seconds":300}'),
        sa.Column("rest", sa.JSON),
        sa.Column("parked", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("due_at", sa.DateTime),
        sa.Column("created_at", sa.DateTime, nullable=False, server_default="1970-01-01 00:00:00"),
    ):
        op.add_column("sandboxes", column)
    op.execute("UPDATE sandboxes SET due_at = expires_at, created_at = started_at")
    op.drop_index("ix_sandboxes_expiry")
    op.create_index("ix_sandboxes_due", "sandboxes", ["ended_at", "due_at"])
    op.create_table(
        "snapshots",
        sa.Column("id", sa.String, nullable=False),
        sa.Column("team_id", sa.String, sa.ForeignKey("teams.id", name="fk_snapshots_team_id"), nullable=False),
        sa.Column("template_id", sa.String, nullable=False),
        sa.Column("name", sa.String),
        sa.Column("tag", sa.String),
        sa.Column("source_id", sa.String, nullable=False),
        sa.Column("disk", sa.String, nullable=False),
        sa.Column("vcpus", sa.Integer, nullable=False),
        sa.Column("memory_mib", sa.Integer, nullable=False),
        sa.Column("disk_mib", sa.Integer, nullable=False),
        sa.Column("user", sa.String, nullable=False),
        sa.Column("workdir", sa.String, nullable=False),
        sa.Column("env", sa.JSON, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_snapshots"),
        sa.Index("ix_snapshots_template_id", "template_id"),
        sa.Index("ix_snapshots_listing", "team_id", "created_at", "id"),
        sa.Index("ix_snapshots_name", "team_id", "name", "tag", unique=True),
    )
