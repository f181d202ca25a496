"""The schema. A change here needs a migration, and a test compares the two."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import JSON, BigInteger, DateTime, Dialect, Index, Integer, TypeDecorator, text
from sqlmodel import Field, SQLModel

# SQLite can alter only constraints that have names.
SQLModel.metadata.naming_convention = {
    "pk": "pk_%(table_name)s",
    "fk": "fk_%(table_name)s_%(column_0_name)s",
    "uq": "uq_%(table_name)s_%(column_0_name)s",
    "ix": "ix_%(table_name)s_%(column_0_name)s",
}


class UtcTime(TypeDecorator[datetime]):
    """Stored without a zone, since SQLite has none."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value.astimezone(UTC).replace(tzinfo=None) if value else None

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value.replace(tzinfo=UTC) if value else None


def _where_set(table: str, column: str) -> Index:
    condition = text(f"{column} IS NOT NULL")
    return Index(f"ix_{table}_{column}", column, sqlite_where=condition, postgresql_where=condition)


class TeamRow(SQLModel, table=True):
    __tablename__ = "teams"

    id: str = Field(primary_key=True)
    name: str = Field(unique=True)
    created_at: datetime = Field(sa_type=UtcTime)
    quota: dict[str, int] | None = Field(default=None, sa_type=JSON)


class ApiKeyRow(SQLModel, table=True):
    __tablename__ = "api_keys"

    id: str = Field(primary_key=True)
    team_id: str = Field(foreign_key="teams.id")
    key_hash: str = Field(unique=True)
    created_at: datetime = Field(sa_type=UtcTime)
    name: str
    hint: str
    is_admin: bool
    expires_at: datetime | None = Field(sa_type=UtcTime)
    revoked_at: datetime | None = Field(sa_type=UtcTime)


class SandboxRow(SQLModel, table=True):
    __tablename__ = "sandboxes"
    __table_args__ = (
        Index("ix_sandboxes_listing", "team_id", "ended_at", "started_at", "id"),
        Index("ix_sandboxes_state", "team_id", "state"),
        Index("ix_sandboxes_due", "ended_at", "due_at"),
        Index("ix_sandboxes_idempotency", "team_id", "idempotency_key", unique=True),
        *(_where_set("sandboxes", column) for column in ("worker", "saved_id", "saving_id", "intent")),
    )

    id: str = Field(primary_key=True)
    team_id: str = Field(foreign_key="teams.id")
    template_id: str
    template_name: str
    disk: str
    vcpus: int
    memory_mib: int
    disk_mib: int
    user: str
    workdir: str
    state: str
    intent: str | None
    policy: dict[str, Any] = Field(sa_type=JSON)
    rest: dict[str, Any] | None = Field(sa_type=JSON)
    # These two follow from the other columns, and are here for queries.
    parked: bool
    due_at: datetime | None = Field(sa_type=UtcTime)
    created_at: datetime = Field(sa_type=UtcTime)
    started_at: datetime = Field(sa_type=UtcTime)
    expires_at: datetime = Field(sa_type=UtcTime)
    ended_at: datetime | None = Field(default=None, sa_type=UtcTime)
    end_reason: str | None = None
    labels: dict[str, str] = Field(sa_type=JSON)
    env: dict[str, str] = Field(sa_type=JSON)
    access_token: str
    ingress: dict[str, Any] | None = Field(default=None, sa_type=JSON)
    network: dict[str, Any] | None = Field(default=None, sa_type=JSON)
    inherited_credentials: list[str] | None = Field(default=None, sa_type=JSON)
    idempotency_key: str | None = None
    request_digest: str | None = None
    mounts: list[dict[str, str]] | None = Field(default=None, sa_type=JSON)
    startup: dict[str, str] | None = Field(default=None, sa_type=JSON)
    build_id: str | None = None
    # The rest is its place in a cluster.
    worker: int | None = Field(default=None, foreign_key="workers.id")
    epoch: int = Field(default=0, sa_type=BigInteger)
    saved_id: str | None = Field(default=None, foreign_key="saved.id")
    saved_at: datetime | None = Field(default=None, sa_type=UtcTime)
    is_saved: bool = False
    saving_id: str | None = None


class LabelRow(SQLModel, table=True):
    """An index of SandboxRow.labels, for filters. A digest, because values can be too long to index."""

    __tablename__ = "sandbox_labels"

    sandbox_id: str = Field(primary_key=True, foreign_key="sandboxes.id", ondelete="CASCADE")
    digest: str = Field(primary_key=True, index=True)


