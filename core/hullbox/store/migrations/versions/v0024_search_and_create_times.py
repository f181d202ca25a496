"""A sandbox's metadata can be searched, and the sandbox records how long its create took."""

import sqlalchemy as sa
from alembic import op

revision = "0024"
down_revision = "0023"


def upgrade() -> None:
    op.add_column("sandbox_labels", sa.Column("search_text", sa.String))
    op.add_column("sandboxes", sa.Column("create_ms", sa.Double))
