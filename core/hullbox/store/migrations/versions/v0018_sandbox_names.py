"""Sandboxes have names, each of which only one of a team's live sandboxes may hold."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.add_column("sandboxes", sa.Column("own_name", sa.String))
    is_named = sa.text("own_name IS NOT NULL")
    op.create_index(
        "ix_sandboxes_own_name", "sandboxes", ["own_name"], sqlite_where=is_named, postgresql_where=is_named
    )
    holds_name = sa.text("own_name IS NOT NULL AND end_reason IS NULL AND ended_at IS NULL")
    op.create_index(
        "ix_sandboxes_live_name",
        "sandboxes",
        ["team_id", "own_name"],
        unique=True,
        sqlite_where=holds_name,
        postgresql_where=holds_name,
    )
