"""Teams, keys and sandboxes."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "teams",
        sa.Column("id", sa.String, nullable=False),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_teams"),
        sa.UniqueConstraint("name", name="uq_teams_name"),
    )
    op.create_table(
        "api_keys",
        sa.Column("id", sa.String, nullable=False),
        sa.Column("team_id", sa.String, sa.ForeignKey("teams.id", name="fk_api_keys_team_id"), nullable=False),
        sa.Column("key_hash", sa.String, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_api_keys"),
        sa.UniqueConstraint("key_hash", name="uq_api_keys_key_hash"),
    )
    op.create_table(
        "sandboxes",
        sa.Column("id", sa.String, nullable=False),
        sa.Column("team_id", sa.String, sa.ForeignKey("teams.id", name="fk_sandboxes_team_id"), nullable=False),
        sa.Column("template_id", sa.String, nullable=False),
        sa.Column("template_name", sa.String, nullable=False),
        sa.Column("disk", sa.String, nullable=False),
        sa.Column("vcpus", sa.Integer, nullable=False),
        sa.Column("memory_mib", sa.Integer, nullable=False),
        sa.Column("disk_mib", sa.Integer, nullable=False),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("intent", sa.String),
        sa.Column("started_at", sa.DateTime, nullable=False),
        sa.Column("expires_at", sa.DateTime, nullable=False),
        sa.Column("ended_at", sa.DateTime),
        sa.Column("end_reason", sa.String),
        sa.Column("labels", sa.JSON, nullable=False),
        sa.Column("env", sa.JSON, nullable=False),
        sa.Column("access_token", sa.String, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_sandboxes"),
        sa.Index("ix_sandboxes_listing", "team_id", "ended_at", "started_at", "id"),
        sa.Index("ix_sandboxes_expiry", "ended_at", "expires_at"),
    )
    sandbox = sa.ForeignKey("sandboxes.id", name="fk_sandbox_labels_sandbox_id", ondelete="CASCADE")
    op.create_table(
        "sandbox_labels",
        sa.Column("sandbox_id", sa.String, sandbox, nullable=False),
        sa.Column("digest", sa.String, nullable=False),
        sa.PrimaryKeyConstraint("sandbox_id", "digest", name="pk_sandbox_labels"),
        sa.Index("ix_sandbox_labels_digest", "digest"),
    )
