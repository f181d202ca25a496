"""Commands, which outlive the request that started them and are read as server-sent events."""

import base64
import hashlib
import signal
import uuid
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Annotated, Literal

from pydantic import Field
from starlette.responses import Response

from hullbox.agent_client import processes
from hullbox.agent_client.processes import ById, Ended, Output, Processes, TerminalSize
from hullbox.api.errors import Error
from hullbox.api.operations import Body, Call, Operations, Query, Reply
from hullbox.api.routes.events import Position
from hullbox.api.streams import Sent, Stream, event_stream
from hullbox.domain.errors import ConflictError, KeyReusedError, NotFoundError
from hullbox.engine.limits import check_env
from hullbox.guest.protocol import Channel, Code, RefusedError

api = Operations("Commands")
_LAST_ID = "exit"


class Terminal(Body):
    columns: Annotated[int, Field(ge=1, le=65535)] = 80
    rows: Annotated[int, Field(ge=1, le=65535)] = 24


class NewCommand(Body):
    command: Annotated[str, Field(min_length=1)]
    """It is run by `bash -l -c`."""
    cwd: str | None = None
    user: str | None = None
    env: dict[str, str] = Field(default_factory=dict)
    stdin: bool = False
    """Whether it reads what is sent to its `input`."""
    terminal: Terminal | None = None
    timeout_seconds: Annotated[int | None, Field(ge=1, le=10 * 365 * 86400)] = None


class Command(Reply):
    id: str
    pid: int
    command: str


@api("POST /v1/sandboxes/{id}/commands", 201, headers=("Idempotency-Key",))
async def start_command(call: Call, body: NewCommand) -> Command:
    """Start a command. It runs on whether anyone reads it or not."""
    check_env(body.env)
    once = call.idempotency(body)
    command = processes.Command(
        ["/bin/bash", "-l", "-c", body.command],
        ({"TERM": "xterm-256color", "LANG": "C.UTF-8"} if body.terminal else {}) | body.env,
        body.cwd,
        body.user,
        body.stdin,
        TerminalSize(body.terminal.columns, body.terminal.rows) if body.terminal else None,
        timeout_ms=body.timeout_seconds and body.timeout_seconds * 1000,
        id=hashlib.sha256(once.key.encode()).hexdigest()[:32] if once else uuid.uuid4().hex,
    )
    agent = await call.engine.sandboxes.agent(*call.sandbox)
    try:
        pid = await agent.processes.launch(command, once.request_digest if once else command.id)
    except RefusedError as error:
        if error.code == Code.EXISTS:
            raise KeyReusedError("This Idempotency-Key was used for a different command. Use a new key.") from None
        raise
    return Command(id=command.id, pid=pid, command=body.command)


class Commands(Reply):
    commands: list[Command]


@api("GET /v1/sandboxes/{id}/commands")
async def list_commands(call: Call) -> Commands:
    """List the commands that are running, those of E2B's clients too."""
    running = await (await call.engine.sandboxes.agent(*call.sandbox)).processes.running()
    return Commands(commands=[Command(id=one.id, pid=one.pid, command=_text(one.argv)) for one in running])


class Reading(Position):
    encoding: Literal["text", "base64"] = "text"
    """As text, bytes that are not UTF-8 become U+FFFD."""


class CommandOutput(Reply):
    data: str


class CommandGap(Reply):
    """Output that is no longer kept was passed over."""

    missed_events: int


class CommandExit(Reply):
    code: int
    """128 and the signal's number, if one ended it."""
    signal: int | None
    timed_out: bool


@api(
    "GET /v1/sandboxes/{id}/commands/{command_id}/events",
    headers=("Last-Event-ID",),
    gives={
        "stdout": CommandOutput,
        "stderr": CommandOutput,
        "gap": CommandGap,
        "exit": CommandExit,
        "interrupted": Error,
    },
)
async def follow_command(call: Call, query: Reading) -> Stream | Response:
    """Follow a command's output, from its start or after the given id."""
    if call.request.headers.get("last-event-id") == _LAST_ID:
        await call.engine.sandboxes.get(*call.sandbox)
        return Response(status_code=204)  # This is what stops a browser from reconnecting.

    async def events(position: int) -> AsyncGenerator[Sent | str | None]:
        async with _command(call) as (guest, command), aclosing(guest.read(command.id, position)) as found:
            async for event in found:
                if not isinstance(event, Output | Ended):
                    yield None
                    continue
                if (number := event.number if isinstance(event, Output) else event.chunks) > position:
                    yield Sent("gap", CommandGap(missed_events=number - position), str(number))
                position = number + 1
                yield _output(event, query.encoding) if isinstance(event, Output) else _exit(event)

    return event_stream(call, events(query.of(call) or 0))


class Feeding(Query):
    close: bool = False
    """Then end its input."""


@api("POST /v1/sandboxes/{id}/commands/{command_id}/input", 204, takes="application/octet-stream")
async def send_input(call: Call, query: Feeding) -> None:
    """Write to a command's input or terminal. It answers when the command has taken it."""
    async with _command(call) as (guest, command):
        async for piece in call.request.stream():
            if piece:
                await guest.send_input(command, piece, terminal=None)
        if query.close:
            await guest.close_stdin(command)


class Signal(Body):
    signal: Annotated[int, Field(ge=1, le=64)] = signal.SIGTERM.value


@api("POST /v1/sandboxes/{id}/commands/{command_id}/signal", 204)
async def signal_command(call: Call, body: Signal) -> None:
    """Send a signal to a command, and to the processes that it has started."""
    async with _command(call) as (guest, command):
        await guest.signal(command, body.signal, whole_group=True)


@api("POST /v1/sandboxes/{id}/commands/{command_id}/resize", 204)
async def resize_terminal(call: Call, body: Terminal) -> None:
    """Resize a command's terminal."""
    async with _command(call) as (guest, command):
        await guest.resize(command, TerminalSize(body.columns, body.rows))


@asynccontextmanager
async def _command(call: Call) -> AsyncIterator[tuple[Processes, ById]]:
    command = ById(call.path("command_id")[:100])
    try:
        yield (await call.engine.sandboxes.agent(*call.sandbox)).processes, command
    except RefusedError as error:
        if error.code == Code.NOT_FOUND:
            raise NotFoundError(f"Command {command.id!r} was not found, or has ended") from None
        raise ConflictError(str(error)) if error.code == Code.FAILED else error from None


def _text(argv: list[str]) -> str:
    return argv[3] if argv[:-1] == ["/bin/bash", "-l", "-c"] else " ".join(argv)


def _output(output: Output, encoding: str) -> Sent:
    data = base64.b64encode(output.data).decode() if encoding == "base64" else output.data.decode(errors="replace")
    return Sent(
        "stderr" if output.channel == Channel.STDERR else "stdout", CommandOutput(data=data), str(output.number + 1)
    )


def _exit(end: Ended) -> Sent:
    killer = -end.code if end.code < 0 else None
    return Sent(
        "exit", CommandExit(code=128 + killer if killer else end.code, signal=killer, timed_out=end.timed_out), _LAST_ID
    )
