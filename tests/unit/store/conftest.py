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

    The scenario gets four `Database` objects. Each has its own connections, as four processes would.
    """
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None

    async def run(scenario):
        databases = [Postgres(url) if url else Sqlite(tmp_path / "db") for _ in range(4)]
        async with AsyncExitStack() as undo:
            for database in databases:
                undo.push_async_callback(database.close)
            # Replicas that start together all migrate at once. On one machine, one process has to be first.
            await asyncio.gather(*(database.migrate() for database in (databases if url else databases[:1])))
            await TeamStore(databases[0]).add(Team("t", "team", {}, NOW))
            await scenario(*databases)

    return lambda scenario: asyncio.run(run(scenario))
