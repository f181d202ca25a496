"""Writes a file in a guest so that it changes in one step, or not at all.

The agent does that in one operation. For an older agent, a process runs the same code (`hullbox.guest.files.staging`),
and the agent's plain upload fills the file that this process holds open.
"""

import asyncio
import json
import posixpath
import time
from collections.abc import AsyncGenerator, AsyncIterable
from contextlib import aclosing, suppress
from dataclasses import asdict, dataclass
from importlib.resources import files as package_files
from typing import Annotated

from pydantic import Field

from hullbox.agent_client.client import Agent
from hullbox.agent_client.connection import AgentError, Reply, parse
from hullbox.agent_client.files.transfer import CreatedFile, Upload
from hullbox.agent_client.processes import ById, Command, Event, Output
from hullbox.agent_client.scripts import Transcript, run_to_end
from hullbox.domain.errors import HullboxError
from hullbox.guest.agent.errors import code_and_message
from hullbox.guest.files import staging
from hullbox.guest.protocol import BUSYBOX, FIRST_WITH_REPLACE, PYTHON, Channel, Code, RefusedError

_START_TIMEOUT_SECONDS = 60
_COMMIT_TIMEOUT_SECONDS = 3600
_CANCEL_TIMEOUT_SECONDS = 5
_KEEP_WAITING_INTERVAL_SECONDS = 60
_MAX_REPORT_BYTES = 4096
# The program is the first line of input, so that it does not fill the list of commands. The alarm ends a process
# that is never sent one.
_RUN_FIRST_LINE = "import json, signal; signal.alarm(600); line = input(); signal.alarm(0); exec(json.loads(line))"


@dataclass(frozen=True)
class WriteOptions:
    """Says how a file is to be written."""

    exclusive: bool = False
    """The write is refused if anything is at the path."""
    mode: int | None = None
    """With None, a file that exists keeps its mode."""
    modified_ns: int | None = None


class _Report(Reply):
    staged_at: Annotated[str, Field(pattern=r"^/proc/[0-9]{1,10}/fd/[0-9]{1,10}$")] | None = None
    is_committed: bool = False
    errno: Annotated[int, Field(ge=1, lt=4096)] | None = None
    cause: Annotated[str, Field(max_length=200)] = ""


async def replace_file(
    agent: Agent, path: str, user: str | None, data: AsyncIterable[bytes], options: WriteOptions
) -> tuple[str, int]:
    """Write a file, and return its absolute path and its size. What can be refused early is, before `data` is read."""
    if await agent.hello() < FIRST_WITH_REPLACE:
        return await _replace_through_process(agent, path, user, data, options)
    async with agent.dialer.open("replace_file", {"path": path, "user": user, **asdict(options)}) as connection:
        upload = Upload(connection, (await connection.reply(CreatedFile)).path)
        async for piece in data:
            await upload.write(piece)
        await upload.finish(_COMMIT_TIMEOUT_SECONDS)
    return upload.path, upload.size_bytes


async def require_permission(agent: Agent, path: str, user: str | None) -> None:
    """Raise unless the user may write the file or its directory, which has to exist."""
    target = await _locate(agent, path, user, make_directories=False)
    with suppress(RefusedError):
        target = (await agent.filesystem.describe(target, user)).link_target or target
    test = [BUSYBOX, "test", "-w", target, "-o", "-w", posixpath.dirname(target)]
    command = Command(test, cwd="/", user=user, timeout_ms=_START_TIMEOUT_SECONDS * 1000)
    if await run_to_end(agent, command, Transcript()):
        raise RefusedError(Code.INVALID, f"path '{target}': Permission denied")


async def _locate(agent: Agent, path: str, user: str | None, *, make_directories: bool) -> str:
    """Return the absolute form of a path that need not exist. Only the agent knows where a relative one starts."""
    try:
        return (await agent.filesystem.describe(path, user)).path
    except RefusedError as error:
        name = posixpath.basename(posixpath.normpath(path))
        if error.code != Code.NOT_FOUND or name in (".", "..") or path.rstrip("/") == "~":
            raise
    directory = f"{path}/.."  # The agent resolves this by its text alone.
    if make_directories:
        try:
            await agent.filesystem.make_directory(directory, user)
        except RefusedError as refusal:
            if refusal.code != Code.EXISTS:
                raise
    return posixpath.join((await agent.filesystem.describe(directory, user)).path, name)


async def _replace_through_process(
    agent: Agent, path: str, user: str | None, data: AsyncIterable[bytes], options: WriteOptions
) -> tuple[str, int]:
    path = await _locate(agent, path, user, make_directories=True)
    request = json.dumps({"path": path, **asdict(options)})
    # It does not end with the request, since a process that is killed could not remove a temporary file.
    command = Command([*PYTHON, "-c", _RUN_FIRST_LINE, request], cwd="/", user="root", stdin=True)
    program = package_files("hullbox.guest.files").joinpath("staging.py").read_text()

    async def tell(message: bytes) -> None:
        await agent.processes.send_input(ById(command.id), message, terminal=False)

    async with aclosing(agent.processes.spawn(command)) as events:
        try:
            await anext(events)
            await tell(json.dumps(program).encode() + b"\n")
            staged_at = (await _next_report(events, path, _START_TIMEOUT_SECONDS)).staged_at
            if staged_at is None:
                raise _staging_failed()
            told_at = time.monotonic()
            try:
                async with agent.transfers.upload(staged_at, user, {}) as upload:
                    async for piece in data:
                        await upload.write(piece)
                        if time.monotonic() - told_at > _KEEP_WAITING_INTERVAL_SECONDS:
                            await tell(staging.KEEP_WAITING)
                            told_at = time.monotonic()
            except RefusedError as error:
                raise RefusedError(error.code, str(error).replace(staged_at, path)) from None
            await tell(staging.COMMIT)
        except BaseException:
            with suppress(HullboxError, RefusedError, TimeoutError):
                await asyncio.wait_for(agent.processes.close_stdin(ById(command.id)), _CANCEL_TIMEOUT_SECONDS)
            raise
        if not (await _next_report(events, path, _COMMIT_TIMEOUT_SECONDS)).is_committed:
            raise _staging_failed()
    return path, upload.size_bytes


async def _next_report(events: AsyncGenerator[Event], path: str, timeout_seconds: float) -> _Report:
    """Return the process's next line of output, or raise the error that it reports."""
    line = b""
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_seconds):
            async for event in events:
                if isinstance(event, Output) and event.channel == Channel.STDOUT:
                    line += event.data
                if line.endswith(b"\n") or len(line) > _MAX_REPORT_BYTES:
                    break
    if not line.endswith(b"\n"):
        raise _staging_failed()
    report = parse(_Report, line)
    if report.errno:
        raise RefusedError(*code_and_message(OSError(report.errno, report.cause, path)))
    return report


def _staging_failed() -> AgentError:
    return AgentError("The process that writes the file in the sandbox has ended or stalled")
