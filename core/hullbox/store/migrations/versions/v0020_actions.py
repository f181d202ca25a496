"""The action log says who changed what through the API."""

import sqlalchemy as sa
from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.create_table(
        "actions",
        sa.Column("id", sa.String, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("action", sa.String, nullable=False),
        sa.Column("result", sa.String, nullable=False),
        sa.Column("status", sa.Integer),
        sa.Column("key_id", sa.String),
        sa.Column("key_name", sa.String),
        sa.Column("key_team_id", sa.String),
        sa.Column("key_team_name", sa.String),
        sa.Column("team_id", sa.String),
        sa.Column("team_name", sa.String),
        sa.Column("source_address", sa.String),
        sa.Column("request_id", sa.String),
        sa.Column("route", sa.String),
        sa.Column("via_mcp", sa.Boolean, nullable=False),
        sa.Column("target", sa.String),
        sa.Column("target_name", sa.String),
        sa.Column("details", sa.JSON, nullable=False),
        sa.Column("count", sa.Integer, nullable=False),
        sa.Column("retention_group", sa.String, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_actions"),
    )
    op.create_index("ix_actions_at", "actions", ["at", "id"])
    for name in ("target", "target_name", "key_id", "source_address", "team_name", "action", "result"):
        op.create_index(f"ix_actions_{name}", "actions", [name, "at", "id"])
    op.create_index("ix_actions_retention_group", "actions", ["retention_group", "at", "id"])
