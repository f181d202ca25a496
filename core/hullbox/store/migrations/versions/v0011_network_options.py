"""Egress proxies, identity tokens, and credentials that are referred to by a random alias."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("sandboxes", sa.Column("extended_network", sa.JSON))
    op.add_column("credentials", sa.Column("alias", sa.String))
    op.create_table(
        "proxy_passwords",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("team_id", sa.String, sa.ForeignKey("teams.id", ondelete="CASCADE"), nullable=False),
        sa.Column("encrypted", sa.LargeBinary, nullable=False),
        sa.Column("created_at", sa.DateTime, nullable=False),
    )
    op.create_table(
        "signing_keys",
        sa.Column("id", sa.String, primary_key=True),
        sa.Column("state", sa.String, nullable=False),
        sa.Column("since", sa.DateTime, nullable=False),
        sa.Column("public_jwk", sa.JSON, nullable=False),
        sa.Column("encrypted_private_key", sa.LargeBinary),
    )
