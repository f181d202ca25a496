"""Defines the column types and the naming of constraints that all tables share.

Every module of tables imports this one, so the naming is in place before the first table is defined.
"""

from datetime import UTC, datetime

from sqlalchemy import BigInteger, DateTime, Dialect, Integer, TypeDecorator
from sqlmodel import SQLModel

# SQLite can alter only constraints that have names.
SQLModel.metadata.naming_convention = {
    "pk": "pk_%(table_name)s",
    "fk": "fk_%(table_name)s_%(column_0_name)s",
    "uq": "uq_%(table_name)s_%(column_0_name)s",
    "ix": "ix_%(table_name)s_%(column_0_name)s",
}

SERIAL_ID = BigInteger().with_variant(Integer, "sqlite")
"""This is the type of a 64-bit id that the database counts up. SQLite does that only for a column of type INTEGER."""


class UtcTime(TypeDecorator[datetime]):
    """Stores a time as UTC without a zone, since SQLite has no zones, and reads it back with the zone UTC."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value.astimezone(UTC).replace(tzinfo=None) if value else None

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value.replace(tzinfo=UTC) if value else None
