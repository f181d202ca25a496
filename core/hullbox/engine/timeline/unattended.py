"""Keeps the commands that have not ended, and finds out how one has ended when no client is reading it.

Following such a command would change it. A reader sets its pace, makes the agent leave a stalled client behind, and
keeps the sandbox from being idle. So the guest is asked from time to time which commands still run, and the output of
one that has ended is fetched afterwards. Asking counts as use too, so it stops some time after the last real use.
"""

import asyncio
import math
import time
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field

from hullbox.agent_client.client import Agent
from hullbox.agent_client.processes import Ended, Idle, Output, Selector
from hullbox.domain.errors import HullboxError
from hullbox.domain.sandboxes.lifecycle import LifecyclePolicy
from hullbox.domain.timeline.excerpt import SHOWN_BYTES
from hullbox.engine.guests.connections import GuestConnections
from hullbox.engine.timeline.commands import RecordedCommand
from hullbox.guest.protocol import Code, RefusedError
from hullbox.store.sandboxes import SandboxStore
from hullbox.tasks.background import BackgroundTasks

MAX_OPEN_COMMANDS = 10_000
POLL_FOR_SECONDS = 300
"""Polling goes on for this long after a sandbox's last use, or for half of its idle period if that is less."""
_MIN_POLL_SECONDS = 0.5
# The agent remembers the end of a command from E2B's clients for 30 s.
_MAX_POLL_SECONDS = 10
_CHECK_TIMEOUT_SECONDS = 20
_LONGEST_WAIT_SECONDS = 2
"""A request waits at most this long for a check."""
# The agent keeps all output for a first reader for 10 s, and stops doing so once anyone has read.
_FIRST_READER_SECONDS = 9
_START_BYTES = 2 * SHOWN_BYTES
_MAX_STARTS_AT_ONCE = 10
_QUIET_SECONDS = 0.05
# An honest agent keeps 1 MiB of a command's output, and counts 64 bytes for each chunk.
_MAX_FETCHED_BYTES = 8 * 1024 * 1024
_CHUNK_OVERHEAD_BYTES = 64


@dataclass(eq=False, slots=True)
class _Watch:
    """Holds one sandbox's open commands, and the state of their polling."""

    sandbox_id: str
    poll_for_seconds: float
    commands: dict[str, RecordedCommand] = field(default_factory=dict)
    used_at: float = 0
    timer: asyncio.TimerHandle | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    def unattended(self) -> list[RecordedCommand]:
        return [command for command in self.commands.values() if not command.readers]


