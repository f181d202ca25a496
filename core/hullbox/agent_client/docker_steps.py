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

_QUOTED_LINES = 10
_PIECE_BYTES = 1024 * 1024


async def run(agent: Agent, command: RunCommand, say: scripts.Say) -> None:
    """Run a command. If it fails, the error quotes its last lines."""
    last: deque[str] = deque(maxlen=_QUOTED_LINES + 1)

    def remember(line: str) -> None:
        last.append(line)
        say(line)

    try:
        await scripts.step(agent, "docker-run", remember, pieces_of(json.dumps(asdict(command)).encode()))
    except BuildError as error:
        raise BuildError(str(error) + "".join(f"\n  {line}" for line in list(last)[:-1])) from None


async def export(agent: Agent, patterns: Sequence[str], *, recursive: bool, root: str = "/") -> AsyncGenerator[bytes]:
    """Yield a tar stream of the files that the patterns name. Only another guest may parse it."""
    arguments = json.dumps({"patterns": patterns, "recursive": recursive, "root": root})
    command = Command([*scripts.STEP_PROGRAM, "docker-export", arguments], cwd="/", user="root")
    transcript, pending = scripts.Transcript(None), bytearray()
    async with aclosing(agent.processes.spawn(command)) as events:
        async for event in events:
            if isinstance(event, Output) and event.channel == Channel.STDOUT:
                pending += event.data
            elif isinstance(event, Output):
                transcript.add(event)
            elif isinstance(event, Ended) and event.code:
                transcript.finish()
                raise BuildError(transcript.last[-1] if transcript.last else f"The step ended with status {event.code}")
            if len(pending) >= _PIECE_BYTES:  # Each piece costs the receiving guest a connection.
                yield bytes(pending)
                pending.clear()
    yield bytes(pending)


async def pieces_of(content: bytes) -> AsyncGenerator[bytes]:
    """Yield bytes that are at hand as a step's input."""
    for start in range(0, len(content), _PIECE_BYTES):
        yield content[start : start + _PIECE_BYTES]
