"""A cluster records the host's kernel, its CPU flags and the agent's version, for each worker and each snapshot.

The sandboxes that started last can be found without reading the others.
"""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    for table in ("workers", "saved"):
        op.add_column(table, sa.Column("host_kernel", sa.Integer, nullable=False, server_default="0"))
        op.add_column(table, sa.Column("cpu_flags", sa.String, nullable=False, server_default=""))
        op.add_column(table, sa.Column("agent_version", sa.Integer, nullable=False, server_default="0"))
    op.create_index("ix_sandboxes_recent", "sandboxes", ["ended_at", "parked", "started_at"])
