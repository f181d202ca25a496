"""Has every replica store the entries that it holds, so that a reader sees what any of them has just recorded."""

import asyncio
import uuid
from contextlib import suppress
from dataclasses import dataclass, field

from hullbox.engine.coordinator import Coordinator, Topic
from hullbox.engine.timeline.buffer import EntryBuffer
from hullbox.engine.timeline.unattended import OpenCommands
from hullbox.tasks.background import BackgroundTasks

_ANSWER_TIMEOUT_SECONDS = 3
_LEVEL_CHANGE = "level"


@dataclass
class _Request:
    waiting_for: set[str]
    answered: asyncio.Event = field(default_factory=asyncio.Event)


class ReplicaFlusher:
    """Asks the other replicas to flush, and flushes when they ask."""

    def __init__(
        self, coordinator: Coordinator, tasks: BackgroundTasks, buffer: EntryBuffer, commands: OpenCommands
    ) -> None:
        self._coordinator = coordinator
        self._tasks = tasks
        self._buffer = buffer
        self._commands = commands
        self._flush_on_machine = coordinator.siblings.call_all("store the timelines' entries", self._flush_here)
        self._requests: dict[str, _Request] = {}
        coordinator.listen(Topic.FLUSH_TIMELINES, lambda text: self._tasks.start(self._answer(text)))
        coordinator.listen(Topic.TIMELINES_FLUSHED, self._on_answer)

    async def flush_all(self, check_sandbox_id: str = "", *, before_level_change: bool = False) -> None:
        """Return when all replicas have stored their entries. In a cluster, a slow one is not waited for.

        Each first looks for the ends of that sandbox's unattended commands, if one is named. Before a level
        changes, each also applies the present levels to what is under way.
        """
        if not self._coordinator.is_cluster:
            await self._flush_on_machine(check_sandbox_id, before_level_change)
            return
        token = uuid.uuid4().hex
        request = self._requests[token] = _Request(await self._coordinator.other_replicas())
        try:
            if request.waiting_for:
                cause = _LEVEL_CHANGE if before_level_change else "other"
                self._coordinator.notify_others(Topic.FLUSH_TIMELINES, f"{token} {cause} {check_sandbox_id}")
            await self._flush_here(check_sandbox_id, before_level_change)
            if request.waiting_for:
                with suppress(TimeoutError):
                    await asyncio.wait_for(request.answered.wait(), _ANSWER_TIMEOUT_SECONDS)
        finally:
            del self._requests[token]

    async def _flush_here(self, check_sandbox_id: str, before_level_change: bool) -> None:
        await self._commands.check_now(check_sandbox_id)
        if before_level_change:
            await self._buffer.withhold_turned_off_output()
        await self._buffer.flush()

    async def _answer(self, notification: str) -> None:
        token, _, rest = notification.partition(" ")
        cause, _, check_sandbox_id = rest.partition(" ")
        await self._flush_here(check_sandbox_id, cause == _LEVEL_CHANGE)
        self._coordinator.notify_others(Topic.TIMELINES_FLUSHED, f"{token} {self._coordinator.name}")

    def _on_answer(self, notification: str) -> None:
        token, _, name = notification.partition(" ")
        if request := self._requests.get(token):
            request.waiting_for.discard(name)
            if not request.waiting_for:
                request.answered.set()
