"""Keys have roles and limits, teams may have private ports by default, and sandboxes and builds name their key."""

import sqlalchemy as sa
from alembic import op

revision = "0019"
down_revision = "0018"


def upgrade() -> None:
    op.add_column("api_keys", sa.Column("role", sa.String))
    op.add_column("api_keys", sa.Column("limits", sa.JSON))
    op.add_column("teams", sa.Column("private_ports", sa.Boolean))
    op.add_column("sandboxes", sa.Column("key_id", sa.String))
    op.add_column("builds", sa.Column("key_id", sa.String))
