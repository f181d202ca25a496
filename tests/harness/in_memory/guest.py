"""Stands in for the processes of a guest's agent. It runs nothing: the test says what each one prints, and when."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from types import SimpleNamespace

from hullbox.agent_client.history import GuestEvent
from hullbox.agent_client.processes import Ended, Idle, Output, Running, Started
from hullbox.guest.protocol import Channel, Code, RefusedError


@dataclass
class ScriptedProcess:
    pid: int
    log: list[GuestEvent]
    chunks: list[Output] = field(default_factory=list)
    first_kept: int = 0
    """The chunks before this one have been dropped."""
    ended: Ended | None = None
    reads: int = 0
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def print(self, data, channel=Channel.STDOUT):
        self.chunks.append(Output(channel, data, len(self.chunks)))
        self.changed.set()

    def exit(self, code):
        self.ended = Ended(code=code, timed_out=False, chunks=len(self.chunks))
        self.record("Process ended")
        self.changed.set()

    def record(self, message):
        self.log.append(GuestEvent(unix_seconds=time.time(), message=message, fields={"pid": str(self.pid)}))


class ScriptedGuest:
    """Has the parts of an `Agent` that concern processes. `on_request` is called for every request."""

    def __init__(self, on_request):
        self.processes = self
        self.history = SimpleNamespace(events=self._events, samples=self._samples)
        self.by_id = {}
        self._log = []
        self._on_request = on_request

    @property
    def last(self):
        return list(self.by_id.values())[-1]

    async def launch(self, command, digest):
        self._on_request()
        if command.cwd == "/missing":
            raise RefusedError(Code.INVALID, "cwd '/missing' does not exist")
        if command.id not in self.by_id:
            self.by_id[command.id] = ScriptedProcess(100 + len(self._log), self._log)
            self.last.record("Process started")
        return self.by_id[command.id].pid

    async def spawn(self, command, idle_seconds):
        await self.launch(command, "")
        async for event in self.read(command.id, 0, idle_seconds):
            yield event

    async def running(self):
        self._on_request()
        return [
            Running(id=command_id, pid=process.pid, tag=None, argv=["x"], env={}, cwd=None)
            for command_id, process in self.by_id.items()
            if not process.ended
        ]

    async def read(self, command_id, position, idle_seconds=5, exact=False):
        self._on_request()
        if command_id not in self.by_id:
            raise RefusedError(Code.NOT_FOUND, "not found")
        process = self.by_id[command_id]
        process.reads += 1
        yield Started(pid=process.pid)
        while True:
            position = max(position, process.first_kept)
            if position < len(process.chunks):
                position += 1
                yield process.chunks[position - 1]
            elif process.ended:
                yield process.ended
                return
            else:
                process.changed.clear()
                with suppress(TimeoutError):
                    await asyncio.wait_for(process.changed.wait(), idle_seconds)
                    continue
                yield Idle()

    async def _events(self):
        return self._log

    async def _samples(self):
        return []
