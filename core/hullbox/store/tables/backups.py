"""Defines the tables of backups, and of the snapshots that a running backup needs."""

from datetime import datetime

from sqlalchemy import JSON, BigInteger
from sqlmodel import Field, SQLModel

from hullbox.store.tables.columns import UtcTime


class BackupRow(SQLModel, table=True):
    """Holds one `Backup`."""

    __tablename__ = "backups"

    id: str = Field(primary_key=True)
    destination: str
    status: str = Field(index=True)
    started_at: datetime = Field(sa_type=UtcTime)
    finished_at: datetime | None = Field(sa_type=UtcTime)
    size_bytes: int | None = Field(sa_type=BigInteger)
    added_bytes: int | None = Field(sa_type=BigInteger)
    problems: list[str] = Field(sa_type=JSON)
    expires_at: datetime = Field(sa_type=UtcTime)
    """A running backup's command keeps moving this ahead. Once it has passed, the backup counts as failed."""


class BackupPinRow(SQLModel, table=True):
    """Keeps a snapshot from being deleted until the running backup ends."""

    __tablename__ = "backup_pins"

    snapshot_id: str = Field(primary_key=True)
    """This is a snapshot's id, or `*` for every snapshot."""
