"""Builds the parts of queries that several stores share: counting rows, and listing them page by page."""

from datetime import datetime
from typing import Any, TypeVar

from sqlalchemy import Select, func, literal, tuple_
from sqlalchemy.orm import Mapped
from sqlmodel import select
from sqlmodel.ext.asyncio.session import AsyncSession

from hullbox.store.tables import UtcTime

SelectT = TypeVar("SelectT", bound="Select[*tuple[Any, ...]]")


async def count_rows(session: AsyncSession, statement: Select[Any]) -> int:
    """Return the number of rows that the statement would give."""
    result = await session.exec(select(func.count()).select_from(statement.subquery()))
    return result.one()


def paginate(
    statement: SelectT,
    time_column: Mapped[datetime],
    id_column: Mapped[str],
    *,
    after: tuple[datetime, str] | None,
    limit: int,
    oldest_first: bool = False,
) -> SelectT:
    """Order the rows by time and then by id, and limit them to one page.

    `after` is the time and the id of the last row on the previous page. Unlike an offset, it neither skips nor repeats
    a row when others are added or deleted between two pages.
    """
    if after:
        last_time, last_id = after
        position = tuple_(time_column, id_column)
        last_position = tuple_(literal(last_time, UtcTime), literal(last_id))
        statement = statement.where(position > last_position if oldest_first else position < last_position)
    if oldest_first:
        return statement.order_by(time_column.asc(), id_column.asc()).limit(limit)
    return statement.order_by(time_column.desc(), id_column.desc()).limit(limit)