class EventRow(SQLModel, table=True):
    __tablename__ = "events"
    __table_args__ = (Index("ix_events_team", "team_id", "id"), {"sqlite_autoincrement": True})

    id: int | None = Field(default=None, primary_key=True, sa_type=BigInteger().with_variant(Integer, "sqlite"))
    sandbox_id: str = Field(foreign_key="sandboxes.id", ondelete="CASCADE", index=True)
    team_id: str | None
    """None for a build's sandbox, which its team does not see."""
    kind: str
    at: datetime = Field(sa_type=UtcTime)
    level: str
    message: str
    fields: dict[str, str] = Field(sa_type=JSON)


class GuestHistoryRow(SQLModel, table=True):
    """The metric samples and process events that a guest had recorded when its sandbox was last paused."""

    __tablename__ = "guest_history"

    sandbox_id: str = Field(primary_key=True, foreign_key="sandboxes.id", ondelete="CASCADE")
    samples: list[dict[str, Any]] = Field(sa_type=JSON)
    events: list[dict[str, Any]] = Field(sa_type=JSON)


class TemplateRow(SQLModel, table=True):
    __tablename__ = "templates"
    __table_args__ = (Index("ix_templates_name", "team_id", "name", unique=True),)

    id: str = Field(primary_key=True)
    team_id: str = Field(foreign_key="teams.id")
    name: str | None
    is_public: bool = False
    upload_key: str
    created_at: datetime = Field(sa_type=UtcTime)
    updated_at: datetime = Field(sa_type=UtcTime)
    spawn_count: int = Field(default=0, sa_type=BigInteger)
    last_spawned_at: datetime | None = Field(default=None, sa_type=UtcTime)


class BuildRow(SQLModel, table=True):
    __tablename__ = "builds"

    id: str = Field(primary_key=True)
    template_id: str = Field(foreign_key="templates.id", ondelete="CASCADE", index=True)
    status: str
    machine: dict[str, Any] = Field(sa_type=JSON)
    wanted_tags: list[str] = Field(sa_type=JSON)
    created_at: datetime = Field(sa_type=UtcTime)
    finished_at: datetime | None = Field(sa_type=UtcTime)
    failure: dict[str, Any] | None = Field(sa_type=JSON)
    is_snapshot: bool
    source_id: str
    disk_mib: int
    context: dict[str, Any] = Field(sa_type=JSON)
    startup: dict[str, str] = Field(sa_type=JSON)
    disk_id: str | None
    memory_id: str | None
    lineage: str
    retained_since: datetime | None = Field(sa_type=UtcTime)
    recipe_digest: str | None
    follows_id: str | None


class TagRow(SQLModel, table=True):
    __tablename__ = "tags"

    template_id: str = Field(primary_key=True, foreign_key="templates.id", ondelete="CASCADE")
    tag: str = Field(primary_key=True)
    build_id: str = Field(foreign_key="builds.id", ondelete="CASCADE", index=True)
    created_at: datetime = Field(sa_type=UtcTime)


class BuildLogRow(SQLModel, table=True):
    __tablename__ = "build_logs"

    build_id: str = Field(primary_key=True, foreign_key="builds.id", ondelete="CASCADE")
    number: int = Field(primary_key=True)
    at: datetime = Field(sa_type=UtcTime)
    level: str
    step: str
    message: str


class LayerRow(SQLModel, table=True):
    __tablename__ = "layers"

    key: str = Field(primary_key=True)
    """It depends on the team."""
    template_id: str = Field(foreign_key="templates.id", ondelete="CASCADE", index=True)
    """The one that used it last."""
    saved_id: str
    disk: str
    disk_mib: int
    context: dict[str, Any] = Field(sa_type=JSON)
    used_at: datetime = Field(sa_type=UtcTime)


class PoolRow(SQLModel, table=True):
    """A size that an admin has set. The template may be a built-in one."""

    __tablename__ = "pools"

    template_id: str = Field(primary_key=True)
    tag: str = Field(primary_key=True)
    size: int


class VolumeRow(SQLModel, table=True):
    __tablename__ = "volumes"
    __table_args__ = (Index("ix_volumes_name", "team_id", "name", unique=True),)

    id: str = Field(primary_key=True)
    team_id: str = Field(foreign_key="teams.id")
    name: str
    token: str
    created_at: datetime = Field(sa_type=UtcTime)


