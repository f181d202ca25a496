"""Defines the table of requests that came with an idempotency key."""

from datetime import datetime

from sqlalchemy import Index
from sqlmodel import Field, SQLModel

from hullbox.store.tables.columns import UtcTime


class KeyedRequestRow(SQLModel, table=True):
    """Holds one `KeyedRequest` under its `RequestKey`. The key of a create is in its sandbox's row instead."""

    __tablename__ = "keyed_requests"
    __table_args__ = (Index("ix_keyed_requests_age", "team_id", "created_at"),)

    team_id: str = Field(primary_key=True, foreign_key="teams.id", ondelete="CASCADE")
    operation: str = Field(primary_key=True)
    key: str = Field(primary_key=True)
    digest: str
    created_at: datetime = Field(sa_type=UtcTime)
    status: int | None = None
    """This and `body` are the `SavedReply`."""
    body: bytes | None = None
