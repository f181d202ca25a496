"""A cluster records what each worker has measured for monitoring."""

import sqlalchemy as sa
from alembic import op

revision = "0023"
down_revision = "0022"


def upgrade() -> None:
    op.add_column("workers", sa.Column("measures", sa.JSON))
