"""Builds the parts of queries that several stores share: counting rows, paging them, and purging them."""

from datetime import datetime
from typing import Any, TypeVar

from sqlalchemy import BigInteger, ColumnElement, Select, and_, case, cast, delete, extract, func, literal, tuple_
from sqlalchemy.orm import Mapped
from sqlmodel import SQLModel, select
from sqlmodel.ext.asyncio.session import AsyncSession

from hullbox.store.database import Database
from hullbox.store.tables import UtcTime

SelectT = TypeVar("SelectT", bound="Select[*tuple[Any, ...]]")
_DELETE_BATCH_SIZE = 2000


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


def step_of(time_column: Mapped[datetime], step_seconds: int) -> ColumnElement[int]:
    """Return the time in Unix seconds, rounded down to a multiple of the step."""
    unix_seconds = cast(func.floor(extract("epoch", time_column)), BigInteger)
    return unix_seconds // step_seconds * step_seconds


async def delete_in_batches(
    database: Database, table: type[SQLModel], key: Mapped[Any], condition: ColumnElement[bool]
) -> None:
    """Delete the rows that match in many short transactions, so that other writers never wait for long."""
    while True:
        async with database.reading() as session:
            keys = list(await session.exec(select(key).where(condition).limit(_DELETE_BATCH_SIZE)))
        if not keys:
            return
        async with database.writing(locks_its_rows=True) as session:
            await session.exec(delete(table).where(condition, key.in_(keys)))


def without_index(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    """Match the rows that meet all the conditions, in a form for which no database chooses an index.

    This is for a statement whose other condition has a far better index than the database can know.
    """
    return case((and_(*conditions), 1), else_=0) == 1
