import asyncio

from hullbox.domain.keys import hash_api_key, new_api_key
from hullbox.store.database import Database
from hullbox.store.teams import TeamStore


def key_of_another_team(server):
    async def add(key):
        database = Database(server.layout.database)
        await TeamStore(database).set_key("another", "another", hash_api_key(key))
        await database.close()
        return key

    return asyncio.run(add(new_api_key()))
