"""SQLite's daily sums give the reports that the meters themselves give, in a time that does not grow with them."""

import asyncio
import random
import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace
from unittest import mock

import pytest
import time_machine
from sqlalchemy import create_engine

from hullbox.domain.metering.report import ConsumptionQuery, Grouping
from hullbox.domain.metering.traffic import TrafficCount
from hullbox.store.backends.postgres import Postgres
from hullbox.store.backends.sqlite import Sqlite
from hullbox.store.backups import copying
from hullbox.store.backups.editing import CopiedRecords
from hullbox.store.metering import daily_sums, meters
from hullbox.store.metering.meters import Rates, from_ms, now_ms
from hullbox.store.metering.reading import read_report
from hullbox.store.metering.upkeep import MeterStore
from hullbox.store.migrations.runner import upgrade
from tests.harness.records import NOW
from tests.harness.statements import count_steps, recorded_statements

DAY = timedelta(days=1)
DAY_MS = daily_sums.DAY_MS


@pytest.fixture
def date():
    with time_machine.travel(NOW, tick=False) as traveller:
        yield traveller


@pytest.fixture
def runner():
    with asyncio.Runner() as on_real_time:
        yield on_real_time


@pytest.fixture
def database(tmp_path, runner):
    opened = Sqlite(tmp_path / "db")
    yield opened
    runner.run(opened.close())


class History:
    """Makes random changes to meters, and asks random questions about them."""

    def __init__(self, seed, date):
        self.random = random.Random(seed)
        self.date = date
        self.moments = [now_ms()]
        self.traffic = {}

    def moment(self):
        """Return a time that is often at or beside a change or a midnight, where mistakes would be."""
        near = self.random.choice(self.moments)
        near = self.random.choice([near, near, now_ms(), near - near % DAY_MS, near - near % DAY_MS + DAY_MS])
        return near + self.random.choice([0, 0, 0, 1, -1, self.random.randrange(-DAY_MS, DAY_MS)])

    def rates(self):
        choose = self.random.choice
        return choose(
            [Rates(), Rates(2, 512, 9), Rates(0, 256, 9), Rates(0, 0, 9, 512), Rates(volume_mib=choose([1, 7]))]
        )

    def change_meter(self, connection):
        choose = self.random.choice
        meter_id = f"m{self.random.randrange(30)}"
        if meter := meters.lock(connection, meter_id):
            late = choose([None, None, self.moment()])
            meters.set_rates(connection, meter, self.rates(), at_ms=late, is_vm_lost=choose([False, False, True]))
            return
        owners = {"team_id": choose("tu"), "template_id": choose(["a", "b", None]), "key_id": choose(["k", "l", None])}
        names = {"team_name": choose("xy"), "template_name": choose(["p", "é", None]), "key_name": choose(["c", None])}
        resource = SimpleNamespace(id=meter_id, **owners, **names, **self.rates()._asdict())
        kind = choose(["sandbox", "build", "volume"])
        meters.start(connection, kind, resource, is_counted=kind != "volume" and choose([True, False]))

    async def make_changes(self, database, count, *, may_purge=True):
        choose = self.random.choice
        for _ in range(count):
            step_ms = choose([0, 1, 5000, 100_000, 5 * 3_600_000, DAY_MS - now_ms() % DAY_MS, 2 * DAY_MS, -DAY_MS])
            self.date.shift(timedelta(milliseconds=step_ms))
            self.moments.append(now_ms())
            kind = self.random.randrange(30)
            if kind == 0 and may_purge:
                await MeterStore(database).purge(from_ms(self.moment()) - 3 * DAY)
            elif kind == 1:
                await CopiedRecords(database).skip_usage_since(from_ms(self.moment()))
            elif kind < 5:
                seen = f"UPDATE meters SET seen_ms = {now_ms()} WHERE seen_ms < {now_ms()}"
                await database.write(lambda connection, seen=seen: connection.exec_driver_sql(seen))
            elif kind < 11:
                # Its meter may not have started yet, or may have been purged.
                name = f"c{self.random.randrange(25)}"
                old = self.traffic.get(name) or TrafficCount(name, f"m{name[1:]}", from_ms(self.moment()), 0, 0)
                self.traffic[name] = replace(old, sent_bytes=old.sent_bytes + 3, received_bytes=old.received_bytes + 5)
                await MeterStore(database).add_traffic([self.traffic[name]])
            else:
                await database.write(self.change_meter)

    async def compare_reports(self, database, count, reference=None):
        choose = self.random.choice
        row_count = 0
        for _ in range(count):
            query = ConsumptionQuery(
                *map(from_ms, sorted([self.moment(), self.moment()])),
                team_id=choose([None, None, "t"]),
                key_id=choose([None, None, "k"]),
                grouping=Grouping(*(choose([True, False]) for _ in range(3))),
                bucket=choose([None, DAY]),
            )
            with recorded_statements() as statements:
                summed = await read_report(database, query)
            assert all("meter_days" in statement for statement, _ in statements)
            with mock.patch.object(daily_sums, "read", return_value=None):
                assert summed == await read_report(reference or database, query), query
            row_count += len(summed.rows)
        assert row_count > 0


