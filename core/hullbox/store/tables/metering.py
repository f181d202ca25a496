"""Defines the tables of what teams have consumed. `store.metering` explains how they work together.

They have no foreign keys, so they outlive what they are about. Times are milliseconds since 1970, on which SQLite and
PostgreSQL do the same exact arithmetic.
"""

from sqlalchemy import JSON, BigInteger, Index
from sqlmodel import Field, SQLModel

from hullbox.store.tables.columns import SERIAL_ID


class _RateColumns(SQLModel):
    """Holds `Rates`, which are the sizes that are counted for each second."""

    vcpus: int
    memory_mib: int
    disk_mib: int
    snapshot_mib: int = Field(sa_type=BigInteger)
    volume_mib: int = Field(sa_type=BigInteger)


class MeterRow(_RateColumns, table=True):
    """Says whom one sandbox, build or volume is counted for, and at which rates it has been counted since when."""

    __tablename__ = "meters"
    __table_args__ = (Index("ix_meters_active", "is_active", "memory_mib", "since_ms"),)

    id: str = Field(primary_key=True)
    """This is the id of the sandbox, the build or the volume."""
    kind: str
    """This is `sandbox`, `build` or `volume`."""
    team_id: str
    team_name: str
    template_id: str | None
    template_name: str | None
    key_id: str | None
    key_name: str | None
    labels: dict[str, str] = Field(sa_type=JSON)
    """This is a sandbox's metadata. The keys are percent-encoded, so that a JSON path can name any of them."""
    counted_ms: int | None = Field(sa_type=BigInteger, index=True)
    """At this time it adds one to the number of sandboxes or of builds, unless this is None."""
    is_active: bool
    """This says whether any rate is above zero."""
    since_ms: int = Field(sa_type=BigInteger)
    seen_ms: int = Field(sa_type=BigInteger)
    """This is when its VM was last known to exist. It is never before `since_ms`."""


class MeterSpanRow(_RateColumns, table=True):
    """Holds a time that has ended, during which a meter's rates stayed the same."""

    __tablename__ = "meter_spans"
    __table_args__ = (
        Index("ix_meter_spans_end", "max_hours", "end_ms"),
        # This makes SQLite keep the last id, from which PostgreSQL counts on after a move into a cluster.
        {"sqlite_autoincrement": True},
    )

    id: int | None = Field(default=None, primary_key=True, sa_type=SERIAL_ID)
    meter_id: str
    start_ms: int = Field(sa_type=BigInteger)
    end_ms: int = Field(sa_type=BigInteger)
    max_hours: int
    """This is the span's length, rounded up to one of `SPAN_HOURS`."""


# A copy of the database must insert the meters first, or SQLite's triggers would leave the spans out of its daily sums.
SQLModel.metadata.tables["meter_spans"].add_is_dependent_on(SQLModel.metadata.tables["meters"])


class MeterTrafficRow(SQLModel, table=True):
    """Holds one `TrafficCount`."""

    __tablename__ = "meter_traffic"

    id: str = Field(primary_key=True)
    meter_id: str
    start_ms: int = Field(sa_type=BigInteger, index=True)
    sent_bytes: int = Field(sa_type=BigInteger)
    received_bytes: int = Field(sa_type=BigInteger)
