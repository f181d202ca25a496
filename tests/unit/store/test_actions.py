"""The action log's store works on both databases, from several processes, and a page's work is bounded."""

import asyncio
import random
from dataclasses import replace
from datetime import timedelta
from functools import partial
from unittest import mock

from hullbox.domain.actions import ActionQuery, ActionRecord, Actor, Result, safe_text
from hullbox.store import actions
from hullbox.store.actions import ActionStore
from hullbox.store.backends.sqlite import Sqlite
from tests.harness.records import NOW
from tests.harness.statements import count_steps, recorded_statements


def record(number, **fields):
    """Three records in a row have the same time."""
    defaults = {"action": "sandbox.create", "result": Result.SUCCEEDED, "actor": Actor("k", "ci", "t", "team")}
    return ActionRecord(f"act_{number:028x}", NOW + timedelta(seconds=number // 3), **defaults | fields)


async def all_pages(store, query):
    records = []
    while True:
        page = await store.find(query)
        assert len(page.records) <= query.limit
        records += page.records
        if page.next is None:
            return records
        query = replace(query, after=page.next)


def test_paging_finds_exactly_what_matches(on_database):
    choices = random.Random(2)
    values = {"target": ["a", "b", "c"], "team_name": ["red", "blue"], "result": [Result.SUCCEEDED, Result.FAILED]}
    records = [record(number, **{name: choices.choice(values[name]) for name in values}) for number in range(60)]

    async def scenario(one, other, *_):
        await asyncio.gather(ActionStore(one).put(records[::2]), ActionStore(other).put(records[1::2]))
        for _ in range(15):
            filters = {
                name: choices.choice(values[name]) for name in choices.sample(list(values), choices.randrange(4))
            }
            since, until = (NOW + timedelta(seconds=choices.randrange(*span)) for span in ((0, 8), (12, 22)))
            query = ActionQuery(**filters, since=since, until=until, limit=6, oldest_first=choices.random() < 0.5)
            expected = [one for one in records if filters.items() <= vars(one).items() and since <= one.at < until]
            assert await all_pages(ActionStore(other), query) == expected[:: 1 if query.oldest_first else -1]

    with mock.patch.object(actions, "MAX_SCANNED_ROWS", 9):
        on_database(scenario)


def test_a_record_that_is_stored_again_gets_its_outcome_and_keeps_its_target(on_database):
    created = record(1, target="a", target_name=safe_text("\0\ud800"), details={"name": safe_text("\0")})
    interrupted = replace(created, result=Result.INTERRUPTED)

    async def scenario(one, other, *_):
        await one.write(partial(actions.add_unless_stored, created))
        await ActionStore(other).put([replace(interrupted, target=None, target_name=None)])
        await one.write(partial(actions.add_unless_stored, created))
        assert await all_pages(ActionStore(one), ActionQuery()) == [interrupted]

    on_database(scenario)


def test_a_purge_limits_each_group_by_itself_and_deletes_what_is_old(on_database):
    old = [record(0, action="key.create")]
    quiet = [record(3, action="key.create"), record(4, team_id="quiet"), record(5, result=Result.REFUSED)]
    busy = [record(number, team_id="busy") for number in range(10, 20)]
    flood = [record(number, result=Result.REFUSED, actor=None) for number in range(20, 30)]

    async def scenario(one, other, *_):
        await ActionStore(one).put([*old, *quiet, *busy, *flood])
        await asyncio.gather(*(ActionStore(each).purge(NOW + timedelta(seconds=1), 4, 2) for each in (one, other)))
        assert await all_pages(ActionStore(one), ActionQuery(oldest_first=True)) == [*quiet, *busy[-4:], *flood[-2:]]

    on_database(scenario)


def test_a_page_takes_no_more_steps_in_a_larger_table(tmp_path):
    middle = record(150)
    queries = [ActionQuery(limit=5, **{name: "none"}) for name in actions.FILTER_COLUMNS]
    queries += [
        ActionQuery(limit=5),
        ActionQuery(limit=5, key_id="k", result=Result.FAILED),
        ActionQuery(limit=5, action="sandbox.create", after=(middle.at, middle.id), until=NOW + timedelta(days=1)),
    ]

    async def steps_with(database, numbers):
        await ActionStore(database).put([record(number) for number in numbers])
        with recorded_statements() as statements:
            for query in queries:
                await ActionStore(database).find(query)
        return count_steps(tmp_path / "db", statements)

    async def scenario():
        database = Sqlite(tmp_path / "db")
        try:
            await database.migrate()
            small = await steps_with(database, range(300))
            assert 0 < await steps_with(database, range(300, 1500)) < small * 1.1
        finally:
            await database.close()

    with mock.patch.object(actions, "MAX_SCANNED_ROWS", 20):
        asyncio.run(scenario())
