"""Defines the table of the action log."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, Index
from sqlmodel import Field, SQLModel

from hullbox.store.tables.columns import UtcTime

FILTER_COLUMNS = ("target", "target_name", "key_id", "source_address", "team_name", "action", "result")
"""Each of these has an index in the order of time. Those that usually match fewer rows come first."""


class ActionRow(SQLModel, table=True):
    """Holds one `ActionRecord`. It has no foreign keys, so it outlives its key, its team and its target."""

    __tablename__ = "actions"
    __table_args__ = (
        Index("ix_actions_at", "at", "id"),
        *(Index(f"ix_actions_{name}", name, "at", "id") for name in (*FILTER_COLUMNS, "retention_group")),
    )

    id: str = Field(primary_key=True)
    at: datetime = Field(sa_type=UtcTime)
    action: str
    result: str
    status: int | None
    key_id: str | None
    key_name: str | None
    key_team_id: str | None
    key_team_name: str | None
    team_id: str | None
    team_name: str | None
    source_address: str | None
    request_id: str | None
    route: str | None
    via_mcp: bool
    target: str | None
    target_name: str | None
    details: dict[str, Any] = Field(sa_type=JSON)
    count: int
    retention_group: str
