"""Runs the commands of a template's build and start, and passes on their output line by line."""

import asyncio
import json
import posixpath
import re
import signal
import uuid
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from contextlib import aclosing, suppress
from dataclasses import replace

from hullbox.agent_client.client import Agent
from hullbox.agent_client.processes import ById, Command, Ended, Output, Started
from hullbox.domain.errors import BuildError, HullboxError, InvalidError
from hullbox.domain.machine import Startup
from hullbox.guest.protocol import BUSYBOX, PYTHON, TOOLS, Channel, Code, RefusedError

Say = Callable[[str], None]

MAX_LINE_BYTES = 2000
_QUOTED_LINES = 10
_UNCHECKED_START_SECONDS = 20
_LONGEST_BOOT_SECONDS = 300
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.2, 2
_CONTROLS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
STEP_PROGRAM = (*PYTHON, f"{TOOLS}/step")
_TAR = (BUSYBOX, "tar")
_EXERCISES = 3
_INPUT_BYTES = 1024 * 1024
# Brings the shell into the guest's page cache.
_WARM_UP = Command(["/bin/sh", "-c", "bash -l -c true; sync"], cwd="/")


class Transcript:
    def __init__(self, say: Say | None) -> None:
        self.last: deque[str] = deque(maxlen=_QUOTED_LINES)
        self._say = say
        self._unfinished: dict[Channel, bytes] = {}

    def add(self, output: Output) -> None:
        *lines, rest = re.split(rb"[\r\n]", self._unfinished.get(output.channel, b"") + output.data)
        self._unfinished[output.channel] = rest[:MAX_LINE_BYTES]
        for line in lines:
            if text := _CONTROLS.sub("", line[:MAX_LINE_BYTES].decode(errors="replace")).rstrip():
                self.last.append(text)
                if self._say:
                    self._say(text)

    def finish(self) -> None:
        for channel in list(self._unfinished):
            self.add(Output(channel, b"\n"))

    def quoted(self) -> str:
        return "".join(f"\n  {line}" for line in self.last)


def shell(script: str) -> Command:
    return Command(["/bin/bash", "-l", "-c", script])


async def run(agent: Agent, command: Command, say: Say | None) -> None:
    transcript, failed = Transcript(say), f"failed to run command '{command.argv[-1][:500]}'"
    try:
        code = await _follow(agent, command, transcript)
    except RefusedError as error:
        kind = "unauthenticated" if error.code == Code.UNKNOWN_USER else error.code
        raise BuildError(f"{failed}: command failed: {kind}: {error}") from None
    if code:
        how = f"exit status {code}" if code > 0 else f"signal {-code}, as when memory runs out"
        raise BuildError(f"{failed}: {how}{transcript.quoted()}")


async def step(
    agent: Agent, name: str, say: Say | None = None, data: AsyncIterable[bytes] | None = None, /, **arguments: object
) -> str:
    """One of `hullbox.guest.builds.steps`. Returns its last line."""
    transcript = Transcript(say)
    command = Command([*STEP_PROGRAM, name, json.dumps(arguments)], cwd="/", user="root", stdin=data is not None)
    if code := await _follow(agent, command, transcript, data):
        raise BuildError(transcript.last[-1] if transcript.last and code == 1 else f"The step ended with status {code}")
    return transcript.last[-1] if transcript.last else ""


async def pack(agent: Agent, path: str) -> AsyncGenerator[bytes]:
    """A tar file of an absolute path. Its top entry has the path's last name."""
    folder, name = posixpath.split(path)
    command, transcript = Command([*_TAR, "-cf", "-", "./" + name], cwd=folder, user="root"), Transcript(None)
    async with aclosing(agent.processes.spawn(command)) as events:
        async for event in events:
            if isinstance(event, Output) and event.channel == Channel.STDOUT:
                yield event.data
            elif isinstance(event, Output):
                transcript.add(event)
            elif isinstance(event, Ended) and event.code:
                raise InvalidError(f"Cannot read all of {path!r}:{transcript.quoted()}")


