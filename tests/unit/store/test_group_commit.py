"""Writes that wait for SQLite together share a commit, and still succeed or fail each by itself."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from hullbox.domain.errors import ConflictError, UnavailableError
from hullbox.store.backends.group_commit import MAX_GROUP_SIZE
from hullbox.store.backends.sqlite import Sqlite
from tests.harness.database_events import watching


class Numbers:
    """Holds a database with one table, and counts its commits."""

    def __init__(self, path):
        self.path = path
        self.database = Sqlite(path)
        self.commits = 0

    def count_commit(self, connection):
        self.commits += 1

    def stored(self):
        with closing(sqlite3.connect(self.path)) as connection:
            return [number for (number,) in connection.execute("SELECT number FROM numbers")]

    async def add(self, number, then=lambda connection: None):
        def insert(connection):
            connection.exec_driver_sql("INSERT INTO numbers VALUES (?)", (number,))
            then(connection)
            return number

        result = await self.database.write(insert)
        assert number in self.stored()
        return result


@pytest.fixture
def numbers(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db")) as connection:
        connection.execute("CREATE TABLE numbers (number)")
    numbers = Numbers(tmp_path / "db")
    with watching("commit", numbers.count_commit):
        yield numbers


def at_once(numbers, *writes):
    async def run():
        try:
            return await asyncio.gather(*writes, return_exceptions=True)
        finally:
            await numbers.database.close()

    return asyncio.run(run())


def test_writes_are_committed_in_order_and_in_bounded_groups_before_they_return(numbers):
    wanted = list(range(MAX_GROUP_SIZE + 2))
    assert at_once(numbers, *map(numbers.add, wanted)) == numbers.stored() == wanted
    assert numbers.commits == 2


def test_a_write_that_raises_is_undone_alone(numbers):
    refusal = ConflictError("no")

    def refuse(connection):
        raise refusal

    assert at_once(numbers, numbers.add(1), numbers.add(2, refuse), numbers.add(3)) == [1, refusal, 3]
    assert (numbers.stored(), numbers.commits) == ([1, 3], 1)


def test_a_full_database_fails_the_whole_group_and_not_the_next(numbers):
    def overfill(connection):
        connection.exec_driver_sql("PRAGMA max_page_count = 10").all()
        connection.exec_driver_sql("INSERT INTO numbers VALUES (zeroblob(1000000))")

    results = at_once(
        numbers, numbers.add(0), numbers.add(1, overfill), *map(numbers.add, range(2, MAX_GROUP_SIZE + 1))
    )
    assert [type(result) for result in results] == [UnavailableError] * MAX_GROUP_SIZE + [int]
    assert numbers.stored() == [MAX_GROUP_SIZE]


def test_a_write_that_is_cancelled_before_its_turn_does_not_run(numbers):
    async def cancel_one():
        async with numbers.database.writing():
            cancelled, kept = (asyncio.create_task(numbers.add(number)) for number in (1, 2))
            await asyncio.sleep(0)
            cancelled.cancel()
        return await kept

    assert at_once(numbers, cancel_one()) == numbers.stored() == [2]
