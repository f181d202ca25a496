"""The routes for charts: a team's sandboxes over time, and the room that the workers had."""

import asyncio
from datetime import datetime
from itertools import groupby, pairwise

import pytest

from hullbox.domain.errors import UnavailableError
from hullbox.domain.metering.activity import MAX_PERIOD_SECONDS, step_seconds_for


async def samples(client, route):
    return (await client.expect(200, f"GET /v1/{route}"))["samples"]


def runs_of(values):
    return [value for value, _ in groupby(values)]


def test_every_period_has_60_to_120_steps():
    assert {period // step_seconds_for(period) for period in range(60, MAX_PERIOD_SECONDS + 1, 7)} <= {*range(60, 120)}


@pytest.mark.parametrize(
    ("query", "step", "count"), [("", 60, 61), ("seconds=60", 1, 61), ("seconds=604800", 7200, 85)]
)
async def test_no_step_is_missing(admin, query, step, count):
    reply = await admin.expect(200, f"GET /v1/activity?{query}")
    times = [datetime.fromisoformat(sample.pop("at")) for sample in reply["samples"]]
    assert (
        {(later - earlier).total_seconds() for earlier, later in pairwise(times)} == {reply["step_seconds"]} == {step}
    )
    assert reply["samples"] == [{"running": 0, "starts": 0, "start_p50_ms": None, "start_p90_ms": None}] * count


@pytest.mark.parametrize("route", ["activity", "workers/history"])
@pytest.mark.parametrize("seconds", [59, 604801, "x"])
async def test_a_bad_period_is_refused(admin, route, seconds):
    assert (await admin.expect(400, f"GET /v1/{route}?seconds={seconds}"))["message"].startswith("seconds: ")


async def test_only_the_teams_sandboxes_that_really_run_count(admin, other_team, installation, clock):
    await installation.create(idle_seconds=200)
    await clock.advance(100)
    frozen = await installation.create()
    await clock.advance(300)
    await installation.pause(frozen)
    await clock.advance(100)
    await installation.wake(frozen)
    activity = await samples(admin, "activity?seconds=900")
    assert runs_of(sample["running"] for sample in activity) == [0, 1, 2, 1, 0, 1]
    assert sum(sample["starts"] for sample in activity) == 2
    assert {(sample["running"], sample["starts"]) for sample in await samples(other_team, "activity")} == {(0, 0)}


@pytest.mark.parametrize(("call", "from_pool"), [("Claim", True), ("Start", False)])
async def test_a_create_is_timed(admin, installation, clock, worker, call, from_pool):
    fault = worker.hang(call)
    creating = asyncio.create_task(installation.create(from_pool=from_pool))
    await fault.reached.wait()
    await clock.advance(2)
    fault.release()
    await installation.kill(await creating)
    (sample,) = (sample for sample in await samples(admin, "activity") if sample["starts"])
    assert sample["start_p50_ms"] == sample["start_p90_ms"] == pytest.approx(2000, abs=50)


@pytest.mark.settings(pool_size=0)
async def test_the_workers_history_ends_with_the_present_and_costs_no_call(admin, installation, clock, worker):
    assert [sample["vms"] for sample in await samples(admin, "workers/history")] == [0]
    await clock.advance(180)
    sandbox = await installation.create()
    calls = len(worker.requests("Status"))
    await clock.advance(180)
    assert len(worker.requests("Status")) == calls
    await installation.kill(sandbox)
    history = await samples(admin, "workers/history")
    assert runs_of((sample["vms"], sample["promised_memory_mib"]) for sample in history) == [(0, 0), (1, 512), (0, 0)]
    assert len(await samples(admin, "workers/history?seconds=90")) < len(history) == 7


async def test_a_worker_that_does_not_answer_has_no_room(admin, installation, worker):
    await installation.create()
    worker.fail("Status", UnavailableError("Down"))
    assert (await samples(admin, "workers/history"))[-1]["vms"] == 0


async def test_the_workers_history_keeps_a_day(admin, installation, clock):
    for _ in range(1500):
        clock.step_wall_clock(60)
        await installation.engine.capacity_history.take_sample()
    reply = await admin.expect(200, "GET /v1/workers/history?seconds=604800")
    assert (reply["step_seconds"], len(reply["samples"]) in (96, 97)) == (900, True)
