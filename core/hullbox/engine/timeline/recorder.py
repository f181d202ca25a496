"""Offers the front ends the calls that put commands, cells, file operations and sessions into timelines."""

import asyncio
import time
import uuid
from collections import OrderedDict
from collections.abc import AsyncGenerator, Hashable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import Any

from hullbox.agent_client.client import Agent
from hullbox.agent_client.processes import ById, Command, Event, Selector
from hullbox.domain.errors import HullboxError, TooLargeError
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.domain.timeline.entries import EntryKind, TimelineLevel
from hullbox.domain.timeline.excerpt import Excerpt
from hullbox.engine.coordinator import Coordinator, Topic
from hullbox.engine.timeline.buffer import EntryBuffer, Operation
from hullbox.engine.timeline.commands import RecordedCommand
from hullbox.engine.timeline.unattended import OpenCommands
from hullbox.guest.protocol import RefusedError

_MAX_REMEMBERED = 1000


class RecordedCell:
    """Makes the two entries of a cell of code: one when it is created, and one from `close`."""

    def __init__(self, buffer: EntryBuffer, operation: Operation, fields: Mapping[str, Any]) -> None:
        self._buffer = buffer
        self._operation = operation
        self._fields = {"cell_id": uuid.uuid4().hex, **fields}
        self._started_at = time.monotonic()
        self.output = {name: Excerpt() for name in ("stdout", "stderr", "results", "traceback")}
        buffer.add(operation, EntryKind.CELL, "started", self._fields)

    def close(self, action: str, **outcome: object) -> None:
        fields = self._fields | outcome | {"duration_ms": _ms_since(self._started_at)}
        self._buffer.add(self._operation, EntryKind.CELL, action, fields, self.output)


