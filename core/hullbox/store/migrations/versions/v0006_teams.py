"""Quotas, keys that expire, pools' sizes, and events that a team can follow."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("teams", sa.Column("quota", sa.JSON))
    for column in (
        sa.Column("name", sa.String, nullable=False, server_default=""),
        sa.Column("hint", sa.String, nullable=False, server_default=""),
        sa.Column("is_admin", sa.Boolean, nullable=False, server_default=sa.false()),
        sa.Column("expires_at", sa.DateTime),
        sa.Column("revoked_at", sa.DateTime),
    ):
        op.add_column("api_keys", column)
    op.execute("UPDATE api_keys SET name = id, is_admin = (id = 'first')")
    op.create_index("ix_sandboxes_state", "sandboxes", ["team_id", "state"])
    op.create_table(
        "pools",
        sa.Column("template_id", sa.String, nullable=False),
        sa.Column("tag", sa.String, nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("template_id", "tag", name="pk_pools"),
    )
    sandbox = sa.ForeignKey("sandboxes.id", name="fk_events_sandbox_id", ondelete="CASCADE")
    op.create_table(
        "events",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.Column("sandbox_id", sa.String, sandbox, nullable=False),
        sa.Column("team_id", sa.String),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("level", sa.String, nullable=False),
        sa.Column("message", sa.String, nullable=False),
        sa.Column("fields", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_events"),
        sa.Index("ix_events_sandbox_id", "sandbox_id"),
        sa.Index("ix_events_team", "team_id", "id"),
        sqlite_autoincrement=True,
    )
    op.execute(
        "INSERT INTO events (sandbox_id, kind, at, level, message, fields) "
        "SELECT sandbox_id, 'note', at, level, message, fields FROM sandbox_events ORDER BY id"
    )
    op.drop_table("sandbox_events")
