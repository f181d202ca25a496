"""Defines the table of sandboxes, and the tables whose rows are deleted along with a sandbox's row."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, BigInteger, Column, Double, Index, text
from sqlmodel import Field, SQLModel

from hullbox.store.tables.columns import SERIAL_ID, UtcTime

_HAS_KEY = text("idempotency_key IS NOT NULL")
_HOLDS_NAME = text("own_name IS NOT NULL AND end_reason IS NULL AND ended_at IS NULL")


def _index_where_set(column: str) -> Index:
    """Index only the sandboxes in which this column is not NULL."""
    condition = text(f"{column} IS NOT NULL")
    return Index(f"ix_sandboxes_{column}", column, sqlite_where=condition, postgresql_where=condition)


class SandboxRow(SQLModel, table=True):
    """Holds one `Sandbox`. After a delete, the row stays for a while, so that the sandbox's log can still be read."""

    __tablename__ = "sandboxes"
    __table_args__ = (
        Index("ix_sandboxes_listing", "team_id", "ended_at", "started_at", "id"),
        Index("ix_sandboxes_listing_by_parked", "team_id", "ended_at", "parked", "started_at", "id"),
        Index("ix_sandboxes_listing_by_state", "team_id", "ended_at", "state", "started_at", "id"),
        Index("ix_sandboxes_due", "ended_at", "due_at"),
        Index("ix_sandboxes_recent", "ended_at", "parked", "started_at"),
        Index(
            "ix_sandboxes_idempotency",
            "team_id",
            "idempotency_key",
            unique=True,
            sqlite_where=_HAS_KEY,
            postgresql_where=_HAS_KEY,
        ),
        Index(
            "ix_sandboxes_live_name",
            "team_id",
            "own_name",
            unique=True,
            sqlite_where=_HOLDS_NAME,
            postgresql_where=_HOLDS_NAME,
        ),
        _index_where_set("own_name"),
        _index_where_set("worker"),
        _index_where_set("saved_id"),
        _index_where_set("saving_id"),
        _index_where_set("intent"),
    )

    id: str = Field(primary_key=True)
    team_id: str = Field(foreign_key="teams.id")
    template_id: str
    """This is no foreign key, since the template may be a built-in one, or may be deleted before the sandbox."""
    template_name: str
    disk: str
    """This, `vcpus` and `memory_mib` are the sandbox's `Machine`."""
    vcpus: int
    memory_mib: int
    disk_mib: int
    user: str
    workdir: str
    state: str
    intent: str | None
    policy: dict[str, Any] = Field(sa_type=JSON)
    """This is the sandbox's `LifecyclePolicy`."""
    rest: dict[str, Any] | None = Field(sa_type=JSON)
    """This is `Sandbox.downtime`, which says why and since when the sandbox is not running."""
    parked: bool
    """This says whether the sandbox is in an owner pause. It follows from other columns, and is stored for queries."""
    due_at: datetime | None = Field(sa_type=UtcTime)
    """This is when the timeout or the retention passes. It too follows from other columns."""
    created_at: datetime = Field(sa_type=UtcTime)
    started_at: datetime = Field(sa_type=UtcTime)
    expires_at: datetime = Field(sa_type=UtcTime)
    ended_at: datetime | None = Field(default=None, sa_type=UtcTime)
    """This is when the sandbox's delete finished."""
    end_reason: str | None = None
    """This is the `EndReason`, which is set when the delete begins."""
    labels: dict[str, str] = Field(sa_type=JSON)
    """This is `Sandbox.metadata`. SQLAlchemy reserves that name."""
    env: dict[str, str] = Field(sa_type=JSON)
    access_token: str
    ingress: dict[str, Any] | None = Field(default=None, sa_type=JSON)
    network: dict[str, Any] | None = Field(default=None, sa_type=JSON)
    extended_network: dict[str, Any] | None = Field(default=None, sa_column=Column(JSON(none_as_null=True)))
    """This and `network` are the sandbox's `NetworkPolicy`, as `mapping.network.network_columns` explains."""
    inherited_credentials: list[str] | None = Field(default=None, sa_type=JSON)
    idempotency_key: str | None = None
    """This and `request_digest` are the sandbox's `Idempotency`."""
    request_digest: str | None = None
    own_name: str | None = None
    """This is `Sandbox.name`. A column called `name` would change the meaning of a query that earlier releases run."""
    """This stays after a delete, so that the name still finds the sandbox's log."""
    mounts: list[dict[str, str]] | None = Field(default=None, sa_type=JSON)
    startup: dict[str, str] | None = Field(default=None, sa_type=JSON)
    build_id: str | None = None
    size_range: dict[str, Any] | None = Field(default=None, sa_type=JSON)
    pending_disk_mib: int | None = None
    template_build_id: str | None = None
    resumed_at: datetime | None = Field(default=None, sa_type=UtcTime)
    last_checkpoint_id: str | None = None
    rollback_to: dict[str, Any] | None = Field(default=None, sa_type=JSON)
    key_id: str | None = None
    """This is no foreign key, since a revoked key's row may be deleted before the sandbox."""
    create_ms: float | None = Field(default=None, sa_type=Double)

    # The remaining columns are the sandbox's `Placement` in a cluster.
    worker: int | None = Field(default=None, foreign_key="workers.id")
    epoch: int = Field(default=0, sa_type=BigInteger)
    saved_id: str | None = Field(default=None, foreign_key="saved.id")
    """This is `snapshot_id`: the sandbox's latest snapshot in the bucket, or else the one that it started from."""
    saved_at: datetime | None = Field(default=None, sa_type=UtcTime)
    """This is `snapshot_at`: when that snapshot was taken, if the sandbox can return to it."""
    is_saved: bool = False
    """This is `is_snapshot_current`: whether the sandbox has not run since that snapshot."""
    saving_id: str | None = None
    """This is `pending_snapshot_id`: the snapshot that a worker has been asked to upload."""
    saved_size: dict[str, Any] | None = Field(default=None, sa_type=JSON)
    """This is `snapshot_size`: the sandbox's size at its latest snapshot, if that has changed since."""


