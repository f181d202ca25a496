"""Stores a build's log in batches, a moment after each line is written."""

import asyncio
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from hullbox.agent_client.scripts import MAX_LINE_BYTES
from hullbox.domain.errors import UnavailableError
from hullbox.domain.templates.template import LogLine
from hullbox.store.builds import BuildStore
from hullbox.tasks.background import BackgroundTasks

MAX_OUTPUT_LINES = 20_000
MAX_INSTRUCTION_CHARACTERS = 2000
_KEPT_AT_END = 100
_GATHER_SECONDS = 0.1


class BuildLog:
    """Writes the log of one running build. Output past the limit is dropped, except for its last lines."""

    def __init__(self, store: BuildStore, build_id: str, tasks: BackgroundTasks) -> None:
        self.step = "base"
        """This is the step to which new lines belong."""
        self.instruction = ""
        """This is the text of that step, if it is one with a number."""
        self._tasks = tasks
        self._store = store
        self._build_id = build_id
        self._unstored: list[LogLine] = []
        self._stored = 0
        self._output_lines = 0
        self._surplus: deque[LogLine] = deque(maxlen=_KEPT_AT_END)
        self._storing: asyncio.Task[None] | None = None

    def begin_step(self, step: str, instruction: str = "") -> None:
        """Say to which step the lines that follow belong, and a failure too."""
        self.step = step
        self.instruction = instruction[:MAX_INSTRUCTION_CHARACTERS].encode(errors="replace").decode()

    def write(self, message: str, level: Literal["info", "warn", "error"] = "info") -> None:
        self.copy(self._line(message, level))

    def copy(self, line: LogLine) -> None:
        """Add a line as it is, with its own time and step."""
        self._unstored.append(line)
        if self._storing is None or self._storing.done():
            self._storing = self._tasks.start(self._store_soon())

    def output(self, line: str) -> None:
        """Add a line that a command has printed."""
        self._output_lines += 1
        if self._output_lines <= MAX_OUTPUT_LINES:
            self.write(line, "warn" if line.startswith("Warning: ") else "info")
            return
        if not self._surplus:
            self.write(f"Output is over {MAX_OUTPUT_LINES} lines. Only its last {_KEPT_AT_END} will follow.", "warn")
        self._surplus.append(self._line(line, "info"))

    def end_output(self) -> None:
        """Add the last lines of the output that was over the limit."""
        self._unstored += self._surplus
        self._surplus.clear()

    async def flush(self) -> None:
        """Wait until the lines so far are stored."""
        if self._storing:
            await asyncio.shield(self._storing)

    def _line(self, message: str, level: Literal["info", "warn", "error"]) -> LogLine:
        return LogLine(datetime.now(UTC), level, self.step, message[: 16 * MAX_LINE_BYTES])

    async def _store_soon(self) -> None:
        with suppress(UnavailableError):  # The next line tries again.
            while self._unstored:
                await asyncio.sleep(_GATHER_SECONDS)
                lines = list(self._unstored)
                await self._store.add_lines(self._build_id, self._stored, lines)
                self._stored += len(lines)
                del self._unstored[: len(lines)]