class TimelineRecorder:
    """Records what clients do in sandboxes. No method waits for the disk."""

    def __init__(self, buffer: EntryBuffer, commands: OpenCommands, coordinator: Coordinator) -> None:
        self._buffer = buffer
        self._commands = commands
        self._coordinator = coordinator
        self._launched: OrderedDict[tuple[str, str], None] = OrderedDict()
        """These are the latest commands that a client may ask for again, which then starts nothing."""
        self._unpolled_elsewhere: OrderedDict[str, None] = OrderedDict()
        """A sibling has commands in these sandboxes, and has to hear of their next use."""
        siblings = coordinator.siblings
        self._share_launch = siblings.tell_others("remember a launch", partial(_remember, self._launched))
        self._check_on_machine = siblings.call_all("check commands before a use", self._check_before_use)
        commands.on_polling_stopped = siblings.tell_others(
            "remember unpolled commands", partial(_remember, self._unpolled_elsewhere)
        )
        coordinator.listen(Topic.COMMAND_USED, self._on_used_elsewhere)
        coordinator.listen(Topic.DISCONNECT, self._on_disconnect)
        coordinator.listen(Topic.MISSED, self._on_missed)

    # Commands

    async def spawn(
        self, sandbox: Sandbox, agent: Agent, command: Command, idle_seconds: float
    ) -> AsyncGenerator[Event]:
        """Do as `Processes.spawn` does, and record the command."""
        await self._before_use(sandbox.id)
        with self._starting(sandbox, command) as recorded:
            async with aclosing(agent.processes.spawn(command, idle_seconds)) as events:
                async for event in events:
                    if recorded:
                        recorded.observe(event)
                    yield event

    async def launch(self, sandbox: Sandbox, agent: Agent, command: Command, digest: str) -> int:
        """Do as `Processes.launch` does, and record the command."""
        await self._before_use(sandbox.id)
        key = (sandbox.id, command.id)
        if key in self._launched or self._commands.find(sandbox.id, ById(command.id)):
            return await agent.processes.launch(command, digest)
        with self._starting(sandbox, command) as recorded:
            pid = await agent.processes.launch(command, digest)
            if recorded:
                recorded.pid = pid
                recorded.awaits_first_reader = True
        if digest != command.id:
            _remember(self._launched, key)
            self._share_launch(key)
        return pid

    async def observe(
        self, sandbox_id: str, selector: Selector, events: AsyncGenerator[Event]
    ) -> AsyncGenerator[Event]:
        """Pass on the events of a command that was started earlier, and record what they tell."""
        await self._before_use(sandbox_id)
        recorded = None
        try:
            async with aclosing(events):
                first_event = await anext(events)
                # Several commands may have one tag, so only a pid or an id tells which one this is.
                exact = getattr(first_event, "pid", 0) if isinstance(selector, str) else selector
                if matches := self._commands.find(sandbox_id, exact):
                    recorded = matches[-1]
                    recorded.readers += 1
                    recorded.awaits_first_reader = False
                    recorded.observe(first_event)
                else:
                    self._tell_other_replicas("read", sandbox_id, exact)
                yield first_event
                async for event in events:
                    if recorded:
                        recorded.observe(event)
                    yield event
        finally:
            if recorded:
                self._commands.release(recorded)

    async def before_input(self, sandbox_id: str, selector: Selector) -> None:
        """Call this before sending a command standard input. Its output could repeat that, and is not recorded."""
        matches = self._commands.find(sandbox_id, selector)
        for command in matches:
            command.note_input()
        if not matches or isinstance(selector, str):
            self._tell_other_replicas("input", sandbox_id, selector)
            await self._coordinator.flush()

    # Other operations

    def cell(self, sandbox: Sandbox, env: Mapping[str, str] | None, **fields: object) -> RecordedCell:
        """Record the start of a cell. With `env` as None its variables are unknown, so its output is not recorded."""
        self._commands.note_use(sandbox.id)
        operation = Operation(sandbox, env or {}, output_withheld="unknown_variables" if env is None else "")
        return RecordedCell(self._buffer, operation, fields)

    @contextmanager
    def file(
        self, sandbox: Sandbox, action: str, path: str, user: str | None, **more: object
    ) -> Iterator[dict[str, Any]]:
        """Record the block as one operation on a file, with its error if it raises. It may add to the fields."""
        self._commands.note_use(sandbox.id)
        at = datetime.now(UTC)
        fields: dict[str, Any] = {"path": path, "user": user or sandbox.user, **more}
        try:
            with _timed(fields):
                yield fields
        finally:
            # A long transfer is recorded at its end, since the entries after its start may have been read already.
            is_brief = fields["duration_ms"] < 1000
            self._buffer.add(Operation(sandbox), EntryKind.FILE, action, fields, at=at if is_brief else None)

    @contextmanager
    def session(
        self, sandbox: Sandbox, protocol: str, env: Mapping[str, str] | None = None, **more: object
    ) -> Iterator[dict[str, Any]]:
        """Record the start and the end of the block as a session, such as `ssh`. It may add fields to the end."""
        self._commands.note_use(sandbox.id)
        operation = Operation(sandbox, env or {})
        fields: dict[str, Any] = {"session_id": uuid.uuid4().hex, "protocol": protocol, **more}
        self._buffer.add(operation, EntryKind.SESSION, "started", dict(fields))
        try:
            with _timed(fields):
                yield fields
        finally:
            self._buffer.add(operation, EntryKind.SESSION, "ended", fields)

    async def _before_use(self, sandbox_id: str) -> None:
        if sandbox_id in self._unpolled_elsewhere:
            await self._check_on_machine(sandbox_id)
        else:
            await self._check_before_use(sandbox_id)

    async def _check_before_use(self, sandbox_id: str) -> None:
        self._unpolled_elsewhere.pop(sandbox_id, None)
        # The next operation on commands makes the agent forget those that ended long ago.
        if self._commands.note_use(sandbox_id):
            await self._commands.check_now(sandbox_id)

    @contextmanager
    def _starting(self, sandbox: Sandbox, command: Command) -> Iterator[RecordedCommand | None]:
        """Record a command before the guest hears of it, because it may run even if the block is interrupted."""
        if sandbox.policy.timeline == TimelineLevel.OFF:
            yield None
            return
        recorded = RecordedCommand(self._buffer, sandbox, command)
        self._commands.add(recorded)
        try:
            yield recorded
        except (RefusedError, TooLargeError) as error:
            if recorded.pid is None:
                recorded.fail(str(error))
            raise
        finally:
            self._commands.release(recorded)

    def _tell_other_replicas(self, use: str, sandbox_id: str, selector: Selector) -> None:
        """A tag is the client's own text, so it is sent as `any`, which matches every command."""
        target = "any" if isinstance(selector, str) else f"pid:{selector}"
        if isinstance(selector, ById):
            target = f"id:{selector.id}" if selector.id.isascii() and selector.id.isalnum() else "id:"
        self._coordinator.notify_others(Topic.COMMAND_USED, f"{use} {sandbox_id} {target}")

    def _on_used_elsewhere(self, notification: str) -> None:
        use, sandbox_id, target = notification.split(" ", 2)
        field, _, value = target.partition(":")
        selector = None if field == "any" else int(value) if field == "pid" else ById(value)
        for command in self._commands.find(sandbox_id, selector):
            if use == "input":
                command.note_input()
            else:
                command.is_read_elsewhere = True

    def _on_disconnect(self, notification: str) -> None:
        sandbox_id = notification.partition(" ")[0]
        self._commands.check_soon(sandbox_id)
        # After a rollback, the same request starts its command again.
        for key in [key for key in self._launched if key[0] == sandbox_id]:
            del self._launched[key]

    def _on_missed(self, _: str) -> None:
        self._launched.clear()
        self._commands.check_soon()
        if self._coordinator.is_cluster:
            for command in self._commands.all():
                command.note_input()


def _remember(latest: OrderedDict[Any, None], key: Hashable) -> None:
    latest[key] = None
    if len(latest) > _MAX_REMEMBERED:
        latest.popitem(last=False)


@contextmanager
def _timed(fields: dict[str, Any]) -> Iterator[None]:
    """Add the block's duration to the fields, and its error if it raises."""
    started_at = time.monotonic()
    try:
        yield
    except (HullboxError, RefusedError) as error:
        fields["error"] = str(error)
        raise
    except (Exception, asyncio.CancelledError, GeneratorExit):
        fields["error"] = "The request was not completed"
        raise
    finally:
        fields["duration_ms"] = _ms_since(started_at)


def _ms_since(started_at: float) -> int:
    return round((time.monotonic() - started_at) * 1000)
