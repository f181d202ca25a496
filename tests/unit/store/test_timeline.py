"""On both databases, every reader of a timeline sees the same numbers, whatever else is going on."""

import asyncio
from datetime import UTC, datetime, timedelta

from hullbox.domain.network.egress import AuditRecord
from hullbox.domain.sandboxes.sandbox import Event
from hullbox.domain.timeline.entries import Entry, NewEntry
from hullbox.store.network.audit import AuditStore
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.teams import TeamStore
from hullbox.store.timeline.reading import TimelineStore
from hullbox.store.timeline.trimming import TimelineTrimStore
from hullbox.store.timeline.writers import TimelineWriterStore
from tests.harness.records import a_sandbox

LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


async def read_on(database, sandbox_id, entries):
    store = TimelineStore(database)
    await store.number_new_entries("t", sandbox_id, datetime.now(UTC))
    entries += await store.numbered_entries(sandbox_id, entries[-1].number if entries else 0, 1000)
    return entries


def test_readers_agree_and_miss_nothing_while_others_write(on_database):
    async def scenario(*databases):
        async def write_and_read(name, database):
            seen = []
            for number in range(20):
                entry = Entry(datetime.now(UTC), "file", f"{name} {number}", {"path": "\0é"})
                await TimelineWriterStore(database, str(name)).add([NewEntry("t", "s", entry)], entry.at)
                await read_on(database, "s", seen)
            return seen

        seen_by_each = await asyncio.gather(*(write_and_read(*pair) for pair in enumerate(databases)))
        final = await read_on(databases[0], "s", [])
        assert [one.number for one in final] == list(range(1, 81))
        assert (len({one.entry.action for one in final}), final[0].entry.fields) == (80, {"path": "\0é"})
        assert all(seen == final[: len(seen)] for seen in seen_by_each)

    on_database(scenario)


def test_every_entry_is_read_or_counted_in_a_gap_while_others_trim(on_database):
    async def scenario(writer, reader, trimmer, other_trimmer):
        entries = [NewEntry("t", "s", Entry(LONG_AGO + timedelta(seconds=n), "file", str(n))) for n in range(900)]
        await TimelineWriterStore(writer, "").add(entries, LONG_AGO)
        before = LONG_AGO + timedelta(seconds=700)
        trims = [TimelineTrimStore(database).trim("t", before, 0) for database in (trimmer, other_trimmer)]
        await asyncio.gather(read_on(reader, "s", []), *trims)
        gap, *kept = await read_on(reader, "s", [])
        assert (gap.entry.fields, [one.entry.action for one in kept]) == (
            {"entries": 700},
            [str(n) for n in range(700, 900)],
        )
        store = TimelineTrimStore(trimmer)
        await store.trim("t", LONG_AGO, (await store.usage(None))["t"].size_bytes)
        await store.forget_empty_timelines()
        assert await TimelineStore(reader).team_of("s") is None

    on_database(scenario)


def test_events_audit_records_crashes_and_turning_off_each_make_one_entry(on_database):
    async def scenario(database, *others):
        sandbox = a_sandbox(env={"KEY": "hunter2"})
        await SandboxStore(database).add(sandbox, Event(LONG_AGO, "info", "Sandbox created", kind="created"))
        await SandboxStore(database).add_event(sandbox.id, Event(LONG_AGO, "warn", "It printed hunter2"))
        details = {"path": "/bot-token-of-a-command", "added_later": 200}
        record = AuditRecord("uid", LONG_AGO, "t", sandbox.id, "request", "allow", "a.test", details=details)
        for _ in range(2):
            await AuditStore(database).add([record])
        await TimelineWriterStore(database, "dead").add([], LONG_AGO)
        await asyncio.gather(*(TimelineWriterStore(other, "alive").mark_crash("dead") for other in others))
        for _ in range(2):
            await TeamStore(database).amend_timeline("t", {"level": "off"})
        _, note, egress, crash, off = [one.entry for one in await read_on(database, sandbox.id, [])]
        assert note.fields["message"] == "It printed [masked:KEY]"
        assert egress.fields == {"traffic": "request", "host": "a.test", "count": 1, "added_later": 200}
        assert (crash.fields, off.action) == ({"since": "2020-01-01T00:00:00.000Z"}, "turned_off")

    on_database(scenario)
