"""Collects one command's output and its end, from the events that pass between the guest and whoever reads them."""

import re
import shlex
import time
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from hullbox.agent_client.processes import ById, Command, Ended, Event, Output, Selector, Started
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.domain.timeline.entries import EntryKind, TimelineLevel
from hullbox.domain.timeline.excerpt import Excerpt
from hullbox.engine.timeline.buffer import EntryBuffer, Operation
from hullbox.guest.protocol import Channel

_SHELL = ["/bin/bash", "-l", "-c"]
# E2B's clients pass the API keys of MCP servers in this argument.
_MCP_OPTIONS = re.compile(r"(?<=mcp-gateway --config ).*", re.DOTALL)


class RecordedCommand:
    """Makes a command's two entries: one when it is created, and one from `end`, `fail` or `lose`."""

    def __init__(self, buffer: EntryBuffer, sandbox: Sandbox, command: Command) -> None:
        self._buffer = buffer
        self._operation = Operation(sandbox, command.env, output_withheld="terminal" if command.terminal else "")
        self._started_at = datetime.now(UTC)
        self._started_monotonic = time.monotonic()
        self._tag = command.tag
        self._has_stdin = command.stdin
        self._stdout = Excerpt()
        self._stderr = Excerpt()
        self._fields: dict[str, Any] = {
            "command_id": command.id,
            "command": _command_line(command.argv),
            "user": command.user or sandbox.user,
            "cwd": command.cwd or sandbox.workdir or "~",
            "terminal": command.terminal is not None,
        }
        self.id = command.id
        self.sandbox = sandbox
        self.pid: int | None = None
        self.next_chunk = 0
        self.readers = 0
        """This many of this process's requests are reading the command."""
        self.is_read_elsewhere = False
        """Another replica has begun to read the command for a client."""
        self.awaits_first_reader = False
        self.seconds_to_end: float | None = None
        """This is set if a reader has seen the end, but has not seen all of the output."""
        self.is_closed = False
        buffer.add(self._operation, EntryKind.COMMAND, "started", self._fields, at=self._started_at)

    @property
    def age_seconds(self) -> float:
        return time.monotonic() - self._started_monotonic

    @property
    def is_wanted(self) -> bool:
        """Say whether the command's last entry is still to be made."""
        return not self.is_closed and self._operation.level != TimelineLevel.OFF

    @property
    def wants_output(self) -> bool:
        return self._operation.level == TimelineLevel.FULL and not self._operation.output_withheld

    @property
    def output_bytes(self) -> int:
        return self._stdout.size_bytes + self._stderr.size_bytes

    def is_selected_by(self, selector: Selector) -> bool:
        return selector.id == self.id if isinstance(selector, ById) else selector in (self.pid, self._tag)

    def note_input(self) -> None:
        """Withhold the output, because programs repeat their input."""
        if self._has_stdin and not self._operation.output_withheld:
            self._operation.output_withheld = "stdin"

    def observe(self, event: Event) -> None:
        """Take an event that a client gets. Output that it has skipped may still be in the guest, and is left there."""
        if isinstance(event, Output):
            if event.number == self.next_chunk:
                self.add_output(event)
        elif isinstance(event, Started):
            self.pid = event.pid
        elif isinstance(event, Ended):
            if event.chunks <= self.next_chunk or not self.wants_output:
                self.end(event, self.age_seconds)
            elif self.seconds_to_end is None:
                self.seconds_to_end = self.age_seconds

    def add_output(self, output: Output) -> None:
        """Take a chunk, unless it is known. Any chunks that are missing before it are lost."""
        if output.number < self.next_chunk or self.is_closed:
            return
        self._skip_to(output.number)
        self.next_chunk += 1
        if self.wants_output:
            (self._stderr if output.channel == Channel.STDERR else self._stdout).append(output.data)

    def end(self, ended: Ended, duration_seconds: float) -> None:
        if self.is_closed:
            return
        self._skip_to(ended.chunks)
        signal = -ended.code if ended.code < 0 else None
        outcome = {
            "exit_code": 128 + signal if signal else ended.code,
            "signal": signal,
            "timed_out": ended.timed_out,
            "duration_ms": round(duration_seconds * 1000),
        }
        at = min(self._started_at + timedelta(seconds=duration_seconds), datetime.now(UTC))
        self._close("ended", outcome, max(at, self._started_at))

    def fail(self, error: str) -> None:
        """Record that the guest has refused to start the command."""
        self.is_closed = True
        self._buffer.add(self._operation, EntryKind.COMMAND, "failed", self._fields | {"error": error})

    def lose(self, reason: str) -> None:
        """Record that the command's end will not be known, with the output so far."""
        self._close("lost", {"reason": reason}, None)

    def _skip_to(self, chunk: int) -> None:
        if chunk > self.next_chunk:
            self.next_chunk = chunk
            self._stdout.skip()
            self._stderr.skip()

    def _close(self, action: str, outcome: dict[str, Any], at: datetime | None) -> None:
        if not self.is_closed:
            self.is_closed = True
            fields = self._fields | {"pid": self.pid} | outcome
            output = {"stdout": self._stdout, "stderr": self._stderr}
            self._buffer.add(self._operation, EntryKind.COMMAND, action, fields, output, at)


def _command_line(argv: Sequence[str]) -> str:
    line = argv[-1] if list(argv[:-1]) == _SHELL else shlex.join(argv)
    return _MCP_OPTIONS.sub("[masked:mcp-config]", line, count=1) if "mcp-gateway" in line else line
