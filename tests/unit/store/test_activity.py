"""On both databases, a team's activity agrees with a plain count of what happened."""

import math
import random
from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
import time_machine
from sqlalchemy import update

from hullbox.domain.sandboxes.lifecycle import State
from hullbox.store.metering.activity import read_activity
from hullbox.store.metering.upkeep import MeterStore
from hullbox.store.sandboxes import SandboxStore
from hullbox.store.tables import MeterRow
from tests.harness.records import NOW, a_sandbox

STEP_SECONDS = 10


@pytest.fixture
def date():
    with time_machine.travel(NOW, tick=False) as traveller:
        yield traveller


def percentile(values, percent):
    timed = sorted(value for value in values if value is not None)
    return timed[math.ceil(len(timed) * percent / 100) - 1] if timed else None


def test_a_random_history_is_counted_exactly(on_database, date):
    choose = random.Random(3).choice

    async def scenario(database, *_):
        store = SandboxStore(database)
        await store.add(a_sandbox(build_id="not counted", create_ms=1))
        live = {}
        counts, times = defaultdict(list), defaultdict(list)
        running = 0
        for _ in range(150):
            date.shift(1)
            step = int(datetime.now(UTC).timestamp()) // STEP_SECONDS
            counts[step].append(running)
            change = (
                choose(["create", "create", "delete", "grow", State.RUNNING, State.PAUSED, State.SUSPENDED])
                if live
                else "create"
            )
            if change == "create":
                sandbox = a_sandbox(create_ms=choose([None, *range(1, 9)]))
                times[step].append(sandbox.create_ms)
                live[sandbox.id] = sandbox
                await store.add(sandbox)
            elif change == "delete":
                await store.mark_deleted(live.pop(choose(list(live))).id, NOW)
            else:
                old = live[choose(list(live))]
                live[old.id] = (
                    replace(old, disk_mib=old.disk_mib + 1) if change == "grow" else replace(old, state=change)
                )
                await store.save(live[old.id], None)
            running = sum(sandbox.state == State.RUNNING for sandbox in live.values())
            counts[step].append(running)

        samples = await read_activity(database, "t", 100, STEP_SECONDS)
        assert [tuple(vars(sample).values()) for sample in samples] == [
            (
                datetime.fromtimestamp(step * STEP_SECONDS, UTC),
                max(counts[step]),
                len(times[step]),
                percentile(times[step], 50),
                percentile(times[step], 90),
            )
            for step in list(counts)[-11:]
        ]

    on_database(scenario)


def test_a_sandbox_from_before_the_meters_counts_until_it_was_last_seen(on_database, date):
    async def scenario(database, *_):
        sandbox = a_sandbox()
        await SandboxStore(database).add(sandbox)
        await database.write(lambda connection: connection.execute(update(MeterRow).values(counted_ms=None)))
        await MeterStore(database).confirm_vms({sandbox.id: State.RUNNING}, NOW + timedelta(seconds=120))
        date.shift(360)
        samples = await read_activity(database, "t", 360, 60)
        assert [(sample.running, sample.starts) for sample in samples] == [(1, 0)] * 3 + [(0, 0)] * 4

    on_database(scenario)
