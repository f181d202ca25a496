"""Defines the tables of timelines. They have no foreign keys, so a timeline outlives its sandbox's row."""

from datetime import datetime

from sqlalchemy import BigInteger, Index
from sqlmodel import Field, SQLModel

from hullbox.store.tables.columns import SERIAL_ID, UtcTime


class TimelineEntryRow(SQLModel, table=True):
    """Holds one `Entry` of a timeline."""

    __tablename__ = "timeline_entries"
    __table_args__ = (
        Index("ix_timeline_entries_order", "sandbox_id", "number", "at", "id"),
        Index("ix_timeline_entries_age", "team_id", "at", "size_bytes"),
        {"sqlite_autoincrement": True},
    )

    id: int | None = Field(default=None, primary_key=True, sa_type=SERIAL_ID)
    """This orders the entries that have the same time."""
    team_id: str
    sandbox_id: str
    number: int | None = Field(default=None, sa_type=BigInteger)
    """This is NULL until the entry is first read."""
    at: datetime = Field(sa_type=UtcTime)
    kind: str
    action: str
    fields: str
    """This is JSON. The writer encodes it, because it needs the size."""
    size_bytes: int


class TimelineRow(SQLModel, table=True):
    """Counts the numbers that one timeline has used. A transaction locks this row before it numbers or trims."""

    __tablename__ = "timelines"

    sandbox_id: str = Field(primary_key=True)
    team_id: str = Field(index=True)
    last_number: int = Field(sa_type=BigInteger)
    trimmed_until: datetime | None = Field(default=None, sa_type=UtcTime)
    """This is the time of the latest entry that has been trimmed."""


class TimelineWriterRow(SQLModel, table=True):
    """Stands for a front end that may hold entries in its memory. A row that outlives its process shows a crash."""

    __tablename__ = "timeline_writers"

    name: str = Field(primary_key=True)
    """This is the replica's name, which is empty on a single machine."""
    stored_until: datetime = Field(sa_type=UtcTime)
    """The process has stored all that it recorded before this time."""
