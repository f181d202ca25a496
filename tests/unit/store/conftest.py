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
    """Runs a function with four handles on a new database with the team `t`. SQLite's are one, as its process is."""
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None

    async def run(work):
        handles = [Postgres(url) for _ in range(4)] if url else [Sqlite(tmp_path / "db")] * 4
        async with AsyncExitStack() as undo:
            for handle in set(handles):
                undo.push_async_callback(handle.close)
            await asyncio.gather(*(handle.migrate() for handle in set(handles)))
            await TeamStore(handles[0]).add(Team("t", "team", {}, NOW))
            await work(*handles)

    return lambda work: asyncio.run(run(work))
