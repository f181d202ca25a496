"""Runs a process in the guest whose input and output are an SSH channel's."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from dataclasses import replace
from signal import SIGPIPE

from hullbox.agent_client.client import Agent
from hullbox.agent_client.connection import AgentError
from hullbox.agent_client.processes import ById, Command, Event, Output
from hullbox.guest import protocol
from hullbox.guest.protocol import Channel, Code, RefusedError
from hullbox.http_proxy.tunnel import Tunnel

# An earlier agent holds back a byte that may start a UTF-8 character, which would hang git or SFTP. So there, this
# program runs the command and writes each byte of its output as a whole character.
_AS_CHARACTERS = """import os, subprocess, sys
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE)
os.close(0)
while data := child.stdout.read1():
    sys.stdout.buffer.write(data.decode("latin-1").encode())
    sys.stdout.buffer.flush()
sys.exit(128 - child.returncode if child.wait() < 0 else child.returncode)
"""


async def spawn_exact(agent: Agent, command: Command) -> AsyncGenerator[Event]:
    """Start a process and follow it. No byte of its standard output is held back, whatever the agent's version."""
    is_encoded = not command.terminal and await agent.hello() < protocol.FIRST_WITH_EXACT_OUTPUT
    if is_encoded:
        command = replace(command, argv=[*protocol.PYTHON, "-c", _AS_CHARACTERS, *command.argv])
    async with aclosing(agent.processes.spawn(command, exact=True)) as events:
        async for event in events:
            if is_encoded and isinstance(event, Output) and event.channel == Channel.STDOUT:
                try:
                    event = replace(event, data=event.data.decode().encode("latin-1"))
                except UnicodeError:
                    raise AgentError("The sandbox's agent sent malformed output") from None
            yield event


async def send_input(agent: Agent, command: Command, source: Tunnel) -> None:
    """Pass a channel's data to a process that has started, and return when the client has closed the channel."""
    process = ById(command.id)
    while data := await source.read():
        with _ignoring_closed_input():
            await agent.processes.send_input(process, data, terminal=None)
    if not command.terminal:
        with _ignoring_closed_input():
            await agent.processes.close_stdin(process)
    await source.wait_closed()


async def close_output(agent: Agent, command: Command) -> None:
    """Tell a process that nobody reads its standard output any more."""
    if await agent.hello() >= protocol.FIRST_WITH_CLOSE_STDOUT:
        await agent.processes.close_stdout(ById(command.id))
    else:
        await agent.processes.signal(ById(command.id), SIGPIPE, whole_group=True)


@contextmanager
def _ignoring_closed_input() -> Iterator[None]:
    """Ignore that a process has ended or has closed its input, since some of its output may still be on its way.

    Any other refusal is raised. Going on would leave a hole in what the process reads.
    """
    try:
        yield
    except RefusedError as error:
        if error.code not in (Code.NOT_FOUND, Code.FAILED):
            raise