class CredentialRow(SQLModel, table=True):
    __tablename__ = "credentials"
    __table_args__ = (Index("ix_credentials_name", "owner", "name", unique=True),)

    id: str = Field(primary_key=True)
    scope: str
    owner: str
    """The id of its sandbox or its team, or empty for the installation."""
    team_id: str | None = Field(foreign_key="teams.id", index=True)
    name: str
    version: int
    sealed: bytes | None
    terms: dict[str, Any] = Field(sa_type=JSON)
    labels: dict[str, str] = Field(sa_type=JSON)
    created_at: datetime = Field(sa_type=UtcTime)
    updated_at: datetime = Field(sa_type=UtcTime)


class AuditRow(SQLModel, table=True):
    __tablename__ = "audit"
    __table_args__ = (
        Index("ix_audit_team", "team_id", "id"),
        Index("ix_audit_sandbox", "sandbox_id", "id"),
        # Readers follow the log by id, so none may be given out twice.
        {"sqlite_autoincrement": True},
    )

    id: int | None = Field(default=None, primary_key=True, sa_type=BigInteger().with_variant(Integer, "sqlite"))
    uid: str = Field(unique=True)
    at: datetime = Field(sa_type=UtcTime, index=True)
    team_id: str | None
    sandbox_id: str | None
    kind: str
    action: str
    host: str | None
    count: int
    needs: str | None
    details: dict[str, Any] = Field(sa_type=JSON)


# The tables below stay empty on one machine. `hullbox.store.cluster` queries them.


class ClusterRow(SQLModel, table=True):
    """There is one if the database is a cluster's."""

    __tablename__ = "cluster"

    id: str = Field(primary_key=True)


class ReplicaRow(SQLModel, table=True):
    __tablename__ = "replicas"

    id: str = Field(primary_key=True)
    expires_at: datetime = Field(sa_type=UtcTime)
    is_dead: bool


class HoldRow(SQLModel, table=True):
    """A lock or a pin. Unlike PostgreSQL's own locks, it outlasts a restart of the database."""

    __tablename__ = "holds"

    key: str = Field(primary_key=True)
    replica: str = Field(foreign_key="replicas.id", ondelete="CASCADE")
    token: int = Field(sa_type=BigInteger)
    is_awaited: bool
    pin: str | None


class WorkerRow(SQLModel, table=True):
    """One lease. A worker that has lost its lease comes back as another row."""

    __tablename__ = "workers"
    __table_args__ = (Index("ix_workers_fit", "fit", "free_mib"),)

    id: int | None = Field(default=None, primary_key=True)
    name: str
    address: str
    expires_at: datetime = Field(sa_type=UtcTime)
    fit: str
    lineage: str
    status: dict[str, Any] | None = Field(sa_type=JSON)
    limit_mib: int = Field(sa_type=BigInteger)
    limit_vms: int
    free_mib: int = Field(sa_type=BigInteger, index=True)
    free_vms: int
    is_prepared: bool
    is_draining: bool
    is_lost: bool


class SnapshotRow(SQLModel, table=True):
    """A saved VM in the bucket."""

    __tablename__ = "saved"

    id: str = Field(primary_key=True)
    fit: str
    size_bytes: int = Field(sa_type=BigInteger)
    created_at: datetime = Field(sa_type=UtcTime)


class PackRow(SQLModel, table=True):
    """A pack that a saved VM needs. It is named by the saved VM that brought it, which may be gone."""

    __tablename__ = "packs"

    saved_id: str = Field(primary_key=True, foreign_key="saved.id", ondelete="CASCADE")
    pack: str = Field(primary_key=True, index=True)


class CachedRow(SQLModel, table=True):
    __tablename__ = "cached"
    __table_args__ = (Index("ix_cached_saved_id", "saved_id", "shuffle"),)

    worker: int = Field(primary_key=True, foreign_key="workers.id", ondelete="CASCADE")
    saved_id: str = Field(primary_key=True, foreign_key="saved.id", ondelete="CASCADE")
    shuffle: float
    """Random, so that a few of the workers that have it can be drawn without reading them all."""


class WarmVmRow(SQLModel, table=True):
    __tablename__ = "spares"
    __table_args__ = (Index("ix_spares_pool", "template_id", "tag", "created_at"),)

    id: str = Field(primary_key=True)
    template_id: str
    tag: str
    saved_id: str | None
    worker: int = Field(foreign_key="workers.id", ondelete="CASCADE", index=True)
    is_ready: bool
    created_at: datetime = Field(sa_type=UtcTime)


class RateLimitWindowRow(SQLModel, table=True):
    """What has been spent of a credential's rate limit."""

    __tablename__ = "windows"

    credential_id: str = Field(primary_key=True)
    began_at: datetime = Field(sa_type=UtcTime)
    spent: int = Field(sa_type=BigInteger)