class OpenCommands:
    """Holds each command that this process has started, until its last entry is made."""

    def __init__(
        self, store: SandboxStore, guests: GuestConnections, idle_period_of: Callable[[LifecyclePolicy], int]
    ) -> None:
        self._store = store
        self._guests = guests
        self._idle_period_of = idle_period_of
        self._tasks = BackgroundTasks()
        self._watches: dict[str, _Watch] = {}
        self._oldest_first: dict[RecordedCommand, None] = {}
        self.on_polling_stopped: Callable[[str], None] = lambda _: None
        """This is told of each sandbox whose unattended commands will not be checked until its next use."""

    def add(self, command: RecordedCommand) -> None:
        """Keep a command for a caller that counts as its reader, and has to call `release`."""
        sandbox = command.sandbox
        if len(self._oldest_first) >= MAX_OPEN_COMMANDS:
            self._lose(next(iter(self._oldest_first)), "too_many_commands")
        if sandbox.id not in self._watches:
            self._watches[sandbox.id] = _Watch(sandbox.id, POLL_FOR_SECONDS)
        watch = self._watches[sandbox.id]
        watch.poll_for_seconds = min(POLL_FOR_SECONDS, (self._idle_period_of(sandbox.policy) or math.inf) / 2)
        watch.commands[command.id] = command
        self._oldest_first[command] = None
        command.readers += 1

    def release(self, command: RecordedCommand) -> None:
        """Note that a reader has left."""
        command.readers -= 1
        if not command.is_wanted:
            self._forget(command)
        elif not command.readers and (watch := self._watches.get(command.sandbox.id)):
            watch.used_at = time.monotonic()
            self._check_in(watch, _MIN_POLL_SECONDS if command.awaits_first_reader else 0)

    def find(self, sandbox_id: str, selector: Selector | None = None) -> list[RecordedCommand]:
        """List the sandbox's open commands that match, or with None all of them."""
        commands = self._watches[sandbox_id].commands.values() if sandbox_id in self._watches else ()
        return [command for command in commands if selector is None or command.is_selected_by(selector)]

    def all(self) -> list[RecordedCommand]:
        return list(self._oldest_first)

    def note_use(self, sandbox_id: str) -> bool:
        """Go on polling, because a client is using the sandbox anyway. Say whether polling had stopped."""
        watch = self._watches.get(sandbox_id)
        if watch is None:
            return False
        watch.used_at = time.monotonic()
        had_stopped = watch.timer is None and not watch.lock.locked() and bool(watch.unattended())
        if had_stopped:
            self._check_in(watch, _MIN_POLL_SECONDS)
        return had_stopped

    async def check_now(self, sandbox_id: str) -> None:
        """Record the ends of the sandbox's unattended commands. A guest that is slow is not waited for."""
        watch = self._watches.get(sandbox_id)
        if watch and watch.unattended():
            await asyncio.wait([self._tasks.start(self._check(watch))], timeout=_LONGEST_WAIT_SECONDS)

    def check_soon(self, sandbox_id: str | None = None) -> None:
        """Check a sandbox that may have stopped, or with None every sandbox."""
        for watched_id in list(self._watches) if sandbox_id is None else [sandbox_id]:
            if watched_id in self._watches:
                self._check_in(self._watches[watched_id], 0)

    async def close(self) -> None:
        """Stop polling, and record that the end of each open command will not be known."""
        for command in self.all():
            self._lose(command, "server_stopped")
        await self._tasks.cancel_all()

    def _lose(self, command: RecordedCommand, reason: str) -> None:
        command.lose(reason)
        self._forget(command)

    def _forget(self, command: RecordedCommand) -> None:
        self._oldest_first.pop(command, None)
        watch = self._watches.get(command.sandbox.id)
        if watch and watch.commands.get(command.id) is command:
            del watch.commands[command.id]
            if not watch.commands:
                del self._watches[watch.sandbox_id]
                if watch.timer:
                    watch.timer.cancel()

    def _check_in(self, watch: _Watch, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        if watch.timer:
            if watch.timer.when() <= loop.time() + seconds:
                return
            watch.timer.cancel()

        def start_check() -> None:
            watch.timer = None
            self._tasks.start(self._check(watch))

        # With no delay at all, uvloop would return a handle that has no time.
        watch.timer = loop.call_later(max(seconds, 0.001), start_check)

    async def _check(self, watch: _Watch) -> None:
        async with watch.lock:
            with suppress(HullboxError, RefusedError, TimeoutError):
                async with asyncio.timeout(_CHECK_TIMEOUT_SECONDS):
                    await self._check_sandbox(watch)
            for command in list(watch.commands.values()):
                if not command.is_wanted:
                    self._forget(command)
            if commands := watch.unattended():
                delay = min(map(_seconds_to_next_poll, commands))
                if time.monotonic() + delay <= watch.used_at + watch.poll_for_seconds:
                    self._check_in(watch, delay)
                else:
                    self.on_polling_stopped(watch.sandbox_id)

    async def _check_sandbox(self, watch: _Watch) -> None:
        if not any(command.is_wanted for command in watch.unattended()):
            return
        sandbox = await self._store.get(watch.sandbox_id)
        commands = watch.unattended()
        if sandbox is None or not sandbox.is_visible:
            for command in commands:
                command.lose("sandbox_deleted")
            return
        if not sandbox.is_running:
            return
        agent = self._guests.agent(sandbox.id)
        running = await agent.processes.running()
        # The agents of early releases list no ids.
        running_keys = {process.id or process.pid for process in running}
        still_running = []
        for command in commands:
            if command.id in running_keys or command.pid in running_keys:
                still_running.append(command)
            elif command.is_wanted and not command.readers:
                await _fetch(agent, command, is_running=False)
        for command in list(filter(_needs_start_of_output, still_running))[-_MAX_STARTS_AT_ONCE:]:
            if not command.readers:
                await _fetch(agent, command, is_running=True)


def _seconds_to_next_poll(command: RecordedCommand) -> float:
    age = command.age_seconds
    seconds = min(max(age / 2, _MIN_POLL_SECONDS), _MAX_POLL_SECONDS)
    if command.awaits_first_reader and age < _FIRST_READER_SECONDS:
        return min(seconds, _FIRST_READER_SECONDS - age + _QUIET_SECONDS)
    return seconds


def _needs_start_of_output(command: RecordedCommand) -> bool:
    """Say whether to read from a running command, because the guest may drop the start of its output."""
    if command.is_read_elsewhere or (command.awaits_first_reader and command.age_seconds < _FIRST_READER_SECONDS):
        return False
    return command.wants_output and command.output_bytes < _START_BYTES


async def _fetch(agent: Agent, command: RecordedCommand, *, is_running: bool) -> None:
    """Read what the guest has of a command now. For one that still runs, stop once the start of its output is known."""
    fetched_bytes = 0
    position = command.next_chunk if command.wants_output else 2**62
    try:
        async with aclosing(agent.processes.read(command.id, position, _QUIET_SECONDS)) as events:
            async for event in events:
                if isinstance(event, Ended):
                    command.end(event, command.seconds_to_end or await _duration_seconds(agent, command))
                elif isinstance(event, Output):
                    command.add_output(event)
                    fetched_bytes += len(event.data) + _CHUNK_OVERHEAD_BYTES
                    if fetched_bytes > _MAX_FETCHED_BYTES:
                        command.lose("not_found")
                        return
                    if is_running and fetched_bytes >= _START_BYTES:
                        return
                elif isinstance(event, Idle):
                    return
                else:
                    command.pid = event.pid
    except RefusedError as error:
        if error.code != Code.NOT_FOUND:
            raise
        command.lose("not_found")


async def _duration_seconds(agent: Agent, command: RecordedCommand) -> float:
    """Return how long a command took by the guest's log, or else the time until now."""
    longest = command.age_seconds
    times = {}
    with suppress(HullboxError, RefusedError):
        for event in await agent.history.events():
            if event.fields.get("pid") == str(command.pid):
                times[event.message] = event.unix_seconds
    seconds = times.get("Process ended", -math.inf) - times.get("Process started", math.inf)
    return seconds if 0 <= seconds <= longest else longest
