"""Replicas, workers, the bucket's contents, and where each sandbox is."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def _table(name: str, keys: tuple[str, ...], /, *parts: Any, **columns: Any) -> None:
    required = (sa.Column(column, kind, nullable=False) for column, kind in columns.items())
    op.create_table(name, *required, sa.PrimaryKeyConstraint(*keys, name=f"pk_{name}"), *parts)


def _owned(table: str, column: str, owner: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([column], [f"{owner}.id"], name=f"fk_{table}_{column}", ondelete="CASCADE")


def upgrade() -> None:
    text, flag, time, number, big = sa.String, sa.Boolean, sa.DateTime, sa.Integer, sa.BigInteger
    _table("cluster", ("id",), id=text)
    _table("replicas", ("id",), id=text, expires_at=time, is_dead=flag)
    _table(
        "holds",
        ("key",),
        *(sa.Column("pin", text), _owned("holds", "replica", "replicas")),
        key=text,
        replica=text,
        token=big,
        is_awaited=flag,
    )
    _table(
        "workers",
        ("id",),
        sa.Column("status", sa.JSON),
        *(sa.Index("ix_workers_fit", "fit", "free_mib"), sa.Index("ix_workers_free_mib", "free_mib")),
        id=number,
        name=text,
        address=text,
        expires_at=time,
        fit=text,
        lineage=text,
        limit_mib=big,
        limit_vms=number,
        free_mib=big,
        free_vms=number,
        **dict.fromkeys(("is_prepared", "is_draining", "is_lost"), flag),
    )
    _table("saved", ("id",), id=text, fit=text, size_bytes=big, created_at=time)
    _table(
        "packs",
        ("saved_id", "pack"),
        *(_owned("packs", "saved_id", "saved"), sa.Index("ix_packs_pack", "pack")),
        saved_id=text,
        pack=text,
    )
    _table(
        "cached",
        ("worker", "saved_id"),
        *(_owned("cached", "worker", "workers"), _owned("cached", "saved_id", "saved")),
        sa.Index("ix_cached_saved_id", "saved_id", "shuffle"),
        worker=number,
        saved_id=text,
        shuffle=sa.Float,
    )
    _table(
        "spares",
        ("id",),
        *(sa.Column("saved_id", text), _owned("spares", "worker", "workers")),
        *(sa.Index("ix_spares_pool", "template_id", "tag", "created_at"), sa.Index("ix_spares_worker", "worker")),
        id=text,
        template_id=text,
        tag=text,
        worker=number,
        is_ready=flag,
        created_at=time,
    )
    _table("windows", ("credential_id",), credential_id=text, began_at=time, spent=big)

    # SQLite can add a reference only with its column, and Alembic would copy the whole table for that.
    for column, kind, owner in (("worker", "INTEGER", "workers"), ("saved_id", "VARCHAR", "saved")):
        op.execute(
            f"ALTER TABLE sandboxes ADD {column} {kind} CONSTRAINT fk_sandboxes_{column} REFERENCES {owner} (id)"
        )
    op.add_column("sandboxes", sa.Column("epoch", big, nullable=False, server_default="0"))
    op.add_column("sandboxes", sa.Column("saved_at", time))
    op.add_column("sandboxes", sa.Column("is_saved", flag, nullable=False, server_default=sa.false()))
    op.add_column("sandboxes", sa.Column("saving_id", text))
    for column in ("worker", "saved_id", "saving_id", "intent"):
        is_set = sa.text(f"{column} IS NOT NULL")
        op.create_index(f"ix_sandboxes_{column}", "sandboxes", [column], sqlite_where=is_set, postgresql_where=is_set)
