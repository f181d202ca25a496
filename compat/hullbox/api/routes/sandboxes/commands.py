"""Serves commands, which outlive the request that started them and whose output is read as server-sent events."""

import base64
import hashlib
import signal
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, asynccontextmanager, contextmanager
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from hullbox.agent_client import processes
from hullbox.agent_client.processes import ById, Ended, Output, Processes, TerminalSize
from hullbox.api.base_models import QueryParameters, Reply, RequestBody
from hullbox.api.dependencies import CallerDep, EngineDep, IdempotencyKey, LastEventId, SandboxId
from hullbox.api.errors import Error
from hullbox.api.openapi import binary_request, event_stream_response
from hullbox.api.request_checks import ApiRoute
from hullbox.api.routes.events import EventQuery
from hullbox.api.streams import Event, EventMessage, Ping, event_stream
from hullbox.domain.errors import ConflictError, KeyReusedError, NotFoundError
from hullbox.engine.engine import Engine
from hullbox.engine.limits import check_env
from hullbox.engine.teams import Caller
from hullbox.guest.protocol import Channel, Code, RefusedError

router = APIRouter(tags=["Commands"], route_class=ApiRoute)

_SHELL = ["/bin/bash", "-l", "-c"]
_TERMINAL_ENV = {"TERM": "xterm-256color", "LANG": "C.UTF-8"}
_EXIT_EVENT_ID = "exit"


class Terminal(RequestBody):
    """Gives the size of a command's terminal."""

    columns: Annotated[int, Field(ge=1, le=65535)] = 80
    rows: Annotated[int, Field(ge=1, le=65535)] = 24


class NewCommand(RequestBody):
    """Describes a command to start."""

    command: Annotated[str, Field(min_length=1)]
    """The command is run by `bash -l -c`."""
    cwd: str | None = None
    user: str | None = None
    env: dict[str, str] = Field(default_factory=dict)
    stdin: bool = False
    """If this is true, the command reads what is sent to its `input` route."""
    terminal: Terminal | None = None
    timeout_seconds: Annotated[int | None, Field(ge=1, le=10 * 365 * 86400)] = None

    def to_command(self, command_id: str) -> processes.Command:
        return processes.Command(
            argv=[*_SHELL, self.command],
            env=(_TERMINAL_ENV | self.env) if self.terminal else self.env,
            cwd=self.cwd,
            user=self.user,
            stdin=self.stdin,
            terminal=TerminalSize(self.terminal.columns, self.terminal.rows) if self.terminal else None,
            timeout_ms=self.timeout_seconds * 1000 if self.timeout_seconds else None,
            id=command_id,
        )


class Command(Reply):
    """Describes a command that has been started."""

    id: str
    pid: int
    command: str


@router.post("/v1/sandboxes/{id}/commands", status_code=201)
async def start_command(
    sandbox_id: SandboxId,
    body: NewCommand,
    engine: EngineDep,
    caller: CallerDep,
    idempotency_key: IdempotencyKey = None,
) -> Command:
    """Start a command. It keeps running whether or not anyone reads its output."""
    check_env(body.env)
    idempotency = body.idempotency(idempotency_key)
    # The agent starts each id only once, and refuses an id that comes again with another digest.
    if idempotency:
        command_id = hashlib.sha256(idempotency.key.encode()).hexdigest()[:32]
        request_digest = idempotency.request_digest
    else:
        command_id = uuid.uuid4().hex
        request_digest = command_id
    sandbox = await engine.sandboxes.get(caller.team_id, sandbox_id)
    agent = await engine.sandboxes.agent_of(sandbox)
    await engine.checkpoints.before_command(sandbox)
    try:
        pid = await engine.recorder.launch(sandbox, agent, body.to_command(command_id), request_digest)
    except RefusedError as error:
        if error.code == Code.EXISTS:
            raise KeyReusedError("This Idempotency-Key was used for a different command. Use a new key.") from None
        raise
    return Command(id=command_id, pid=pid, command=body.command)


class Commands(Reply):
    """Lists the commands that are running in a sandbox."""

    commands: list[Command]


@router.get("/v1/sandboxes/{id}/commands")
async def list_commands(sandbox_id: SandboxId, engine: EngineDep, caller: CallerDep) -> Commands:
    """List the commands that are running, those of E2B's clients too."""
    agent = await engine.sandboxes.agent(caller.team_id, sandbox_id)
    commands = [
        Command(id=process.id, pid=process.pid, command=_command_line(process.argv))
        for process in await agent.processes.running()
    ]
    return Commands(commands=commands)


class OutputQuery(EventQuery):
    """Says where a command's output starts, and how it is encoded."""

    encoding: Literal["text", "base64"] = "text"
    """With `text`, bytes that are not UTF-8 become U+FFFD. With `base64`, each byte is sent once it is written."""


class CommandOutput(Reply):
    """Holds a piece of a command's output."""

    data: str


class CommandGap(Reply):
    """Reports that output was skipped, because it is no longer kept."""

    missed_events: int


class CommandExit(Reply):
    """Reports how a command ended."""

    code: int
    """If a signal ended the command, this is 128 plus the signal's number."""
    signal: int | None
    timed_out: bool


_EVENTS: dict[str, type[Reply]] = {
    "stdout": CommandOutput,
    "stderr": CommandOutput,
    "gap": CommandGap,
    "exit": CommandExit,
    "interrupted": Error,
}


