"""Runs an event loop on virtual time, with which a test waits for hours in milliseconds and never for real time.

Time stands still while anything can make progress, so a slow or busy machine changes no outcome. When nothing can, the
clock jumps to the next timer.
"""

import asyncio
import math
import selectors
import sys
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from unittest import mock

import time_machine

# gRPC computes a deadline from our wall clock and compares it with the real one, so ours has to be the later.
START = datetime(2100, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# Both of these only turn a hang into a failure.
_LONGEST_REAL_WAIT_SECONDS = 120
_LONGEST_UNASKED_WAIT = timedelta(minutes=10)
# A future that one of these modules creates is completed by another thread.
_THREAD_BRIDGES = {"asyncio.futures", "aiosqlite.core", "sqlalchemy.dialects.sqlite.aiosqlite"}


class Clock:
    """Moves the wall clock, the monotonic clock and the event loop's clock together."""

    def __init__(self, traveller):
        self.now = START
        self.busy_checks = []
        """Each function tells whether something outside the event loop is about to give the loop more to do."""
        self._traveller = traveller
        self._readings = 0
        self._wall_clock_error = timedelta()
        self._target = None
        self._arrived = None
        self._last_arrival = START

    def after(self, seconds):
        """Return the moment that many seconds from now."""
        return self.now + timedelta(seconds=seconds)

    async def settle(self):
        """Return when everything that can happen without the passing of time has happened."""
        await self.advance(0)

    async def advance(self, seconds):
        await self.advance_to(self.after(seconds))

    async def advance_to(self, moment):
        """Fire each timer up to that moment at its own time, and return when all that follows from them is done."""
        assert self._target is None, "Only one task may move the clock"
        assert moment >= self.now, "That moment has passed"
        self._target = moment
        self._arrived = asyncio.Event()
        try:
            await self._arrived.wait()
        finally:
            self._target = None
            self._last_arrival = self.now

    async def jump(self, seconds):
        """Skip that much time at once, as a host that was asleep does. For days, this is quicker than `advance`."""
        await self.settle()
        self._move_to(self.after(seconds))
        await self.settle()

    def step_wall_clock(self, seconds):
        """Set the date, as NTP or an operator may. `now` and the monotonic clock stay as they are."""
        self._wall_clock_error += timedelta(seconds=seconds)
        self._move_to(self.now)

    @contextmanager
    def standing_still(self):
        """Keep time from moving during a block that waits for real I/O."""

        def is_busy():
            return True

        self.busy_checks.append(is_busy)
        try:
            yield
        finally:
            self.busy_checks.remove(is_busy)

    def monotonic(self):
        # Each reading is a nanosecond later than the last. Otherwise, code that waits for a deadline could spin for
        # ever on a rounding error.
        self._readings += 1
        return 1000 + (self.now - START).total_seconds() + self._readings * 1e-9

    def is_busy(self):
        return any(check() for check in self.busy_checks)

    def on_idle(self, seconds_to_timer):
        """Move to the loop's next timer, or to the moment that the test has asked for if that comes first."""
        if self._target is not None and self.now >= self._target:
            self._arrived.set()
            return
        moments = [] if self._target is None else [self._target]
        if seconds_to_timer is not None:
            moments.append(self.now + math.ceil(seconds_to_timer * 1e6) * _MICROSECOND)
        if self._target is None and (not moments or moments[0] > self._last_arrival + _LONGEST_UNASKED_WAIT):
            self._last_arrival = self.now
            raise AssertionError("The test waits for something that does not happen")
        self._move_to(min(moments))

    def _move_to(self, moment):
        self.now = moment
        self._traveller.move_to(moment + self._wall_clock_error)


class _Selector(selectors.DefaultSelector):
    """Hands the time for which the loop would sleep to the clock."""

    def __init__(self, clock):
        super().__init__()
        self._clock = clock

    def select(self, timeout=None):
        if timeout == 0:
            return super().select(0)
        if self._clock.is_busy():
            events = super().select(_LONGEST_REAL_WAIT_SECONDS)
            assert events, "A thread or a gRPC call does not come back"
            return events
        events = super().select(0)
        if not events:
            self._clock.on_idle(timeout)
        return events


class _Loop(asyncio.SelectorEventLoop):
    """Tells the clock while it waits for a thread, such as one of SQLite's."""

    def __init__(self, clock):
        super().__init__(_Selector(clock))
        self._waiting_for_threads = set()
        clock.busy_checks.append(lambda: bool(self._waiting_for_threads))

    def create_future(self):
        future = super().create_future()
        if sys._getframe(1).f_globals.get("__name__") in _THREAD_BRIDGES:
            self._waiting_for_threads.add(future)
            future.add_done_callback(self._waiting_for_threads.remove)
        return future


@contextmanager
def virtual_time():
    """Yield a clock, and an `asyncio.Runner` whose loop follows it."""
    with time_machine.travel(START, tick=False) as traveller:
        clock = Clock(traveller)
        with mock.patch.object(time, "monotonic", clock.monotonic):
            runner = asyncio.Runner(loop_factory=lambda: _Loop(clock))
            try:
                yield clock, runner
            finally:
                with clock.standing_still():
                    runner.close()
