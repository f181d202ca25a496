"""Sandboxes can have other sizes than their templates, their disks can grow, and builds keep a snapshot per size."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

_ANY_SIZE = '{"max_vcpus": 32, "max_memory_mib": 1048576, "min_memory_mib": 128, "memory_step_mib": 2}'


def upgrade() -> None:
    op.add_column("builds", sa.Column("size_range", sa.JSON, nullable=False, server_default="{}"))
    op.add_column("builds", sa.Column("min_free_disk_mib", sa.Integer, nullable=False, server_default="0"))
    op.add_column("sandboxes", sa.Column("size_range", sa.JSON))
    op.add_column("sandboxes", sa.Column("pending_disk_mib", sa.Integer))
    op.add_column("sandboxes", sa.Column("saved_size", sa.JSON))
    op.execute(f"UPDATE sandboxes SET size_range = '{_ANY_SIZE}' WHERE template_id IN ('base', 'code-interpreter-v1')")
    op.create_table(
        "size_snapshots",
        sa.Column("build_id", sa.String, sa.ForeignKey("builds.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("vcpus", sa.Integer, primary_key=True),
        sa.Column("memory_mib", sa.Integer, primary_key=True),
        sa.Column("saved_id", sa.String, nullable=False),
        sa.Column("source_id", sa.String, nullable=False),
        sa.Column("lineage", sa.String, nullable=False),
        sa.Column("used_at", sa.DateTime, nullable=False),
    )