class CheckpointRow(SQLModel, table=True):
    """Holds one `Checkpoint`, and keeps its snapshot from being deleted."""

    __tablename__ = "checkpoints"
    __table_args__ = (Index("ix_checkpoints_name", "sandbox_id", "name", unique=True),)

    id: str = Field(primary_key=True)
    sandbox_id: str = Field(foreign_key="sandboxes.id", ondelete="CASCADE")
    number: int
    """This orders a sandbox's checkpoints, even if the clock was set back between two of them."""
    name: str | None
    trigger: str
    parent_id: str | None
    created_at: datetime = Field(sa_type=UtcTime)
    snapshot_id: str = Field(index=True)
    has_memory: bool
    size: dict[str, int] = Field(sa_type=JSON)
    disk_mib: int


class LabelRow(SQLModel, table=True):
    """Indexes one entry of a sandbox's metadata, so that a listing can filter by it and search it."""

    __tablename__ = "sandbox_labels"

    sandbox_id: str = Field(primary_key=True, foreign_key="sandboxes.id", ondelete="CASCADE")
    digest: str = Field(primary_key=True, index=True)
    """This is a hash of the key and the value, because a value can be too long to index."""
    search_text: str | None = None
    """This is `key=value` with its case folded. Earlier releases leave it out, and `SandboxListing` fills it in."""


class EventRow(SQLModel, table=True):
    """Holds one `Event` of a sandbox's log."""

    __tablename__ = "events"
    __table_args__ = (
        Index("ix_events_team", "team_id", "id"),
        # Readers follow a team's events by id, so no id may be used twice.
        {"sqlite_autoincrement": True},
    )

    id: int | None = Field(default=None, primary_key=True, sa_type=SERIAL_ID)
    """This is `TeamEvent.number`."""
    sandbox_id: str = Field(foreign_key="sandboxes.id", ondelete="CASCADE", index=True)
    team_id: str | None
    """This is None for a build's sandbox, which its team does not see."""
    kind: str
    at: datetime = Field(sa_type=UtcTime)
    level: str
    message: str
    fields: dict[str, str] = Field(sa_type=JSON)


class GuestHistoryRow(SQLModel, table=True):
    """Holds the metric samples and process events that a guest had recorded when its sandbox was last paused."""

    __tablename__ = "guest_history"

    sandbox_id: str = Field(primary_key=True, foreign_key="sandboxes.id", ondelete="CASCADE")
    samples: list[dict[str, Any]] = Field(sa_type=JSON)
    events: list[dict[str, Any]] = Field(sa_type=JSON)
