"""Runs Hullbox's own commands in a guest, and passes on their output line by line.

These are the commands and steps of a build, a template's start and ready commands, the warm-up of a VM, and `tar`.
"""

import asyncio
import json
import posixpath
import re
import uuid
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from contextlib import aclosing, suppress
from dataclasses import replace

from hullbox.agent_client.client import Agent
from hullbox.agent_client.processes import Command, Ended, Output, Started
from hullbox.domain.errors import BuildError, InvalidError
from hullbox.domain.sandboxes.machine import Startup
from hullbox.guest.protocol import BUSYBOX, PYTHON, TOOLS, Channel, Code, RefusedError

LineHandler = Callable[[str], None]
"""A function of this type gets each line of a command's output."""

MAX_LINE_BYTES = 2000
QUOTED_LINES = 10
"""An error quotes this many of a command's last lines."""
INPUT_PIECE_BYTES = 1024 * 1024
"""Input is sent in pieces of about this size, because each piece costs a connection."""
STEP_PROGRAM = (*PYTHON, f"{TOOLS}/step")

_MAX_QUOTED_COMMAND_CHARACTERS = 500
_CONTROL_SEQUENCES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_TAR = (BUSYBOX, "tar")

# A start command with no ready command gets this long to fail.
_UNCHECKED_START_SECONDS = 20
_LONGEST_BOOT_SECONDS = 300
_FIRST_RETRY_SECONDS = 0.2
_LONGEST_RETRY_SECONDS = 2
_EXERCISE_RUNS = 3
_EXERCISE_TIMEOUT_MS = 60_000
_WARM_UP_COMMAND = Command(["/bin/sh", "-c", "bash -l -c true; sync"], cwd="/")


class Transcript:
    """Splits a command's output into clean lines of bounded length, passes each on, and remembers the last few."""

    def __init__(self, on_line: LineHandler | None = None) -> None:
        self.last_lines: deque[str] = deque(maxlen=QUOTED_LINES)
        self._on_line = on_line
        self._unfinished_lines: dict[Channel, bytes] = {}

    def add(self, output: Output) -> None:
        data = self._unfinished_lines.get(output.channel, b"") + output.data
        *lines, unfinished = re.split(rb"[\r\n]", data)
        self._unfinished_lines[output.channel] = unfinished[:MAX_LINE_BYTES]
        for line in lines:
            text = _CONTROL_SEQUENCES.sub("", line[:MAX_LINE_BYTES].decode(errors="replace")).rstrip()
            if text:
                self.last_lines.append(text)
                if self._on_line:
                    self._on_line(text)

    def finish(self) -> None:
        """Pass on the lines that the command left unfinished."""
        for channel in list(self._unfinished_lines):
            self.add(Output(channel, b"\n"))

    def quote(self) -> str:
        """Return the last lines, indented, for the end of an error message."""
        return "".join(f"\n  {line}" for line in self.last_lines)


def shell(script: str) -> Command:
    """Return the command that runs a script in a login shell, as E2B does."""
    return Command(["/bin/bash", "-l", "-c", script])


async def run(agent: Agent, command: Command, on_line: LineHandler | None) -> None:
    """Run a template's command to its end. A failure raises BuildError, in E2B's wording."""
    transcript = Transcript(on_line)
    failure = f"failed to run command '{command.argv[-1][:_MAX_QUOTED_COMMAND_CHARACTERS]}'"
    try:
        code = await run_to_end(agent, command, transcript)
    except RefusedError as error:
        kind = "unauthenticated" if error.code == Code.UNKNOWN_USER else error.code
        raise BuildError(f"{failure}: command failed: {kind}: {error}") from None
    if code:
        cause = f"exit status {code}" if code > 0 else f"signal {-code}, as when memory runs out"
        raise BuildError(f"{failure}: {cause}{transcript.quote()}")


async def step(
    agent: Agent,
    name: str,
    on_line: LineHandler | None = None,
    data: AsyncIterable[bytes] | None = None,
    /,
    **arguments: object,
) -> str:
    """Run one of `hullbox.guest.builds.steps`, with `data` as its input. Return its last line of output."""
    transcript = Transcript(on_line)
    command = Command([*STEP_PROGRAM, name, json.dumps(arguments)], cwd="/", user="root", stdin=data is not None)
    code = await run_to_end(agent, command, transcript, data)
    last_line = transcript.last_lines[-1] if transcript.last_lines else ""
    if code == 1 and last_line:
        raise BuildError(last_line)
    if code:
        raise BuildError(f"The step ended with status {code}")
    return last_line


async def pack(agent: Agent, path: str) -> AsyncGenerator[bytes]:
    """Yield a tar file of an absolute path in the guest. Its top entry has the path's last name."""
    directory, name = posixpath.split(path)
    command = Command([*_TAR, "-cf", "-", "./" + name], cwd=directory, user="root", ends_with_request=True)
    transcript = Transcript()
    async with aclosing(agent.processes.spawn(command)) as events:
        async for event in events:
            if isinstance(event, Output) and event.channel == Channel.STDOUT:
                yield event.data
            elif isinstance(event, Output):
                transcript.add(event)
            elif isinstance(event, Ended) and event.code:
                raise InvalidError(f"Cannot read all of {path!r}:{transcript.quote()}")