@pytest.mark.parametrize("seed", range(3))
async def test_the_sums_give_the_same_reports_as_the_meters(database, date, seed):
    await database.migrate()
    history = History(seed, date)
    for _ in range(4):
        await history.make_changes(database, 50)
        await history.compare_reports(database, 12)


async def test_an_upgrade_sums_what_is_stored(database, date, tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path / 'db'}")
    with engine.begin() as connection:
        upgrade(connection, "0025")
    engine.dispose()
    history = History(100, date)
    await history.make_changes(database, 100, may_purge=False)
    await database.migrate()
    await history.compare_reports(database, 12)
    await history.make_changes(database, 50)
    await history.compare_reports(database, 12)


async def test_a_backup_of_postgresql_gives_its_reports(postgres, database, date, tmp_path):
    source = Postgres(postgres.new_database())
    try:
        await source.migrate()
        history = History(200, date)
        await history.make_changes(source, 100)
        await copying.copy_from_postgres(source, tmp_path / "db")
        await history.compare_reports(database, 12, reference=source)
    finally:
        await source.close()


async def test_a_purge_leaves_no_sum_of_what_it_has_deleted(database, date, tmp_path):
    await database.migrate()
    await History(300, date).make_changes(database, 60)
    date.shift(100 * DAY)
    await database.write(lambda connection: [meters.stop(connection, f"m{number}") for number in range(30)])
    await MeterStore(database).purge(from_ms(now_ms() + 1))
    with closing(sqlite3.connect(tmp_path / "db")) as connection:
        assert connection.execute("SELECT * FROM meter_days").fetchall() == []


async def test_a_report_that_needs_too_many_sums_is_made_from_the_meters(database, date, monkeypatch):
    await database.migrate()
    await History(400, date).make_changes(database, 40)
    query = ConsumptionQuery(NOW, from_ms(now_ms()), bucket=DAY)
    expected = await read_report(database, query)
    monkeypatch.setattr(daily_sums, "MAX_SUMS", 2)
    assert len(expected.rows) > 2
    assert await read_report(database, query) == expected


async def test_the_month_so_far_takes_no_more_steps_with_more_sandboxes(database, date, tmp_path):
    def run_and_suspend(connection, number):
        sandbox = SimpleNamespace(id=f"m{number}", team_id="t", team_name="team", **Rates(2, 512, 9)._asdict())
        meters.start(connection, "sandbox", sandbox, is_counted=True)
        date.shift(1)
        meters.set_rates(connection, meters.lock(connection, sandbox.id), Rates(0, 0, 9, 512))

    async def steps_with(numbers):
        await database.write(lambda connection: [run_and_suspend(connection, number) for number in numbers])
        await MeterStore(database).add_traffic([TrafficCount(f"c{one}", f"m{one}", NOW, 1, 2) for one in numbers])
        date.shift(1)
        month = NOW.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
        with recorded_statements() as statements:
            report = await read_report(database, ConsumptionQuery(month, from_ms(now_ms()), team_id="t"))
        assert report.total.sandboxes == report.total.egress_sent_bytes == numbers.stop
        return count_steps(tmp_path / "db", statements)

    await database.migrate()
    assert 0 < await steps_with(range(2)) == await steps_with(range(2, 50))
