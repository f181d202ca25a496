"""Sandboxes have timelines, and teams have settings for them."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.add_column("teams", sa.Column("timeline", sa.JSON))
    op.create_table(
        "timeline_entries",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("team_id", sa.String, nullable=False),
        sa.Column("sandbox_id", sa.String, nullable=False),
        sa.Column("number", sa.BigInteger),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("action", sa.String, nullable=False),
        sa.Column("fields", sa.String, nullable=False),
        sa.Column("size_bytes", sa.Integer, nullable=False),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_timeline_entries_order", "timeline_entries", ["sandbox_id", "number", "at", "id"])
    op.create_index("ix_timeline_entries_age", "timeline_entries", ["team_id", "at", "size_bytes"])
    # Nothing has been recorded of the sandboxes that exist, so each timeline begins with a gap.
    op.execute(
        "INSERT INTO timeline_entries (team_id, sandbox_id, at, kind, action, fields, size_bytes) "
        "SELECT team_id, id, created_at, 'gap', 'turned_off', '{}', 302 FROM sandboxes WHERE build_id IS NULL"
    )
    op.create_table(
        "timelines",
        sa.Column("sandbox_id", sa.String, primary_key=True),
        sa.Column("team_id", sa.String, nullable=False),
        sa.Column("last_number", sa.BigInteger, nullable=False),
        sa.Column("trimmed_until", sa.DateTime),
    )
    op.create_index("ix_timelines_team_id", "timelines", ["team_id"])
    op.create_table(
        "timeline_writers",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("stored_until", sa.DateTime, nullable=False),
    )