async def unpack(agent: Agent, directory: str, user: str | None, data: AsyncIterable[bytes]) -> None:
    """Unpack a tar file in the guest. Root keeps the archive's owners, and any other user becomes the owner."""
    command = Command([*_TAR, "-xf", "-", "--numeric-owner"], cwd=directory, user=user, stdin=True)
    transcript = Transcript()
    code = await run_to_end(agent, command, transcript, _join_small_pieces(data))
    if code:
        raise InvalidError(f"Cannot unpack the archive in {directory!r}:{transcript.quote()}")


async def _join_small_pieces(pieces: AsyncIterable[bytes]) -> AsyncGenerator[bytes]:
    """Yield the same bytes in pieces of at least INPUT_PIECE_BYTES, except for the last."""
    pending = bytearray()
    async for piece in pieces:
        pending += piece
        if len(pending) >= INPUT_PIECE_BYTES:
            yield bytes(pending)
            pending.clear()
    yield bytes(pending)


async def start_up(agent: Agent, startup: Startup, timeout_seconds: float, on_line: LineHandler | None = None) -> None:
    """Run a template's start command, and return when its ready command passes. The start command runs on."""

    async def run_start_command() -> None:
        await run(agent, replace(shell(startup.start), user=startup.user), on_line)
        await asyncio.Future()  # Only a failure of the start command ends the wait.

    boot_seconds = min(timeout_seconds, _LONGEST_BOOT_SECONDS)
    has_booted = await agent.await_boot(boot_seconds)
    if not has_booted and on_line:
        on_line(f"Warning: some systemd units are still starting after {boot_seconds:g} s. Going on without them.")

    ready_transcript = Transcript()
    tasks = []
    if startup.start:
        tasks.append(asyncio.create_task(run_start_command()))
    if startup.ready:
        tasks.append(asyncio.create_task(_await_ready(agent, startup, ready_transcript)))
    if not tasks:
        return

    wait_seconds = timeout_seconds if startup.ready else _UNCHECKED_START_SECONDS
    try:
        done, _ = await asyncio.wait(tasks, timeout=wait_seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
    if startup.ready and not done:
        ready_command = startup.ready[:_MAX_QUOTED_COMMAND_CHARACTERS]
        raise BuildError(
            f"The ready command '{ready_command}' did not pass in {timeout_seconds:g} s{ready_transcript.quote()}"
        )


async def warm_up(agent: Agent) -> None:
    """Bring the shell into the guest's page cache before a template's snapshot is taken.

    It also syncs the disk, so that clones have no dirty pages to write out.
    """
    await run_to_end(agent, _WARM_UP_COMMAND, Transcript())


async def exercise(agent: Agent, *, with_profile: bool) -> None:
    """Run a few empty commands in a warm VM, so that its first real command finds the memory that it needs.

    A profile that a user wrote must wait for its sandbox's variables and network, so it runs only `with_profile`.
    """
    command = shell("echo") if with_profile else Command(["/bin/bash", "--noprofile", "-p", "-c", "echo"])
    for _ in range(_EXERCISE_RUNS):
        await run_to_end(agent, replace(command, timeout_ms=_EXERCISE_TIMEOUT_MS, id=uuid.uuid4().hex), Transcript())


async def _await_ready(agent: Agent, startup: Startup, transcript: Transcript) -> None:
    """Run the ready command again and again, until it passes."""
    script = f"PATH=$PATH:{TOOLS}/fallback; {startup.ready}"
    delay_seconds = _FIRST_RETRY_SECONDS
    try:
        while await run_to_end(agent, replace(shell(script), user=startup.user), transcript) != 0:
            await asyncio.sleep(delay_seconds)
            delay_seconds = min(2 * delay_seconds, _LONGEST_RETRY_SECONDS)
    except RefusedError as error:
        raise BuildError(f"The ready command did not start: {error}") from None


async def run_to_end(
    agent: Agent, command: Command, transcript: Transcript, data: AsyncIterable[bytes] | None = None
) -> int:
    """Run a command with `data` as its input, and return its exit code."""
    if data:  # Otherwise a command that is abandoned would wait for the rest of its input for ever.
        command = replace(command, ends_with_request=True)
    code = 0
    try:
        async with asyncio.TaskGroup() as group, aclosing(agent.processes.spawn(command)) as events:
            async for event in events:
                if isinstance(event, Started) and data:
                    group.create_task(_send_input(agent, event.pid, data))
                elif isinstance(event, Output):
                    transcript.add(event)
                elif isinstance(event, Ended):
                    code = event.code
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    transcript.finish()
    return code


async def _send_input(agent: Agent, pid: int, pieces: AsyncIterable[bytes]) -> None:
    with suppress(RefusedError):  # The command has ended, and its output says why.
        async for piece in pieces:
            await agent.processes.send_input(pid, piece, terminal=False)
        await agent.processes.close_stdin(pid)
