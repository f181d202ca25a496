"""Builds stay usable after losing their tags, and identical builds that run at once share one result."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("builds", sa.Column("retained_since", sa.DateTime))
    op.add_column("builds", sa.Column("recipe_digest", sa.String))
    op.add_column("builds", sa.Column("follows_id", sa.String))
