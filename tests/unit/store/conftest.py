"""Gives each test of the stores a new database."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from hullbox.domain.team import Team
from hullbox.store.backends.postgres import Postgres
from hullbox.store.backends.sqlite import Sqlite
from hullbox.store.teams import TeamStore
from tests.harness.records import NOW


@pytest.fixture(params=["sqlite", "postgresql"])
def on_database(request, tmp_path):
    """Give a function that runs an async scenario on a new database, which has the team `t`.

    The scenario gets four `Database` objects. For PostgreSQL each has its own connection pool, as four processes would.
    For SQLite they are the same object, since only one process ever writes to it.
    """
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None

    async def run(scenario):
        databases = [Postgres(url) for _ in range(4)] if url else [Sqlite(tmp_path / "db")] * 4
        async with AsyncExitStack() as undo:
            for database in set(databases):
                undo.push_async_callback(database.close)
            # They all migrate at once, as replicas that start together do.
            await asyncio.gather(*(database.migrate() for database in set(databases)))
            await TeamStore(databases[0]).add(Team("t", "team", {}, NOW))
            await scenario(*databases)

    return lambda scenario: asyncio.run(run(scenario))
