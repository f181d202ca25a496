"""Both databases search and sort sandboxes in the same way."""

import asyncio
import random
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

from sqlalchemy import Engine, event, update

from hullbox.domain.lifecycle import Cause, Downtime, State
from hullbox.domain.machine import Machine, Size
from hullbox.domain.sandbox import SandboxQuery, SandboxSort
from hullbox.domain.team import Team
from hullbox.store import sandbox_listing
from hullbox.store.backends.sqlite import Sqlite
from hullbox.store.sandbox_listing import SandboxListing
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.tables import LabelRow
from hullbox.store.teams import TeamStore
from tests.harness.records import NOW, a_sandbox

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
        for sort in SandboxSort:
            for ascending in (True, False):
                query = SandboxQuery(4, sort=sort, ascending=ascending)
                listed = []
                while page := await SandboxListing(database).find("t", query):
                    listed += page
                    query = replace(query, after=sort.position_of(page[-1]))
                assert listed == sorted(sandboxes, key=sort.position_of, reverse=not ascending), sort

    on_database(scenario)


def test_listing_the_running_sandboxes_takes_no_more_steps_when_more_are_suspended(tmp_path):
    """This counts the instructions that SQLite runs for the store's own statements."""

    async def steps_after_adding(database, count):
        statements = []
        steps = []

        def remember(connection, cursor, statement, parameters, *_):
            statements.append((statement, parameters))

        for _ in range(count):
            await SandboxStore(database).add(a_sandbox(state=State.SUSPENDED, downtime=Downtime(Cause.REQUEST, NOW)))
        event.listen(Engine, "before_cursor_execute", remember)
        try:
            for query in (SandboxQuery(5, owner_paused=False), SandboxQuery(5, state=State.RUNNING)):
                assert len(await SandboxListing(database).find("t", query)) == 1
                assert await SandboxListing(database).count("t", query) == 1
        finally:
            event.remove(Engine, "before_cursor_execute", remember)
        with closing(sqlite3.connect(tmp_path / "db")) as connection:
            connection.set_progress_handler(lambda: steps.append(1), 1)
            for statement, parameters in statements:
                connection.execute(statement, parameters).fetchall()
        return len(steps)

    async def scenario():
        database = Sqlite(tmp_path / "db")
        try:
            await database.migrate()
            await TeamStore(database).add(Team("t", "team", {}, NOW))
            await SandboxStore(database).add(a_sandbox())
            assert 0 < await steps_after_adding(database, 2) == await steps_after_adding(database, 20)
        finally:
            await database.close()

    asyncio.run(scenario())
