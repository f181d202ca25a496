"""Defines the tables of templates, their builds and tags, what builds leave behind, and the sizes of pools."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, BigInteger, ForeignKeyConstraint, Index
from sqlmodel import Field, SQLModel

from hullbox.store.tables.columns import UtcTime


class TemplateRow(SQLModel, table=True):
    """Holds one `Template`. The built-in templates have no row."""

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
    """Holds one `Build`, which may be a user's snapshot. Each column has the name of a field, and must keep it."""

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
    """These are the `CommandDefaults` of sandboxes that start from the build."""
    startup: dict[str, str] = Field(sa_type=JSON)
    disk_id: str | None
    """This names the snapshot with the build's disk, and keeps that snapshot from being deleted."""
    memory_id: str | None
    """This names the snapshot that sandboxes start from, and keeps that snapshot from being deleted."""
    lineage: str
    """This is a hash of the host, guest kernel and agent with which the memory was saved. See `WorkerRow.lineage`."""
    retained_since: datetime | None = Field(sa_type=UtcTime)
    recipe_digest: str | None
    follows_id: str | None
    size_range: dict[str, Any] = Field(sa_type=JSON)
    min_free_disk_mib: int
    source_network: dict[str, Any] | None = Field(default=None, sa_type=JSON)
    key_id: str | None = None


class TagRow(SQLModel, table=True):
    """Points one tag of a template at one of its builds."""

    __tablename__ = "tags"

    template_id: str = Field(primary_key=True, foreign_key="templates.id", ondelete="CASCADE")
    tag: str = Field(primary_key=True)
    build_id: str = Field(foreign_key="builds.id", ondelete="CASCADE", index=True)
    created_at: datetime = Field(sa_type=UtcTime)
    """This is when the tag was last assigned."""


class TagHistoryRow(SQLModel, table=True):
    """Holds an earlier assignment of a tag. The current one is the `TagRow`, with which these are deleted."""

    __tablename__ = "tag_history"
    __table_args__ = (
        ForeignKeyConstraint(["template_id", "tag"], ["tags.template_id", "tags.tag"], ondelete="CASCADE"),
    )

    template_id: str = Field(primary_key=True)
    tag: str = Field(primary_key=True)
    assigned_at: datetime = Field(primary_key=True, sa_type=UtcTime)
    build_id: str = Field(foreign_key="builds.id", ondelete="CASCADE", index=True)


class BuildLogRow(SQLModel, table=True):
    """Holds one `LogLine` of a build's log."""

    __tablename__ = "build_logs"

    build_id: str = Field(primary_key=True, foreign_key="builds.id", ondelete="CASCADE")
    number: int = Field(primary_key=True)
    """This is the line's position in the log."""
    at: datetime = Field(sa_type=UtcTime)
    level: str
    step: str
    message: str


class LayerRow(SQLModel, table=True):
    """Holds one `Layer` of the build cache."""

    __tablename__ = "layers"

    key: str = Field(primary_key=True)
    """The team is hashed into this cache key, so teams share no layers."""
    template_id: str = Field(foreign_key="templates.id", ondelete="CASCADE", index=True)
    """This is the template that used the layer last. The layer is deleted with it."""
    saved_id: str
    """This is `Layer.snapshot_id`, the snapshot with the layer's disk."""
    disk: str
    disk_mib: int
    context: dict[str, Any] = Field(sa_type=JSON)
    """These are the `CommandDefaults` after the layer's step."""
    used_at: datetime = Field(sa_type=UtcTime)


class SizeSnapshotRow(SQLModel, table=True):
    """Holds one `SizeSnapshot`, under its build and its size."""

    __tablename__ = "size_snapshots"

    build_id: str = Field(primary_key=True, foreign_key="builds.id", ondelete="CASCADE")
    vcpus: int = Field(primary_key=True)
    memory_mib: int = Field(primary_key=True)
    saved_id: str
    """This is `SizeSnapshot.id`. It keeps that snapshot from being deleted."""
    source_id: str
    lineage: str
    used_at: datetime = Field(sa_type=UtcTime)


class PoolRow(SQLModel, table=True):
    """Holds the number of warm VMs that an admin has set for one template and tag."""

    __tablename__ = "pools"

    template_id: str = Field(primary_key=True)
    """This is no foreign key, since the template may be a built-in one."""
    tag: str = Field(primary_key=True)
    """This ends in the VMs' size, as in `default@4x2048`, unless that is the template's own."""
    size: int
