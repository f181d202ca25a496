"""A request to a sandbox reads its record from SQLite only after a commit, and never sees an old one."""

from dataclasses import replace
from unittest import mock

import pytest

from hullbox.domain.errors import SandboxNotFoundError
from hullbox.engine.sandboxes.cache import SandboxCache
from hullbox.store.backends.sqlite import Sqlite
from hullbox.store.sandboxes import SandboxStore
from tests.harness.in_memory.installation import TEAM


@pytest.fixture
def store(installation, runner):
    """This store has connections of its own, as another process would."""
    database = Sqlite(installation.layout.database)
    yield SandboxStore(database)
    runner.run(database.close())


async def test_a_record_is_read_once_until_something_is_committed(installation, store, clock):
    sandbox = await installation.create()
    await clock.advance(5)
    cache = SandboxCache(store, is_enabled=False)
    with mock.patch.object(store, "get", wraps=store.get) as read, clock.standing_still():
        assert [(await cache.get(sandbox.id)).name for _ in range(3)] == [None] * 3
        assert read.call_count == 1
        await store.save(replace(sandbox, name="renamed"), None)
        assert (await cache.get(sandbox.id)).name == "renamed"


async def test_a_commit_during_the_read_is_seen_by_the_next_request(installation, store):
    sandbox = await installation.create()
    cache = SandboxCache(store, is_enabled=False)

    async def read_and_be_overtaken(_):
        with mock.patch.object(store, "get", SandboxStore.get.__get__(store)):
            await store.save(replace(sandbox, name="renamed"), None)
            await cache.get(sandbox.id)
        return sandbox

    with mock.patch.object(store, "get", read_and_be_overtaken):
        await cache.get(sandbox.id)
    assert (await cache.get(sandbox.id)).name == "renamed"


async def test_a_deleted_sandbox_gets_no_more_traffic(installation):
    sandbox = await installation.create()
    sandboxes = installation.engine.sandboxes
    await sandboxes.get_for_traffic(sandbox.id)
    await sandboxes.kill(TEAM, sandbox.id)
    with pytest.raises(SandboxNotFoundError):
        await sandboxes.get_for_traffic(sandbox.id)