@router.get(
    "/v1/sandboxes/{id}/commands/{command_id}/events",
    responses=event_stream_response(_EVENTS) | {204: {"description": "The client has had the last event"}},
)
async def follow_command(
    sandbox_id: SandboxId,
    command_id: str,
    query: Annotated[OutputQuery, Query()],
    request: Request,
    engine: EngineDep,
    caller: CallerDep,
    last_event_id: LastEventId = None,
) -> Response:
    """Follow a command's output, from its start or after the given id."""
    if last_event_id == _EXIT_EVENT_ID:
        await engine.sandboxes.get(caller.team_id, sandbox_id)
        return Response(status_code=204)  # This is what stops a browser from reconnecting.

    async def follow(next_chunk: int) -> AsyncGenerator[EventMessage]:
        # The agent numbers chunks from 0, and an event's id is the number of the chunk that follows it.
        async with (
            _open_command(engine, caller, sandbox_id, command_id) as (guest_processes, command),
            aclosing(guest_processes.read(command.id, next_chunk, exact=query.encoding == "base64")) as output,
            aclosing(engine.recorder.observe(sandbox_id, command, output)) as events,
        ):
            async for event in events:
                if not isinstance(event, Output | Ended):
                    yield Ping()
                    continue
                chunk_number = event.number if isinstance(event, Output) else event.chunks
                if chunk_number > next_chunk:
                    yield Event("gap", CommandGap(missed_events=chunk_number - next_chunk), str(chunk_number))
                next_chunk = chunk_number + 1
                if isinstance(event, Ended):
                    yield exit_event(event)
                elif event.data:
                    yield _output_event(event, query.encoding)

    return event_stream(request, follow(query.start_after(last_event_id) or 0))


class InputQuery(QueryParameters):
    """Says whether more input will follow."""

    close: bool = False
    """If this is true, the command's input ends after this body."""


@router.post(
    "/v1/sandboxes/{id}/commands/{command_id}/input",
    status_code=204,
    openapi_extra=binary_request("application/octet-stream"),
)
async def send_input(
    sandbox_id: SandboxId,
    command_id: str,
    query: Annotated[InputQuery, Query()],
    request: Request,
    engine: EngineDep,
    caller: CallerDep,
) -> None:
    """Write to a command's input or terminal. It answers when the command has taken it."""
    async with _open_command(engine, caller, sandbox_id, command_id) as (guest_processes, command):
        async for chunk in request.stream():
            if chunk:
                await engine.recorder.before_input(sandbox_id, command)
                await guest_processes.send_input(command, chunk, terminal=None)
        if query.close:
            await guest_processes.close_stdin(command)


class Signal(RequestBody):
    """Names a signal by its number."""

    signal: Annotated[int, Field(ge=1, le=64)] = signal.SIGTERM.value


@router.post("/v1/sandboxes/{id}/commands/{command_id}/signal", status_code=204)
async def signal_command(
    sandbox_id: SandboxId, command_id: str, body: Signal, engine: EngineDep, caller: CallerDep
) -> None:
    """Send a signal to a command, and to the processes that it has started."""
    async with _open_command(engine, caller, sandbox_id, command_id) as (guest_processes, command):
        await guest_processes.signal(command, body.signal, whole_group=True)


@router.post("/v1/sandboxes/{id}/commands/{command_id}/resize", status_code=204)
async def resize_terminal(
    sandbox_id: SandboxId, command_id: str, body: Terminal, engine: EngineDep, caller: CallerDep
) -> None:
    """Resize a command's terminal."""
    async with _open_command(engine, caller, sandbox_id, command_id) as (guest_processes, command):
        await guest_processes.resize(command, TerminalSize(body.columns, body.rows))


@asynccontextmanager
async def _open_command(
    engine: Engine, caller: Caller, sandbox_id: str, command_id: str
) -> AsyncIterator[tuple[Processes, ById]]:
    """Give the block a sandbox's processes and the command's selector, and reword the agent's refusals in it."""
    command = ById(command_id[:100])
    with rewording_refusals(command):
        agent = await engine.sandboxes.agent(caller.team_id, sandbox_id)
        yield agent.processes, command


@contextmanager
def rewording_refusals(command: ById) -> Iterator[None]:
    """Turn the agent's refusals of operations on a command into the API's errors."""
    try:
        yield
    except RefusedError as error:
        if error.code == Code.NOT_FOUND:
            raise NotFoundError(f"Command {command.id!r} was not found, or has ended") from None
        if error.code == Code.FAILED:
            raise ConflictError(str(error)) from None
        raise


def _command_line(argv: list[str]) -> str:
    return argv[-1] if argv[:-1] == _SHELL else " ".join(argv)


def _output_event(output: Output, encoding: str) -> Event:
    name = "stderr" if output.channel == Channel.STDERR else "stdout"
    data = base64.b64encode(output.data).decode() if encoding == "base64" else output.data.decode(errors="replace")
    return Event(name, CommandOutput(data=data), str(output.number + 1))


def exit_event(end: Ended) -> Event:
    """Make the last event of a command's stream."""
    # The agent reports death by a signal as the negative of the signal's number.
    signal_number = -end.code if end.code < 0 else None
    code = 128 + signal_number if signal_number else end.code
    return Event("exit", CommandExit(code=code, signal=signal_number, timed_out=end.timed_out), _EXIT_EVENT_ID)
