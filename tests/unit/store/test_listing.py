"""Both databases search and sort sandboxes in the same way."""

import asyncio
import random
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import product

import pytest
from sqlalchemy import insert, update

from hullbox.domain.sandboxes.lifecycle import Cause, Downtime, State
from hullbox.domain.sandboxes.machine import Machine, Size
from hullbox.domain.sandboxes.sandbox import SandboxQuery, SandboxSort
from hullbox.domain.team import Team
from hullbox.store import sandbox_listing
from hullbox.store.backends.postgres import Postgres
from hullbox.store.backends.sqlite import Sqlite
from hullbox.store.mapping.sandboxes import all_columns
from hullbox.store.rules import quotas
from hullbox.store.sandbox_listing import SandboxListing
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.tables import LabelRow, SandboxRow
from hullbox.store.teams import TeamStore
from tests.harness.records import NOW, a_sandbox
from tests.harness.statements import count_steps, recorded_statements

SANDBOXES = [
    a_sandbox(id="i" + "0" * 17 + "xyz", name="my_app", metadata={"Straße": "ΟΔΟΣ Écrit", "share": "100%"}),
    a_sandbox(
        id="i" + "1" * 20, name="myxapp", template_name="python", metadata={"path": "C:\\a/b", "q": 'it\'s "so"'}
    ),
    a_sandbox(id="i" + "2" * 20, template_name="", template_id="fedcba"),
]
FOUND_BY = {
    "0XY": [0],
    "MY": [0, 1],
    "y_a": [0],
    "_": [0],
    "%": [0],
    "1%0": [],
    "PYTH": [1],
    "dcb": [2],
    "STRASSE": [0],
    "οδος": [0],
    "e\u0301CRIT": [0],
    "share=10": [0],
    "share=ο": [],  # noqa: RUF001
    "\\": [1],
    ":\\a/": [1],
    "/": [1],
    '\'s "so"': [1],
    "my python path": [1],
    "python share": [],
    "\0": [],
    "u00": [],
}


async def assert_all_are_found(listing):
    for text, numbers in FOUND_BY.items():
        found = await listing.find("t", SandboxQuery(9, words=tuple(text.split()), ascending=True))
        assert found == [SANDBOXES[number] for number in numbers], text


def test_a_search_takes_its_words_as_text_in_any_case(on_database, monkeypatch):
    async def scenario(database, *_):
        for sandbox in SANDBOXES:
            await SandboxStore(database).add(sandbox)
        listing = SandboxListing(database)
        await assert_all_are_found(listing)

        await database.write(lambda connection: connection.execute(update(LabelRow).values(search_text=None)))
        monkeypatch.setattr(sandbox_listing, "_FILLED_AT_ONCE", 1)
        await listing.fill_search_texts()
        await assert_all_are_found(listing)

    on_database(scenario)


def test_the_pages_of_every_sort_hold_each_sandbox_once_and_in_order(on_database):
    choose = random.Random(1).choice
    sandboxes = [
        a_sandbox(
            name=choose([None, f"{choose(['a-z', 'a.b', 'a_c', 'ab', 'z'])}{number}"]),
            template_name=choose(["", "a-z", "ab", "z"]),
            state=choose([State.RUNNING, State.PAUSED, State.SUSPENDED]),
            machine=Machine("base", Size(1, choose([512, 1024, 10240]))),
            created_at=NOW + timedelta(seconds=choose(range(3))),
            started_at=NOW + timedelta(seconds=choose(range(3))),
        )
        for number in range(30)
    ]

    async def scenario(database, *_):
        for sandbox in sandboxes:
            await SandboxStore(database).add(sandbox)
        for sort, ascending, state in product(SandboxSort, (True, False), (None, State.SUSPENDED, State.PAUSED)):
            query = SandboxQuery(4, sort=sort, ascending=ascending, state=state)
            listed = []
            while page := await SandboxListing(database).find("t", query):
                listed += page
                query = replace(query, after=sort.position_of(page[-1]))
            wanted = [sandbox for sandbox in sandboxes if state in (None, sandbox.state)]
            assert listed == sorted(wanted, key=sort.position_of, reverse=not ascending), query

    on_database(scenario)


async def add_team_with_a_running_sandbox(database):
    await database.migrate()
    await TeamStore(database).add(Team("t", "team", {}, NOW))
    await SandboxStore(database).add(a_sandbox())


@pytest.fixture
def runner():
    with asyncio.Runner() as on_real_time:
        yield on_real_time


@pytest.fixture
def sqlite(tmp_path, runner):
    database = Sqlite(tmp_path / "db")
    runner.run(add_team_with_a_running_sandbox(database))
    yield database
    runner.run(database.close())


