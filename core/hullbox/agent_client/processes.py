"""Starts, follows and controls the processes in a guest."""

import asyncio
import uuid
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import asdict, dataclass, field
from signal import SIGHUP, SIGKILL
from typing import Annotated

from pydantic import Field

from hullbox.agent_client.connection import AgentError, Connection, Dialer, Reply, parse
from hullbox.domain.errors import HullboxError
from hullbox.guest import protocol
from hullbox.guest.protocol import PING_INTERVAL_SECONDS, Channel, Kind, Message, ProtocolError, RefusedError

Pid = Annotated[int, Field(ge=1, lt=2**31)]


@dataclass(frozen=True)
class ById:
    """Selects a process by the id of its `Command`."""

    id: str


Selector = int | str | ById
"""A process is selected by its pid, its tag or its command's id."""

_INPUT_TIMEOUT_SECONDS = 3600
_KILL_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class TerminalSize:
    """Gives the size of a terminal in characters."""

    columns: int
    rows: int


@dataclass(frozen=True)
class Command:
    """Describes a process to start. A `cwd` or a `user` of None stands for the sandbox's default."""

    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | None = None
    user: str | None = None
    stdin: bool = False
    terminal: TerminalSize | None = None
    tag: str | None = None
    timeout_ms: int | None = None
    """The agent kills the process after this long, whether anyone follows it or not."""
    ends_with_request: bool = False
    """The process is killed when whoever has spawned it stops following it."""
    is_session: bool = False
    """The process gets SIGHUP at that point instead. With a terminal, it ends without waiting for its children."""
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Spawning the same id again starts nothing."""

    def to_message(self) -> Message:
        """Return the fields as the agent gets them. `asdict` would copy each value deeply, which is slow."""
        terminal = asdict(self.terminal) if self.terminal else None
        return vars(self) | {"argv": list(self.argv), "env": dict(self.env), "terminal": terminal}


class Started(Reply):
    """Reports a process's pid. It is the first event of every stream."""

    pid: Pid


@dataclass(frozen=True)
class Output:
    """Holds one chunk of what a process wrote."""

    channel: Channel
    data: bytes
    """Unless it was read as `exact`, the data ends inside a UTF-8 character only where the process's output does."""
    number: int = 0
    """Each process's chunks are numbered from 0."""


@dataclass(frozen=True)
class Idle:
    """Reports that nothing has happened for `idle_seconds`, and the agent is alive."""


class Ended(Reply):
    """Reports how a process ended. It is the last event of a stream."""

    code: Annotated[int, Field(ge=-64, le=255)]
    """This is the exit status, or minus the number of the fatal signal."""
    timed_out: bool
    chunks: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """The process wrote this many chunks of output in all."""


Event = Started | Output | Idle | Ended


class Running(Reply):
    """Describes a running process in a listing."""

    id: Annotated[str, Field(max_length=100)] = ""
    pid: Pid
    tag: str | None
    argv: Annotated[list[str], Field(min_length=1)]
    env: dict[str, str]
    cwd: str | None


class _Listing(Reply):
    processes: list[Running]


class Processes:
    """Asks the agent to start, follow, signal and write to processes."""

    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer

    def spawn(
        self, command: Command, idle_seconds: float = PING_INTERVAL_SECONDS, *, exact: bool = False
    ) -> AsyncGenerator[Event]:
        """Start a process and follow it. Leaving early ends it only if the command says so. `exact` is as in `read`."""
        events = self._follow("spawn", command.to_message() | {"ping_seconds": idle_seconds, "exact": exact})
        return self._end_if_abandoned(command, events) if command.ends_with_request or command.is_session else events

    def attach(self, process: Selector, idle_seconds: float = PING_INTERVAL_SECONDS) -> AsyncGenerator[Event]:
        """Follow a process from now on."""
        return self._follow("attach", _selection(process) | {"ping_seconds": idle_seconds})

    async def launch(self, command: Command, digest: str) -> int:
        """Start a process whose output is kept for `read`, and return its pid.

        `digest` stands for the request. Repeating a command's id with another digest is refused.
        """
        started = await self._dialer.ask("launch", command.to_message() | {"kept": digest}, Started)
        return started.pid

    def read(
        self, command_id: str, position: int, idle_seconds: float = PING_INTERVAL_SECONDS, *, exact: bool = False
    ) -> AsyncGenerator[Event]:
        """Follow a process from the chunk with that number. Chunks that are no longer kept are skipped.

        With `exact`, an agent of version 7 or later holds back no byte that may start a UTF-8 character. Chunks have
        the same numbers either way, so some may be empty.
        """
        arguments = {"position": position, "ping_seconds": idle_seconds, "exact": exact}
        return self._follow("attach", _selection(ById(command_id)) | arguments, skip_empty=False)

    async def running(self) -> list[Running]:
        listing = await self._dialer.ask("list_processes", {}, _Listing)
        return listing.processes

    async def signal(self, process: Selector, number: int, *, whole_group: bool = False) -> None:
        await self._ask("signal", process, signal=number, whole_group=whole_group)

    async def close_stdin(self, process: Selector) -> None:
        await self._ask("close_stdin", process)

    async def close_stdout(self, process: Selector) -> None:
        """Stop reading a process's standard output, as `head` does. This needs an agent of version 8 or later."""
        await self._ask("close_stdout", process)

    async def resize(self, process: Selector, size: TerminalSize) -> None:
        await self._ask("resize", process, size=asdict(size))

    async def send_input(self, process: Selector, data: bytes, *, terminal: bool | None) -> None:
        """Write to a process's input, and return when it has taken the data.

        `terminal` says whether the data is for a terminal or for stdin. None means whichever the process has.
        """
        async with self._dialer.open("input", _selection(process) | {"terminal": terminal}) as connection:
            await connection.send_data(data)
            await connection.end_data()
            await connection.reply(Reply, timeout_seconds=_INPUT_TIMEOUT_SECONDS)

    async def _end_if_abandoned(self, command: Command, events: AsyncGenerator[Event]) -> AsyncGenerator[Event]:
        """Do for an earlier agent what the latest one does by itself when the connection ends."""
        has_ended = False
        try:
            async with aclosing(events):
                async for event in events:
                    has_ended = isinstance(event, Ended)
                    yield event
        except (GeneratorExit, asyncio.CancelledError):
            if not has_ended:
                with suppress(HullboxError, RefusedError, TimeoutError):
                    number = SIGKILL if command.ends_with_request else SIGHUP
                    signalling = self.signal(ById(command.id), number, whole_group=command.is_session)
                    await asyncio.wait_for(signalling, _KILL_TIMEOUT_SECONDS)
            raise

    async def _ask(self, operation: str, process: Selector, **arguments: object) -> None:
        await self._dialer.ask(operation, _selection(process) | arguments, Reply)

    async def _follow(self, operation: str, arguments: Message, *, skip_empty: bool = True) -> AsyncGenerator[Event]:
        async with self._dialer.open(operation, arguments) as connection:
            yield await connection.reply(Started)
            event = await _next_event(connection)
            while not isinstance(event, Ended):
                if not (skip_empty and isinstance(event, Output) and not event.data):
                    yield event
                event = await _next_event(connection)
        # The connection is closed first, because a caller may stop reading at the last event.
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


def _selection(process: Selector) -> Message:
    if isinstance(process, ById):
        return {"process": {"id": process.id}}
    return {"process": {"pid" if isinstance(process, int) else "tag": process}}
