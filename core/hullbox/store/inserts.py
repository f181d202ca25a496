"""Inserts rows into several tables, in one statement where the database allows that."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy import Connection, Executable, bindparam, insert, literal_column, select
from sqlmodel import SQLModel

NewRow = tuple[type[SQLModel], Mapping[str, Any]]
"""This is a table, and the values of one row for it."""


def insert_all(connection: Connection, rows: Sequence[NewRow]) -> None:
    """Insert the rows. One that another refers to must come first.

    On PostgreSQL this takes one round trip, which shortens the time for which the caller holds its locks. A statement
    is kept for each list of tables and columns, so a caller must use only a few different ones.
    """
    if connection.dialect.name == "sqlite" or len(rows) == 1:
        for table, values in rows:
            connection.execute(_insert_one(table), values)
        return
    statement = _insert_together(tuple((table, tuple(values)) for table, values in rows))
    parameters = {f"row{number}_{name}": value for number, (_, row) in enumerate(rows) for name, value in row.items()}
    connection.execute(statement, parameters)


@cache
def _insert_one(table: type[SQLModel]) -> Executable:
    return insert(table).inline()


@cache
def _insert_together(shapes: tuple[tuple[type[SQLModel], tuple[str, ...]], ...]) -> Executable:
    inserts = [
        insert(table).values({name: bindparam(f"row{number}_{name}") for name in names}).cte(f"row{number}")
        for number, (table, names) in enumerate(shapes)
    ]
    return select(literal_column("1")).add_cte(*inserts)
