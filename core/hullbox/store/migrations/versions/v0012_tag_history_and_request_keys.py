"""A tag keeps its earlier assignments, and the replies to requests with an idempotency key are kept."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_table(
        "tag_history",
        sa.Column("template_id", sa.String, primary_key=True),
        sa.Column("tag", sa.String, primary_key=True),
        sa.Column("assigned_at", sa.DateTime, primary_key=True),
        sa.Column("build_id", sa.String, sa.ForeignKey("builds.id", ondelete="CASCADE"), nullable=False),
        sa.ForeignKeyConstraint(["template_id", "tag"], ["tags.template_id", "tags.tag"], ondelete="CASCADE"),
    )
    op.create_index("ix_tag_history_build_id", "tag_history", ["build_id"])
    op.create_table(
        "keyed_requests",
        sa.Column("team_id", sa.String, sa.ForeignKey("teams.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("operation", sa.String, primary_key=True),
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("digest", sa.String, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("status", sa.Integer),
        sa.Column("body", sa.LargeBinary),
    )
    op.create_index("ix_keyed_requests_age", "keyed_requests", ["team_id", "created_at"])
