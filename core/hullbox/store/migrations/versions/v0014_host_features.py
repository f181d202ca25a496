"""A cluster records the kernel and the CPU flags of each worker, and of the host that saved each snapshot.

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
    op.create_index("ix_sandboxes_recent", "sandboxes", ["ended_at", "parked", "started_at"])
