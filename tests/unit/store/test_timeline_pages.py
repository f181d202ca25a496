"""On both databases, a timeline's pages hold the same entries and gaps in either direction."""

import random
from dataclasses import replace
from datetime import UTC, datetime

from sqlalchemy import delete
from sqlmodel import col

from hullbox.domain.timeline.entries import Entry, NewEntry
from hullbox.engine.timeline import pages
from hullbox.engine.timeline.pages import PageQuery, read_page
from hullbox.store.tables import TimelineEntryRow
from hullbox.store.timeline.reading import TimelineStore
from hullbox.store.timeline.writers import TimelineWriterStore

LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)
KINDS = dict(enumerate(["file", "command", "file"] * 10, 1))
TRIMMED = {1, 2, 3, 9, 14, 15, 16, 29, 30}


async def now():
    return datetime.now(UTC)


async def read_all(database, query):
    """Return the numbers of the entries on all pages, with those that a gap stands for as negative ones."""
    numbers = []
    while True:
        page = await read_page(TimelineStore(database), "t", "s", query, now)
        assert len(page.entries) <= query.limit
        for one in page.entries:
            in_gap = [-one.number + offset for offset in range(one.entry.fields.get("entries", 0))]
            numbers += (in_gap if query.newest_first else in_gap[::-1]) or [one.number]
        if page.next is None:
            return numbers
        query = replace(query, before=page.next) if query.newest_first else replace(query, after=page.next)


def test_every_entry_between_two_numbers_is_read_or_counted_in_a_gap_once(on_database, monkeypatch):
    monkeypatch.setattr(pages, "_BATCH", 3)
    monkeypatch.setattr(pages, "_MAX_SEARCHED_ENTRIES", 7)
    choose = random.Random(1).choice

    async def scenario(database, *_):
        entries = [NewEntry("t", "s", Entry(LONG_AGO, kind, "done")) for kind in KINDS.values()]
        await TimelineWriterStore(database, "").add(entries, LONG_AGO)
        assert await read_all(database, PageQuery(4, before=99, newest_first=True)) == list(KINDS)[::-1]
        trim = delete(TimelineEntryRow).where(col(TimelineEntryRow.number).in_(TRIMMED))
        await database.write(lambda connection: connection.execute(trim))

        for _ in range(25):
            before = choose([None, None, 0, 3, 15, 16, 20, 99])
            query = PageQuery(choose([1, 2, 5, 50]), choose([0, 0, 2, 14]), before, choose([(), {"command"}]))
            expected = [
                -number if number in TRIMMED else number
                for number, kind in KINDS.items()
                if query.after < number < (99 if before is None else before)
                and (number in TRIMMED or kind in (query.kinds or KINDS.values()))
            ]
            assert await read_all(database, query) == expected, query
            assert await read_all(database, replace(query, newest_first=True)) == expected[::-1], query

    on_database(scenario)
