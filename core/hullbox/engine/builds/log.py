"""A build's log, which is stored a moment after it is written."""

import asyncio
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from hullbox.agent_client.scripts import MAX_LINE_BYTES
from hullbox.domain.errors import UnavailableError
from hullbox.domain.template import LogLine
from hullbox.store.builds import BuildStore

MAX_OUTPUT_LINES = 20_000
_KEPT_AT_END = 100
_GATHER_SECONDS = 0.1


class BuildLog:
    def __init__(self, store: BuildStore, build_id: str) -> None:
        self.step = "base"
        self._store = store
        self._build_id = build_id
        self._unstored: list[LogLine] = []
        self._stored = self._output_lines = 0
        self._surplus: deque[LogLine] = deque(maxlen=_KEPT_AT_END)
        self._storing: asyncio.Task[None] | None = None

    def say(self, message: str, level: Literal["info", "warn", "error"] = "info") -> None:
        self.copy(self._line(message, level))

    def copy(self, line: LogLine) -> None:
        """Add a line as it is, with its own time and step."""
        self._unstored.append(line)
        if self._storing is None or self._storing.done():
            self._storing = asyncio.create_task(self._store_soon())

    def output(self, line: str) -> None:
        """Of a command."""
        self._output_lines += 1
        if self._output_lines <= MAX_OUTPUT_LINES:
            return self.say(line, "warn" if line.startswith("Warning: ") else "info")
        if not self._surplus:
            self.say(f"Output is over {MAX_OUTPUT_LINES} lines. Only its last {_KEPT_AT_END} will follow.", "warn")
        return self._surplus.append(self._line(line, "info"))

    def end_output(self) -> None:
        self._unstored += self._surplus
        self._surplus.clear()

    async def flush(self) -> None:
        if self._storing:
            await asyncio.shield(self._storing)

    def _line(self, message: str, level: Literal["info", "warn", "error"]) -> LogLine:
        return LogLine(datetime.now(UTC), level, self.step, message[: 16 * MAX_LINE_BYTES])

    async def _store_soon(self) -> None:
        with suppress(UnavailableError):  # The next line tries again.
            while self._unstored:
                await asyncio.sleep(_GATHER_SECONDS)
                await self._store.add_lines(self._build_id, self._stored, lines := list(self._unstored))
                self._stored += len(lines)
                del self._unstored[: len(lines)]
