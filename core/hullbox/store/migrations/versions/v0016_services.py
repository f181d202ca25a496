"""An admin defines named services, and grants them to teams."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.create_table(
        "services",
        sa.Column("name", sa.String, primary_key=True),
        sa.Column("address", sa.String, nullable=False),
        sa.Column("port", sa.Integer, nullable=False),
        sa.Column("protocol", sa.String, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
    )
    op.create_table(
        "service_grants",
        sa.Column("team_id", sa.String, sa.ForeignKey("teams.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("service_name", sa.String, sa.ForeignKey("services.name", ondelete="CASCADE"), primary_key=True),
    )
