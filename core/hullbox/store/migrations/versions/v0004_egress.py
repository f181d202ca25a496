"""Network policies, credentials and the audit log."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("sandboxes", sa.Column("network", sa.JSON))
    op.add_column("sandboxes", sa.Column("inherited_credentials", sa.JSON))
    op.create_table(
        "credentials",
        sa.Column("id", sa.String, nullable=False),
        sa.Column("scope", sa.String, nullable=False),
        sa.Column("owner", sa.String, nullable=False),
        sa.Column("team_id", sa.String, sa.ForeignKey("teams.id", name="fk_credentials_team_id")),
        sa.Column("name", sa.String, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("sealed", sa.LargeBinary),
        sa.Column("terms", sa.JSON, nullable=False),
        sa.Column("labels", sa.JSON, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
        sa.Column("updated_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_credentials"),
        sa.Index("ix_credentials_name", "owner", "name", unique=True),
        sa.Index("ix_credentials_team_id", "team_id"),
    )
    op.create_table(
        "audit",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.Column("uid", sa.String, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("team_id", sa.String),
        sa.Column("sandbox_id", sa.String),
        sa.Column("kind", sa.String, nullable=False),
        sa.Column("action", sa.String, nullable=False),
        sa.Column("host", sa.String),
        sa.Column("count", sa.Integer, nullable=False),
        sa.Column("needs", sa.String),
        sa.Column("details", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_audit"),
        sa.UniqueConstraint("uid", name="uq_audit_uid"),
        sa.Index("ix_audit_at", "at"),
        sa.Index("ix_audit_team", "team_id", "id"),
        sa.Index("ix_audit_sandbox", "sandbox_id", "id"),
        sqlite_autoincrement=True,
    )