async def unpack(agent: Agent, folder: str, user: str | None, data: AsyncIterable[bytes]) -> None:
    """Root keeps the archive's owners. Any other user becomes the owner."""
    command = Command([*_TAR, "-xf", "-", "--numeric-owner"], cwd=folder, user=user, stdin=True)
    if await _follow(agent, command, transcript := Transcript(None), _gathered(data)):
        raise InvalidError(f"Cannot unpack the archive in {folder!r}:{transcript.quoted()}")


async def _gathered(pieces: AsyncIterable[bytes]) -> AsyncGenerator[bytes]:
    """Each piece of input costs a connection."""
    pending = bytearray()
    async for piece in pieces:
        pending += piece
        if len(pending) >= _INPUT_BYTES:
            yield bytes(pending)
            pending.clear()
    yield bytes(pending)


async def start_up(agent: Agent, startup: Startup, timeout_seconds: float, say: Say | None = None) -> None:
    """Returns when the sandbox is ready. The start command runs on."""

    async def start() -> None:
        await run(agent, replace(shell(startup.start), user=startup.user), say)
        await asyncio.Future()

    boot_seconds = min(timeout_seconds, _LONGEST_BOOT_SECONDS)
    if not await agent.await_boot(boot_seconds) and say:
        say(f"Warning: some systemd units are still starting after {boot_seconds:g} s. Going on without them.")
    transcript = Transcript(None)
    waits = [asyncio.create_task(start())] if startup.start else []
    if startup.ready:
        waits.append(asyncio.create_task(_await_ready(agent, startup, transcript)))
    elif startup.start:
        timeout_seconds = _UNCHECKED_START_SECONDS
    try:
        done = (await asyncio.wait(waits, timeout=timeout_seconds, return_when="FIRST_COMPLETED"))[0] if waits else ()
    finally:
        for wait in waits:
            wait.cancel()
        await asyncio.gather(*waits, return_exceptions=True)
    for wait in done:
        wait.result()
    if startup.ready and not done:
        raise BuildError(
            f"The ready command '{startup.ready[:500]}' did not pass in {timeout_seconds:g} s{transcript.quoted()}"
        )


async def warm_up(agent: Agent) -> None:
    """Before a template's memory is saved. It also leaves clones no dirty pages to write out."""
    await _follow(agent, _WARM_UP, Transcript(None))


async def exercise(agent: Agent, *, with_profile: bool) -> None:
    """Do what a first command will. A profile that a user wrote must wait for its sandbox's variables and network."""
    command = shell("echo") if with_profile else Command(["/bin/bash", "--noprofile", "-p", "-c", "echo"])
    for _ in range(_EXERCISES):
        await _follow(agent, replace(command, timeout_ms=60_000, id=uuid.uuid4().hex), Transcript(None))


async def _await_ready(agent: Agent, startup: Startup, transcript: Transcript) -> None:
    rest_seconds, script = _FIRST_RETRY_SECONDS, f"PATH=$PATH:{TOOLS}/fallback; {startup.ready}"
    try:
        while await _follow(agent, replace(shell(script), user=startup.user), transcript):
            await asyncio.sleep(rest_seconds)
            rest_seconds = min(2 * rest_seconds, _LONGEST_RETRY_SECONDS)
    except RefusedError as error:
        raise BuildError(f"The ready command did not start: {error}") from None


async def _follow(
    agent: Agent, command: Command, transcript: Transcript, data: AsyncIterable[bytes] | None = None
) -> int:
    async def feed(pid: int, pieces: AsyncIterable[bytes]) -> None:
        with suppress(RefusedError):  # It has ended, and its output says why.
            async for piece in pieces:
                await agent.processes.send_input(pid, piece, terminal=False)
            await agent.processes.close_stdin(pid)

    code = 0
    try:
        async with asyncio.TaskGroup() as group, aclosing(agent.processes.spawn(command)) as events:
            async for event in events:
                if isinstance(event, Started) and data:
                    group.create_task(feed(event.pid, data))
                elif isinstance(event, Output):
                    transcript.add(event)
                elif isinstance(event, Ended):
                    code = event.code
    except ExceptionGroup as failures:
        if data:  # Or it would wait for the rest for ever.
            with suppress(HullboxError, RefusedError):
                await agent.processes.signal(ById(command.id), signal.SIGKILL)
        raise failures.exceptions[0] from None
    transcript.finish()
    return code
