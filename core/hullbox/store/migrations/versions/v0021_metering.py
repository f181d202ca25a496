"""What teams consume is recorded. The engine starts the meters of whatever exists already."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0021"
down_revision = "0020"


def _required(column_type: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, column_type, nullable=False) for name in names]


def _rates() -> list[sa.Column[Any]]:
    return [
        *_required(sa.Integer, "vcpus", "memory_mib", "disk_mib"),
        *_required(sa.BigInteger, "snapshot_mib", "volume_mib"),
    ]


def upgrade() -> None:
    op.create_table(
        "meters",
        *_required(sa.String, "id", "kind", "team_id", "team_name"),
        *(sa.Column(name, sa.String) for name in ("template_id", "template_name", "key_id", "key_name")),
        sa.Column("labels", sa.JSON, nullable=False),
        sa.Column("counted_ms", sa.BigInteger),
        sa.Column("is_active", sa.Boolean, nullable=False),
        *_required(sa.BigInteger, "since_ms", "seen_ms"),
        *_rates(),
        sa.PrimaryKeyConstraint("id", name="pk_meters"),
    )
    op.create_index("ix_meters_active", "meters", ["is_active", "since_ms"])
    op.create_index("ix_meters_counted_ms", "meters", ["counted_ms"])

    op.create_table(
        "meter_spans",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), nullable=False),
        sa.Column("meter_id", sa.String, nullable=False),
        *_required(sa.BigInteger, "start_ms", "end_ms"),
        sa.Column("max_hours", sa.Integer, nullable=False),
        *_rates(),
        sa.PrimaryKeyConstraint("id", name="pk_meter_spans"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_meter_spans_start", "meter_spans", ["max_hours", "start_ms"])

    op.create_table(
        "meter_traffic",
        *_required(sa.String, "id", "meter_id"),
        *_required(sa.BigInteger, "start_ms", "sent_bytes", "received_bytes"),
        sa.PrimaryKeyConstraint("id", name="pk_meter_traffic"),
    )
    op.create_index("ix_meter_traffic_start_ms", "meter_traffic", ["start_ms"])
