"""Defines the tables of teams, their API keys and their volumes."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, Index
from sqlmodel import Field, SQLModel

from hullbox.store.tables.columns import UtcTime


class TeamRow(SQLModel, table=True):
    """Holds one `Team`. A transaction locks this row before it checks the team's quota or adds one of its events."""

    __tablename__ = "teams"

    id: str = Field(primary_key=True)
    name: str = Field(unique=True)
    created_at: datetime = Field(sa_type=UtcTime)
    quota: dict[str, int] | None = Field(default=None, sa_type=JSON)
    timeline: dict[str, Any] | None = Field(default=None, sa_type=JSON)
    """This is the team's `TeamTimeline`."""
    private_ports: bool | None = None


class ApiKeyRow(SQLModel, table=True):
    """Holds one `ApiKey`. The row stays after the key has expired or been revoked."""

    __tablename__ = "api_keys"

    id: str = Field(primary_key=True)
    team_id: str = Field(foreign_key="teams.id")
    key_hash: str = Field(unique=True)
    """This is the key's SHA-256 hash. The key itself is not stored."""
    created_at: datetime = Field(sa_type=UtcTime)
    name: str
    hint: str
    is_admin: bool
    expires_at: datetime | None = Field(sa_type=UtcTime)
    revoked_at: datetime | None = Field(sa_type=UtcTime)
    role: str | None = None
    """This is None for a key that an earlier release made, whose role follows from `is_admin`."""
    limits: dict[str, Any] | None = Field(default=None, sa_type=JSON)


class VolumeRow(SQLModel, table=True):
    """Holds one `Volume`. The volume's files are in a directory that is named by its id."""

    __tablename__ = "volumes"
    __table_args__ = (Index("ix_volumes_name", "team_id", "name", unique=True),)

    id: str = Field(primary_key=True)
    team_id: str = Field(foreign_key="teams.id")
    name: str
    token: str
    created_at: datetime = Field(sa_type=UtcTime)
