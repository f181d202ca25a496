"""Asks a guest to grow its root filesystem, and how much of it is free. The host never looks into that filesystem."""

from collections.abc import AsyncIterator
from importlib.resources import files as package_files

from hullbox.agent_client.client import Agent
from hullbox.agent_client.connection import AgentError
from hullbox.agent_client.processes import Command
from hullbox.agent_client.scripts import Transcript, run_to_end
from hullbox.guest.protocol import PYTHON

_PRINT_FREE_MIB = "import os; disk = os.statvfs('/'); print(disk.f_bavail * disk.f_frsize >> 20)"


async def grow_filesystem(agent: Agent, size_bytes: int) -> None:
    """Grow the filesystem to this size, unless it is that large already. The disk under it must have been grown."""
    program = package_files("hullbox.agent_client").joinpath("grow_filesystem.py").read_text()
    await _run_python(agent, program, str(size_bytes))


async def free_mib(agent: Agent) -> int:
    """Return the space that is free on the guest's root filesystem."""
    answer = await _run_python(agent, _PRINT_FREE_MIB)
    if not answer.isdecimal():
        raise AgentError("The guest did not say how much of its disk is free")
    return int(answer)


async def _run_python(agent: Agent, program: str, *arguments: str) -> str:
    """Run a program as root with the tools drive's Python, and return its last line of output."""

    async def source() -> AsyncIterator[bytes]:
        yield program.encode()

    transcript = Transcript()
    command = Command([*PYTHON, "-", *arguments], cwd="/", user="root", stdin=True)
    code = await run_to_end(agent, command, transcript, source())
    last_line = transcript.last_lines[-1] if transcript.last_lines else ""
    if code:
        raise AgentError(last_line or f"The guest's Python ended with status {code}")
    return last_line
