"""PostgreSQL's schema is upgraded while replicas of the earlier release still use it."""

import asyncio
from functools import partial

from hullbox.store.backends.postgres import Postgres
from hullbox.store.database import SCHEMA, schema_revision
from hullbox.store.migrations import runner

WAITING_FOR = "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND relation = $1::text::regclass)"


def test_a_migration_gives_way_to_a_transaction_that_takes_the_tables_in_another_order(postgres):
    async def run():
        database = Postgres(postgres.new_database())
        await database.run_maintenance(partial(runner.upgrade, revision="0007"))
        replica = await database.connect()
        try:
            async with asyncio.timeout(60):
                async with replica.transaction():
                    await replica.execute("SELECT FROM workers")
                    migration = asyncio.create_task(database.migrate())
                    while not await replica.fetchval(WAITING_FOR, "workers"):  # noqa: ASYNC110
                        await asyncio.sleep(0.01)
                    await replica.execute("SELECT FROM sandboxes")
                await migration
            assert await database.run_maintenance(schema_revision) == SCHEMA
        finally:
            await replica.close()
            await database.close()

    asyncio.run(run())
