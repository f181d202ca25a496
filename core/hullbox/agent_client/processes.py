"""Processes in the guest."""

import uuid
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Annotated

from pydantic import Field

from hullbox.agent_client.connection import AgentError, Connection, Dialer, Reply, parse
from hullbox.guest import protocol
from hullbox.guest.protocol import PING_INTERVAL_SECONDS, Channel, Kind, Message, ProtocolError

Pid = Annotated[int, Field(ge=1, lt=2**31)]


@dataclass(frozen=True)
class ById:
    id: str


Selector = int | str | ById
"""A pid, a tag or a command's id."""

_INPUT_TIMEOUT_SECONDS = 3600


@dataclass(frozen=True)
class TerminalSize:
    columns: int
    rows: int


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | None = None
    user: str | None = None
    stdin: bool = False
    terminal: TerminalSize | None = None
    tag: str | None = None
    timeout_ms: int | None = None
    """The agent kills the process after this long, whether anyone follows it or not."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Spawning the same id again starts nothing."""


class Started(Reply):
    pid: Pid


@dataclass(frozen=True)
class Output:
    channel: Channel
    data: bytes
    """Ends inside a UTF-8 character only where the process's own output does."""
    number: int = 0
    """Each process's chunks are numbered from 0."""


@dataclass(frozen=True)
class Idle:
    """Nothing has happened for `idle_seconds`, and the agent is alive."""


class Ended(Reply):
    code: Annotated[int, Field(ge=-64, le=255)]
    """The exit status, or minus the number of the fatal signal."""
    timed_out: bool
    chunks: Annotated[int, Field(ge=0, lt=2**63)] = 0


Event = Started | Output | Idle | Ended


class Running(Reply):
    id: Annotated[str, Field(max_length=100)] = ""
    pid: Pid
    tag: str | None
    argv: Annotated[list[str], Field(min_length=1)]
    env: dict[str, str]
    cwd: str | None


class _Listing(Reply):
    processes: list[Running]


class Processes:
    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer

    def spawn(self, command: Command, idle_seconds: float = PING_INTERVAL_SECONDS) -> AsyncGenerator[Event]:
        """Start a process and follow it. Leaving early does not end it."""
        return self._follow("spawn", asdict(command) | {"ping_seconds": idle_seconds})

    def attach(self, process: Selector, idle_seconds: float = PING_INTERVAL_SECONDS) -> AsyncGenerator[Event]:
        """Follow a process from now on."""
        return self._follow("attach", _select(process) | {"ping_seconds": idle_seconds})

    async def launch(self, command: Command, digest: str) -> int:
        """Start a process whose output is kept for `read`. Returns its pid. The same id needs the same digest."""
        return (await self._dialer.ask("launch", asdict(command) | {"kept": digest}, Started)).pid

    def read(self, command_id: str, position: int) -> AsyncGenerator[Event]:
        """Follow from the chunk with that number. Those that are no longer kept are passed over."""
        arguments = {"position": position, "ping_seconds": PING_INTERVAL_SECONDS}
        return self._follow("attach", _select(ById(command_id)) | arguments)

    async def running(self) -> list[Running]:
        return (await self._dialer.ask("list_processes", {}, _Listing)).processes

    async def signal(self, process: Selector, number: int, *, whole_group: bool = False) -> None:
        await self._ask("signal", process, signal=number, whole_group=whole_group)

    async def close_stdin(self, process: Selector) -> None:
        await self._ask("close_stdin", process)

    async def resize(self, process: Selector, size: TerminalSize) -> None:
        await self._ask("resize", process, size=asdict(size))

    async def send_input(self, process: Selector, data: bytes, *, terminal: bool | None) -> None:
        """Returns when the process has taken the data. None is whichever input it has."""
        async with self._dialer.open("input", _select(process) | {"terminal": terminal}) as connection:
            await connection.send_data(data)
            await connection.end_data()
            await connection.reply(Reply, timeout_seconds=_INPUT_TIMEOUT_SECONDS)

    async def _ask(self, operation: str, process: Selector, **arguments: object) -> None:
        await self._dialer.ask(operation, _select(process) | arguments, Reply)

    async def _follow(self, operation: str, arguments: Message) -> AsyncGenerator[Event]:
        async with self._dialer.open(operation, arguments) as connection:
            yield await connection.reply(Started)
            while not isinstance(event := await _next_event(connection), Ended):
                yield event
        yield event


async def _next_event(connection: Connection) -> Output | Idle | Ended:
    kind, payload = await connection.receive(Kind.OUTPUT, Kind.PING, Kind.MESSAGE)
    if kind == Kind.PING:
        return Idle()
    if kind == Kind.MESSAGE:
        return parse(Ended, payload)
    try:
        number, channel, data = protocol.parse_output(payload)
        return Output(channel, data, number)
    except ProtocolError as error:
        raise AgentError(f"The sandbox's agent broke the protocol: {error}") from None


def _select(process: Selector) -> Message:
    if isinstance(process, ById):
        return {"process": {"id": process.id}}
    return {"process": {"pid" if isinstance(process, int) else "tag": process}}
