"""Each backup has a record, and a running one keeps the snapshots that it needs."""

import sqlalchemy as sa
from alembic import op

revision = "0022"
down_revision = "0021"


def upgrade() -> None:
    op.create_table(
        "backups",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("destination", sa.String, nullable=False),
        sa.Column("status", sa.String, nullable=False, index=True),
        sa.Column("started_at", sa.DateTime, nullable=False),
        sa.Column("finished_at", sa.DateTime),
        sa.Column("size_bytes", sa.BigInteger),
        sa.Column("added_bytes", sa.BigInteger),
        sa.Column("problems", sa.JSON, nullable=False),
        sa.Column("expires_at", sa.DateTime, nullable=False),
    )
    op.create_table("backup_pins", sa.Column("snapshot_id", sa.String, primary_key=True))
