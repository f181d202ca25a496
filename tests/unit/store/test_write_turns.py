"""Front ends that share a SQLite file take turns to write."""

import asyncio

from sqlalchemy import text

from hullbox.store.backends.sqlite import Sqlite


def test_each_gets_its_turn_also_after_writes_that_were_cancelled_while_waiting(tmp_path):
    add_one = text("UPDATE total SET value = value + 1")

    async def add_in_session(database):
        async with database.writing() as session:
            await (await session.connection()).execute(add_one)

    async def run():
        first, second = databases = [Sqlite(tmp_path / "db", takes_turns=True) for _ in range(2)]
        await first.write(
            lambda connection: connection.execute(text("CREATE TABLE total AS SELECT 0 AS value")).close()
        )
        async with asyncio.timeout(60):
            async with first.writing():
                waiting = asyncio.create_task(add_in_session(second))
                await first.read(lambda connection: None)
                waiting.cancel()
                await asyncio.wait([waiting])
            writes = [one.write(lambda connection: connection.execute(add_one).close()) for one in databases * 20]
            await asyncio.gather(*writes, *map(add_in_session, databases * 20))
        total = await first.read(lambda connection: connection.scalar(text("SELECT value FROM total")))
        for database in databases:
            await database.close()
        return total

    assert asyncio.run(run()) == 80
