"""Runs one MCP server as a child process, and starts it again when it is needed after it has ended."""

import asyncio
import contextlib
import logging
import os
import shutil
import time
from collections import deque
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import anyio
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.shared.exceptions import ConnectionClosedError
from mcp.types import INTERNAL_ERROR, UNSUPPORTED_PROTOCOL_VERSION

from hullbox.mcp_gateway import install, paths
from hullbox.mcp_gateway.config import Server

log = logging.getLogger(__name__)

START_TIMEOUT_SECONDS = 180
"""Once it is installed, a server has this long to answer its first request."""
CUSTOM_START_TIMEOUT_SECONDS = 600
"""A custom server has longer, because its command may still download it, as `npx` does."""
REQUEST_TIMEOUT_SECONDS = 3600
RETRY_SECONDS = 30
"""After a start has failed, the first request that comes this much later begins another in the background."""
_QUOTED_LINES = 10


class Backend:
    """Owns one server's process and the gateway's connection to it. All of the gateway's clients share these."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self._task: asyncio.Task[None] | None = None
        self._client: Client | None = None
        self._has_settled = asyncio.Event()
        self._failure = ""
        self._retry_at: float | None = None
        """This is set for as long as the last start that has finished is one that failed."""
        self._last_lines: deque[str] = deque(maxlen=_QUOTED_LINES)

    async def client(self) -> Client:
        """Return the connection, after starting the server if it is not running. Raise `MCPError` if that fails."""
        has_ended = self._has_settled.is_set() and self._client is None
        if self._task is None or (has_ended and time.monotonic() >= (self._retry_at or 0)):
            self._has_settled.clear()
            self._task = asyncio.create_task(self._run(earlier_run=self._task))
        # A server that hangs at every start must not hold up the lists of the others each time.
        if self._retry_at is None:
            await self._has_settled.wait()
        if self._client is None:
            raise MCPError(INTERNAL_ERROR, self._failure)
        return self._client

    async def _run(self, earlier_run: asyncio.Task[None] | None) -> None:
        if earlier_run:
            await earlier_run
        self._last_lines.clear()
        try:
            parameters = await asyncio.to_thread(self._prepare)
            # Some servers end at a request that they do not know, so the older handshake is tried first.
            if not await self._serve(parameters, "legacy"):
                await self._serve(parameters, "auto")
        except Exception as error:
            self._fail(f"did not start: {_describe(error)}")
            self._retry_at = time.monotonic() + RETRY_SECONDS
            self._has_settled.set()

    def _prepare(self) -> StdioServerParameters:
        """Install the server and make its directories, and return how to run it. This blocks."""
        server, source = self.server, self.server.source
        env = {**os.environ, **server.env}
        install.install(source, env, self._record_output)
        for directory in map(Path, server.directories):
            if not directory.exists():
                directory.mkdir(parents=True)
                with contextlib.suppress(LookupError):
                    shutil.chown(directory, "user", "user")
        env["PATH"] = os.pathsep.join([*map(str, install.program_directories(source)), env.get("PATH", os.defpath)])
        cwd = install.directory_of(source) if source.repository else paths.DATA
        return StdioServerParameters(command=server.command[0], args=server.command[1:], env=env, cwd=cwd)

    async def _serve(self, parameters: StdioServerParameters, mode: str) -> bool:
        """Run the server until it ends. Return False at once if it refuses the older handshake."""
        has_ended = asyncio.Event()
        client = Client(
            self._transport(parameters, has_ended),
            mode=mode,
            read_timeout_seconds=REQUEST_TIMEOUT_SECONDS,
            validate_tool_results=False,
            cache=None,
        )
        has_started = False
        timeout_seconds = CUSTOM_START_TIMEOUT_SECONDS if self.server.source.repository else START_TIMEOUT_SECONDS
        try:
            async with asyncio.timeout(timeout_seconds) as deadline, client:
                deadline.reschedule(None)
                has_started = True
                log.info("The MCP server %r has started", self.server.key)
                self._client = client
                self._retry_at = None
                self._has_settled.set()
                try:
                    await has_ended.wait()
                finally:
                    self._client = None
            self._fail("has ended, and starts again at its next use")
        except Exception as error:
            cause = _first_cause(error)
            if mode == "legacy" and isinstance(cause, MCPError) and cause.code == UNSUPPORTED_PROTOCOL_VERSION:
                return False
            if isinstance(cause, TimeoutError):
                raise TimeoutError(f"it gave no answer in {timeout_seconds} s") from None
            if not has_started:
                raise
            self._fail(f"has failed, and starts again at its next use: {_describe(error)}")
        return True

    @contextlib.asynccontextmanager
    async def _transport(self, parameters: StdioServerParameters, has_ended: asyncio.Event) -> AsyncIterator[Any]:
        """Connect as the library's stdio transport does, and also log the server's stderr and notice its end."""
        sender, receiver = anyio.create_memory_object_stream[Any](0)

        async def forward(messages: Any) -> None:
            with sender, contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in messages:
                    await sender.send(message)
            has_ended.set()

        read_end, write_end = os.pipe()
        reader = install.start_reading(read_end, self._record_output)
        try:
            with os.fdopen(write_end, "w") as stderr:
                async with stdio_client(parameters, stderr) as (incoming, outgoing), anyio.create_task_group() as tasks:
                    tasks.start_soon(forward, incoming)
                    yield receiver, outgoing
                    tasks.cancel_scope.cancel()
        finally:
            await asyncio.to_thread(reader.join, 1)  # The server's last words belong in the failure's message.

    def _record_output(self, line: str) -> None:
        self._last_lines.append(line)
        log.info("%s: %s", self.server.key, line)

    def _fail(self, what_happened: str) -> None:
        self._failure = "\n  ".join([f"The MCP server {self.server.key!r} {what_happened}", *self._last_lines.copy()])
        log.error("%s", self._failure)


def _first_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


def _describe(error: BaseException) -> str:
    cause = _first_cause(error)
    if isinstance(cause, ConnectionClosedError):
        return "its process ended"
    return str(cause) or type(cause).__name__
