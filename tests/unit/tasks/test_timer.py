"""A controller's timer, when the host's date is set."""

import asyncio
from datetime import UTC, datetime, timedelta

import time_machine

from hullbox.tasks.timer import WakeupTimer
from tests.harness.waiting import PATIENCE_SECONDS

HOUR = timedelta(hours=1)


def test_setting_the_date_back_does_not_lengthen_a_delay():
    timer = WakeupTimer()
    timer.set_in(0.01)
    with time_machine.travel(datetime.now(UTC) - HOUR):
        asyncio.run(asyncio.wait_for(timer.wait(), PATIENCE_SECONDS))


async def test_the_earlier_of_a_moment_and_a_delay_fires_the_timer_and_unsets_both(clock):
    timer = WakeupTimer()
    for moment_seconds, delay_seconds in ((10, 100), (100, 10)):
        timer.set(clock.after(moment_seconds))
        timer.set_in(delay_seconds)
        waiting = asyncio.create_task(timer.wait())
        await clock.advance(9.9)
        assert not waiting.done()
        await clock.advance(0.1)
        assert waiting.done()

    waiting = asyncio.create_task(timer.wait())
    await clock.advance(200)
    assert not waiting.done()
    waiting.cancel()


async def test_a_step_of_the_date_fires_a_timer_that_waits_for_a_moment_but_not_one_that_waits_for_a_delay(clock):
    for_moment, for_delay = WakeupTimer(), WakeupTimer()
    for_moment.set(clock.after(600))
    for_delay.set_in(600)
    waiting = [asyncio.create_task(timer.wait()) for timer in (for_moment, for_delay)]
    await clock.settle()
    clock.step_wall_clock(-3600)
    await clock.advance(60)
    assert [task.done() for task in waiting] == [True, False]
    await clock.advance(540)
    assert waiting[1].done()
