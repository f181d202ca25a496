"""SSH gets every byte of a command at once, also from an agent that holds back the start of a UTF-8 character."""

import asyncio
import signal
import sys
from asyncio.subprocess import PIPE
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from hullbox.agent_client.processes import ById, Command, Ended, Output
from hullbox.api.ssh.processes import close_output, send_input, spawn_exact
from hullbox.guest import protocol
from hullbox.guest.processes.output import split_utf8
from hullbox.guest.protocol import Channel, Code, RefusedError


class EarlierAgent:
    """Runs the test's command on this machine, and cuts its output as agents before version 7 do."""

    def __init__(self):
        self.processes = self

    async def hello(self):
        return protocol.FIRST_WITH_EXACT_OUTPUT - 1

    async def spawn(self, command, exact):
        self.child = await asyncio.create_subprocess_exec(*command.argv, stdin=PIPE, stdout=PIPE)
        held = b""
        while data := await self.child.stdout.read(7):
            complete, held = split_utf8(held + data)
            yield Output(Channel.STDOUT, complete)
        yield Ended(code=await self.child.wait(), timed_out=False)


def test_an_earlier_agent_passes_every_byte_before_the_next_is_written(monkeypatch):
    monkeypatch.setattr(protocol, "PYTHON", (sys.executable,))

    async def scenario():
        agent = EarlierAgent()
        events = spawn_exact(agent, Command(["sh", "-c", "printf A; cat; exit 3"]))
        assert (await anext(events)).data == b"A"
        for data in (*(bytes([byte]) for byte in range(256)), bytes(range(256))):
            agent.child.stdin.write(data)
            echo = b""
            while len(echo) < len(data):
                echo += (await anext(events)).data
            assert echo == data
        agent.child.stdin.close()
        assert [event.code async for event in events] == [3]

    asyncio.run(asyncio.wait_for(scenario(), 60))


def test_an_earlier_agent_signals_a_command_whose_reader_has_left():
    agent = AsyncMock()
    agent.hello.return_value = protocol.FIRST_WITH_CLOSE_STDOUT - 1
    asyncio.run(close_output(agent, Command(["yes"], id="one")))
    agent.processes.signal.assert_awaited_once_with(ById("one"), signal.SIGPIPE, whole_group=True)


def feed(operation, code):
    """Send two pieces of input to a process whose agent refuses that operation, and return the channel."""
    processes = AsyncMock()
    getattr(processes, operation).side_effect = RefusedError(code, "refused")
    channel = AsyncMock()
    channel.read.side_effect = [b"one", b"two", b""]
    asyncio.run(send_input(SimpleNamespace(processes=processes), Command(["cat"]), channel))
    return channel


@pytest.mark.parametrize("operation", ["send_input", "close_stdin"])
@pytest.mark.parametrize("code", [Code.NOT_FOUND, Code.FAILED])
def test_a_session_goes_on_when_its_process_takes_no_more_input(operation, code):
    feed(operation, code).wait_closed.assert_awaited_once()


@pytest.mark.parametrize("operation", ["send_input", "close_stdin"])
def test_input_that_a_busy_sandbox_refuses_is_not_skipped(operation):
    with pytest.raises(RefusedError, match="refused"):
        feed(operation, Code.EXHAUSTED)
