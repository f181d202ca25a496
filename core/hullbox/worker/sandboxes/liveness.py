"""Finds out whether a guest has halted or hangs, while its VMM is still there.

A guest is alive if it sends any packet at all. Its kernel answers a connection however busy its programs are, so load
does not make it look dead.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress

from hullbox.agent_client.connection import AgentError
from hullbox.guest.protocol import RefusedError
from hullbox.worker.vm.console import Console
from hullbox.worker.vm.counters import VmmCounters

# A guest that owes an answer is probed once it has been silent for this long.
_SILENCE_SECONDS = 10
_PROBE_SECONDS = 3
# A kernel prints its shutdown message before it stops its other CPUs, and a panic's stack trace comes in between.
_LONGEST_SHUTDOWN_SECONDS = 15


class Liveness:
    """Probes one guest when there is a reason to doubt that it is alive. An idle guest is left alone.

    `ask_agent` makes one request. `is_held_up` tells whether the VM is frozen on purpose, and so cannot answer.
    """

    def __init__(
        self,
        counters: VmmCounters,
        console: Console,
        ask_agent: Callable[[], Awaitable[object]],
        is_held_up: Callable[[], bool],
    ) -> None:
        self._counters = counters
        self._console = console
        self._ask_agent = ask_agent
        self._is_held_up = is_held_up
        self._has_request = asyncio.Event()
        self._packets_at_last_request = 0

    def expect_answer(self) -> None:
        """Take note that a request is about to go to the guest."""
        self._packets_at_last_request = self._packets_from_guest()
        self._has_request.set()

    async def wait_for_halt(self) -> None:
        """Return when the guest has printed a shutdown message and fallen silent. Root can print anything."""
        while True:
            await self._console.announced_shutdown.wait()
            is_alive = await self._probe()
            if is_alive is False:
                return
            if is_alive:
                self._console.ignore_shutdown_messages(unless_within_seconds=_LONGEST_SHUTDOWN_SECONDS)

    async def wait_for_hang(self, timeout_seconds: int) -> None:
        """Return when a request has had no answer, and then no probe has had one for that long."""
        while True:
            await self._has_request.wait()
            packets = self._packets_from_guest()
            await asyncio.sleep(_SILENCE_SECONDS)
            if self._packets_from_guest() != packets:
                continue
            self._has_request.clear()
            if packets == self._packets_at_last_request or await asyncio.to_thread(self._has_open_connection):
                self._has_request.set()
                if await self._stays_silent(timeout_seconds):
                    return

    async def _stays_silent(self, seconds: int) -> bool:
        # Probes are counted instead of seconds, so a time in which the worker itself did not run counts for little.
        for _ in range(math.ceil(seconds / _PROBE_SECONDS)):
            if await self._probe() is not False:
                return False
        return True

    async def _probe(self) -> bool | None:
        """Spend `_PROBE_SECONDS` on finding out whether the guest is alive. Return None if the host holds it up."""
        packets = self._packets_from_guest()
        was_held_up = self._is_held_up()
        has_answered = False
        with suppress(TimeoutError):
            async with asyncio.timeout(_PROBE_SECONDS):
                if not was_held_up:
                    with suppress(AgentError, RefusedError):
                        await self._ask_agent()
                        has_answered = True
                await asyncio.Future()
        if has_answered or self._packets_from_guest() != packets:
            return True
        if was_held_up or self._is_held_up() or self._waits_for_host():
            return None
        return False

    # A VMM that has ended has no entries in /proc. Its owner learns of that in another way.

    def _packets_from_guest(self) -> int:
        with suppress(OSError):
            return self._counters.packets()[0]
        return 0

    def _has_open_connection(self) -> bool:
        with suppress(OSError):
            return self._counters.has_open_connection()
        return False

    def _waits_for_host(self) -> bool:
        with suppress(OSError):
            return self._counters.waits_for_host()
        return True
