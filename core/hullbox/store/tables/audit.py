"""Defines the table of the audit log."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, Index
from sqlmodel import Field, SQLModel

from hullbox.store.tables.columns import SERIAL_ID, UtcTime


class AuditRow(SQLModel, table=True):
    """Holds one `AuditRecord`. It has no foreign keys, so it outlives the sandbox that it is about."""

    __tablename__ = "audit"
    __table_args__ = (
        Index("ix_audit_team", "team_id", "id"),
        Index("ix_audit_sandbox", "sandbox_id", "id"),
        # Readers follow the log by id, so no id may be used twice.
        {"sqlite_autoincrement": True},
    )

    id: int | None = Field(default=None, primary_key=True, sa_type=SERIAL_ID)
    uid: str = Field(unique=True)
    at: datetime = Field(sa_type=UtcTime, index=True)
    team_id: str | None
    sandbox_id: str | None
    kind: str
    action: str
    host: str | None
    count: int
    needs: str | None
    """This is the allowlist entry that would let the traffic through."""
    details: dict[str, Any] = Field(sa_type=JSON)
