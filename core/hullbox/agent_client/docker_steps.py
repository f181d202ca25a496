"""Asks a guest to run a Dockerfile's command, or to send files of its stage."""

import json
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import asdict

from hullbox.agent_client import scripts
from hullbox.agent_client.client import Agent
from hullbox.agent_client.processes import Command, Ended, Output
from hullbox.domain.dockerfile.operations import RunCommand
from hullbox.domain.errors import BuildError
from hullbox.guest.protocol import Channel


async def run(agent: Agent, command: RunCommand, on_line: scripts.LineHandler) -> None:
    """Run a command. If it fails, the error quotes its last lines."""
    last_lines: deque[str] = deque(maxlen=scripts.QUOTED_LINES + 1)

    def remember(line: str) -> None:
        last_lines.append(line)
        on_line(line)

    request = json.dumps(asdict(command)).encode()
    try:
        await scripts.step(agent, "docker-run", remember, pieces_of(request))
    except BuildError as error:
        # The very last line is the step's own, and is already the error's message.
        quote = "".join(f"\n  {line}" for line in list(last_lines)[:-1])
        raise BuildError(f"{error}{quote}") from None


async def export(agent: Agent, patterns: Sequence[str], *, recursive: bool, root: str = "/") -> AsyncGenerator[bytes]:
    """Yield a tar stream of the files that the patterns name. Only another guest may parse it."""
    arguments = json.dumps({"patterns": patterns, "recursive": recursive, "root": root})
    command = Command([*scripts.STEP_PROGRAM, "docker-export", arguments], cwd="/", user="root")
    transcript = scripts.Transcript()
    pending = bytearray()
    async with aclosing(agent.processes.spawn(command)) as events:
        async for event in events:
            if isinstance(event, Output) and event.channel == Channel.STDOUT:
                pending += event.data
            elif isinstance(event, Output):
                transcript.add(event)
            elif isinstance(event, Ended) and event.code:
                transcript.finish()
                if transcript.last_lines:
                    raise BuildError(transcript.last_lines[-1])
                raise BuildError(f"The step ended with status {event.code}")
            if len(pending) >= scripts.INPUT_PIECE_BYTES:  # The pieces become another guest's input.
                yield bytes(pending)
                pending.clear()
    yield bytes(pending)


async def pieces_of(content: bytes) -> AsyncGenerator[bytes]:
    """Split bytes that are in memory into pieces, for use as a step's input."""
    for start in range(0, len(content), scripts.INPUT_PIECE_BYTES):
        yield content[start : start + scripts.INPUT_PIECE_BYTES]
