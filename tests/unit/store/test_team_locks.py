"""On PostgreSQL, storing the intent to create waits for the team's other changes only if the team has a quota."""

import asyncio
from dataclasses import replace

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from hullbox.domain.sandboxes.lifecycle import Intent
from hullbox.domain.sandboxes.sandbox import Event
from hullbox.store.rules import quotas
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.teams import TeamStore
from tests.harness.records import NOW, a_sandbox
from tests.harness.statements import recorded_statements
from tests.harness.waiting import PATIENCE_SECONDS

pytestmark = pytest.mark.parametrize("on_database", ["postgresql"], indirect=True)


def test_a_team_without_a_quota_can_begin_a_create_while_it_is_locked(on_database):
    async def scenario(first, second, *_):
        sandbox = a_sandbox(intent=Intent.CREATE)
        async with first.writing(locks_its_rows=True) as session:
            await (await session.connection()).run_sync(quotas.lock_team, "t")
            await asyncio.wait_for(SandboxStore(second).add(sandbox), PATIENCE_SECONDS)
        assert await SandboxStore(first).get(sandbox.id) == sandbox

    on_database(scenario)


def test_completing_a_create_holds_the_teams_lock_for_one_statement(on_database):
    async def scenario(database, *_):
        store, sandbox = SandboxStore(database), a_sandbox(intent=Intent.CREATE)
        created = Event(NOW, "info", "Sandbox created", kind="created")
        await store.add(sandbox)
        with recorded_statements() as statements:
            await store.save(replace(sandbox, intent=None), created)
        locks_team = ["FROM teams" in sql and sql.endswith("FOR NO KEY UPDATE") for sql, _ in statements]
        assert locks_team == [False, False, False, True, False]
        assert await store.events(sandbox.id) == [created]

    on_database(scenario)


def test_a_quota_cannot_be_set_until_such_a_create_has_committed(on_database):
    async def scenario(first, second, *_):
        async with first.writing(locks_its_rows=True) as session:
            assert await (await session.connection()).run_sync(quotas.pin_if_unlimited, "t")
            with pytest.raises(DBAPIError, match="could not obtain lock"):
                await second.write(lambda connection: connection.execute(text("SELECT FROM teams FOR UPDATE NOWAIT")))
        await TeamStore(second).amend_quota("t", {"vcpus": 6})
        assert not await first.write(lambda connection: quotas.pin_if_unlimited(connection, "t"))

    on_database(scenario)