def a_suspended(number):
    return a_sandbox(id=f"i{number:020}", state=State.SUSPENDED, downtime=Downtime(Cause.REQUEST, NOW))


async def add_suspended(database, numbers):
    rows = [all_columns(a_suspended(number)) for number in numbers]
    await database.write(lambda connection: connection.execute(insert(SandboxRow), rows))


def sorted_pages(middle):
    """Yield the query for a first page and for one that follows that sandbox, in each order."""
    for sort, ascending in product(SandboxSort, (True, False)):
        for after in (None, sort.position_of(middle)):
            yield SandboxQuery(5, sort=sort, ascending=ascending, after=after)


async def test_listing_the_running_sandboxes_takes_no_more_steps_when_more_are_suspended(sqlite, tmp_path):
    async def steps_with(numbers):
        await add_suspended(sqlite, numbers)
        with recorded_statements() as statements:
            for query in (SandboxQuery(5, owner_paused=False), SandboxQuery(5, state=State.RUNNING)):
                assert len(await SandboxListing(sqlite).find("t", query)) == 1
                assert await SandboxListing(sqlite).count("t", query) == 1
        return count_steps(tmp_path / "db", statements)

    assert 0 < await steps_with(range(2)) == await steps_with(range(2, 22))


async def test_finding_a_rare_label_and_checking_a_quota_take_no_more_steps_when_more_are_suspended(sqlite, tmp_path):
    async def steps_with(numbers):
        await add_suspended(sqlite, numbers)
        with recorded_statements() as statements:
            for sort, owner_paused in product(SandboxSort, (None, False)):
                query = SandboxQuery(5, metadata={"user": "ann"}, sort=sort, owner_paused=owner_paused)
                assert [sandbox.id for sandbox in await SandboxListing(sqlite).find("t", query)] == [labelled.id]
                assert await SandboxListing(sqlite).count("t", query) == 1
            await sqlite.write(partial(quotas.require_room_for_vm, sandbox=a_sandbox(), is_new=True))
        return count_steps(tmp_path / "db", statements)

    labelled = a_sandbox(id="i" + "a" * 20, metadata={"user": "ann"})
    await SandboxStore(sqlite).add(labelled)
    await TeamStore(sqlite).amend_quota("t", {"running_sandboxes": 10})
    assert 0 < await steps_with(range(2)) == await steps_with(range(2, 200))


@pytest.mark.parametrize("most", [0, 1, 2])
def test_a_common_label_and_a_rare_one_give_the_same_list(on_database, monkeypatch, most):
    async def scenario(database, *_):
        await TeamStore(database).add(Team("u", "other", {}, NOW))
        for letter, team_id, tier in (("a", "t", "1"), ("b", "t", "2"), ("c", "u", "1")):
            sandbox = a_sandbox(id="i" + letter * 20, team_id=team_id, metadata={"app": "x", "tier": tier})
            await SandboxStore(database).add(sandbox)
        for tier, letter in (("1", "a"), ("2", "b")):
            found = await SandboxListing(database).find("t", SandboxQuery(5, metadata={"app": "x", "tier": tier}))
            assert [sandbox.id for sandbox in found] == ["i" + letter * 20]

    monkeypatch.setattr(sandbox_listing, "MAX_WITH_RARE_LABEL", most)
    on_database(scenario)


async def test_a_page_of_any_sort_takes_no_more_steps_when_more_are_suspended(sqlite, tmp_path):
    async def steps_of(query):
        with recorded_statements() as statements:
            assert len(await SandboxListing(sqlite).find("t", query)) == 5
        return count_steps(tmp_path / "db", statements)

    await add_suspended(sqlite, range(290, 310))
    before = [(query, await steps_of(query)) for query in sorted_pages(a_suspended(300))]
    await add_suspended(sqlite, [*range(290), *range(310, 600)])
    for query, steps in before:
        assert await steps_of(query) < 1.1 * steps, query


async def test_postgresql_reads_few_rows_for_a_page_of_any_sort(postgres, runner):
    def rows_read(plan):
        own = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
        return max([own, *map(rows_read, plan.get("Plans", []))])

    database = Postgres(postgres.new_database())
    try:
        await add_team_with_a_running_sandbox(database)
        await add_suspended(database, range(2000))
        await database.write(lambda connection: connection.exec_driver_sql("ANALYZE sandboxes"))
        for query in sorted_pages(a_suspended(1000)):
            with recorded_statements() as statements:
                await SandboxListing(database).find("t", query)
            [(statement, parameters)] = statements
            async with database.reading() as session:
                connection = await session.connection()
                plans = await connection.exec_driver_sql(f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}", parameters)
            assert rows_read(plans.scalar_one()[0]["Plan"]) < 50, query
    finally:
        await database.close()
