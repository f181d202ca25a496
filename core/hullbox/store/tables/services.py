"""Defines the tables of named services, and of their grants to teams."""

from datetime import datetime

from sqlmodel import Field, SQLModel

from hullbox.store.tables.columns import UtcTime


class ServiceRow(SQLModel, table=True):
    """Holds one `HostService`."""

    __tablename__ = "services"

    name: str = Field(primary_key=True)
    address: str
    port: int
    protocol: str
    created_at: datetime = Field(sa_type=UtcTime)


class ServiceGrantRow(SQLModel, table=True):
    """Says that a team's sandboxes may use a service. It is deleted with either of them."""

    __tablename__ = "service_grants"

    team_id: str = Field(primary_key=True, foreign_key="teams.id", ondelete="CASCADE")
    service_name: str = Field(primary_key=True, foreign_key="services.name", ondelete="CASCADE")
