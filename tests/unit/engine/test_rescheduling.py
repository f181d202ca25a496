"""Tests how a cluster wakes the sandboxes of a drained or lost worker when some of those wakes are slow or fail."""

import asyncio
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from hullbox.domain.errors import NoCapacityError
from hullbox.domain.sandboxes.lifecycle import Cause, State
from hullbox.engine.cluster.rescheduling import Rescheduler
from hullbox.tasks.controllers import Controllers


class FaultySandboxes:
    """Stands in for the service and the store. The wake of `slow` never ends, and `large` never finds room."""

    def __init__(self):
        self.wakes = []

    async def displaced(self):
        return {"large": datetime.now(UTC) - timedelta(minutes=4), "old": datetime.now(UTC) - timedelta(minutes=6)}

    async def get(self, team_id, sandbox_id):
        return SimpleNamespace(state=State.SUSPENDED, downtime=SimpleNamespace(cause=Cause.DRAIN))

    async def wake_for_use(self, sandbox_id):
        self.wakes.append(sandbox_id)
        if sandbox_id == "slow":
            await asyncio.Event().wait()
        if sandbox_id == "large":
            raise NoCapacityError("There is no room")


@pytest.fixture
def sandboxes():
    return FaultySandboxes()


@pytest.fixture
def rescheduler(sandboxes, runner):
    controllers = Controllers()
    rescheduler = Rescheduler(sandboxes, sandboxes)

    async def start():
        controllers.watch(rescheduler.timer, "wake sandboxes", rescheduler.wake_waiting)

    runner.run(start())
    yield rescheduler
    runner.run(controllers.stop())
    runner.run(rescheduler.stop())


async def test_a_slow_wake_does_not_hold_up_another_workers_sandboxes(rescheduler, sandboxes, clock):
    rescheduler.add(["slow"])
    await clock.settle()
    rescheduler.add(["other"])
    await clock.settle()
    assert sandboxes.wakes == ["slow", "other"]


async def test_a_sandbox_without_room_is_tried_for_five_minutes(rescheduler, sandboxes, clock):
    rescheduler.add(["large", "slow"])
    await clock.advance(12)
    assert sandboxes.wakes.count("large") == 3
    await clock.advance(600)
    assert (sandboxes.wakes.count("large"), sandboxes.wakes.count("slow")) == (60, 1)


async def test_another_replicas_sandboxes_are_tried_for_the_rest_of_their_five_minutes(rescheduler, sandboxes, clock):
    await rescheduler.take_over()
    await clock.advance(600)
    assert sandboxes.wakes == ["large"] * 12
