"""Implements envd's process service with a sandbox's agent."""

import signal
from collections.abc import AsyncIterator
from contextlib import aclosing

from connectrpc.code import Code
from connectrpc.errors import ConnectError

from hullbox.agent_client.processes import (
    Command,
    Ended,
    Event,
    Idle,
    Output,
    Running,
    Selector,
    Started,
    TerminalSize,
)
from hullbox.domain.errors import InvalidError
from hullbox.e2b.envd import mcp_start
from hullbox.e2b.envd.call import Call, handling_rpc, oneof
from hullbox.e2b.generated import process_pb as pb
from hullbox.e2b.generated.process_connect import Process
from hullbox.engine.checkpoints.service import CheckpointService
from hullbox.engine.limits import check_env
from hullbox.engine.sandboxes.service import SandboxService


class ProcessService(Process):
    """Answers the RPCs that start, follow, feed and signal a sandbox's commands."""

    def __init__(self, sandboxes: SandboxService, checkpoints: CheckpointService) -> None:
        self._sandboxes = sandboxes
        self._checkpoints = checkpoints

    async def start(self, request: pb.StartRequest, ctx: object, /) -> AsyncIterator[pb.StartResponse]:
        with handling_rpc() as call:
            if request.process is None or not request.process.cmd:
                raise InvalidError("The request names no command")
            check_env(request.process.envs)
            command = Command(
                argv=[request.process.cmd, *request.process.args],
                env=dict(request.process.envs),
                cwd=request.process.cwd or None,
                user=call.user,
                stdin=request.stdin or not request.has_field("stdin"),
                terminal=_terminal_size(request.pty) if request.pty else None,
                tag=request.tag or None,
                timeout_ms=call.timeout_ms,
            )
            await self._checkpoints.before_command(call.sandbox)
            starts_mcp_gateway = mcp_start.is_part_of_create(command, call.sandbox)
            async with aclosing(
                call.recorder.spawn(call.sandbox, call.agent, command, call.keepalive_seconds)
            ) as events:
                async for event in events:
                    if isinstance(event, Ended) and event.code and starts_mcp_gateway:
                        await mcp_start.delete_unless_used(self._sandboxes, call)
                    if isinstance(event, Ended) and event.timed_out:
                        raise ConnectError(Code.DEADLINE_EXCEEDED, "context deadline exceeded")
                    yield pb.StartResponse(event=_process_event(event))

    async def connect(self, request: pb.ConnectRequest, ctx: object, /) -> AsyncIterator[pb.ConnectResponse]:
        with handling_rpc() as call:
            process = _selector(request.process)
            attached = call.agent.processes.attach(process, call.keepalive_seconds)
            async with aclosing(call.recorder.observe(call.sandbox.id, process, attached)) as events:
                async for event in events:
                    yield pb.ConnectResponse(event=_process_event(event))

    async def list(self, request: pb.ListRequest, ctx: object, /) -> pb.ListResponse:
        with handling_rpc() as call:
            processes = await call.agent.processes.running()
            return pb.ListResponse(processes=[_process_info(process) for process in processes])

    async def send_signal(self, request: pb.SendSignalRequest, ctx: object, /) -> pb.SendSignalResponse:
        with handling_rpc() as call:
            if request.signal not in (pb.Signal.SIGKILL, pb.Signal.SIGTERM):
                raise InvalidError("The signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM")
            await call.agent.processes.signal(_selector(request.process), request.signal.value)
            return pb.SendSignalResponse()

    async def send_input(self, request: pb.SendInputRequest, ctx: object, /) -> pb.SendInputResponse:
        with handling_rpc() as call:
            await _send_input(call, _selector(request.process), request.input)
            return pb.SendInputResponse()

    async def stream_input(
        self, request: AsyncIterator[pb.StreamInputRequest], ctx: object, /
    ) -> pb.StreamInputResponse:
        with handling_rpc() as call:
            process = None
            async for message in request:
                event = message.event.value if message.event else None
                if isinstance(event, pb.StreamInputRequest.StartEvent):
                    process = event.process
                elif isinstance(event, pb.StreamInputRequest.DataEvent):
                    await _send_input(call, _selector(process), event.input)
            return pb.StreamInputResponse()

    async def close_stdin(self, request: pb.CloseStdinRequest, ctx: object, /) -> pb.CloseStdinResponse:
        with handling_rpc() as call:
            await call.agent.processes.close_stdin(_selector(request.process))
            return pb.CloseStdinResponse()

    async def update(self, request: pb.UpdateRequest, ctx: object, /) -> pb.UpdateResponse:
        with handling_rpc() as call:
            if request.pty:
                await call.agent.processes.resize(_selector(request.process), _terminal_size(request.pty))
            return pb.UpdateResponse()


def _selector(process: pb.ProcessSelector | None) -> Selector:
    if process is None or process.selector is None:
        raise InvalidError("The request names no process: it needs a pid or a tag")
    return process.selector.value


async def _send_input(call: Call, process: Selector, message: pb.ProcessInput | None) -> None:
    if message is None or message.input is None:
        raise InvalidError("The request has no input: it needs stdin or pty")
    if message.input.field == "stdin":
        await call.recorder.before_input(call.sandbox.id, process)
    await call.agent.processes.send_input(process, message.input.value, terminal=message.input.field == "pty")


def _process_info(process: Running) -> pb.ProcessInfo:
    config = pb.ProcessConfig(cmd=process.argv[0], args=process.argv[1:], envs=process.env, cwd=process.cwd)
    return pb.ProcessInfo(config=config, pid=process.pid, tag=process.tag)


def _terminal_size(pty: pb.PTY) -> TerminalSize:
    return TerminalSize(pty.size.cols, pty.size.rows) if pty.size else TerminalSize(80, 24)


def _process_event(event: Event) -> pb.ProcessEvent:
    match event:
        case Started():
            return pb.ProcessEvent(event=oneof("start", pb.ProcessEvent.StartEvent(pid=event.pid)))
        case Output():
            return pb.ProcessEvent(event=oneof("data", _data_event(event)))
        case Idle():
            return pb.ProcessEvent(event=oneof("keepalive", pb.ProcessEvent.KeepAlive()))
        case Ended():
            return pb.ProcessEvent(event=oneof("end", _end_event(event.code)))


def _data_event(output: Output) -> pb.ProcessEvent.DataEvent:
    return pb.ProcessEvent.DataEvent(output=oneof(output.channel.name.lower(), output.data))


def _end_event(code: int) -> pb.ProcessEvent.EndEvent:
    """Describe a process's end in the words of Go's os/exec, which clients show and match on.

    A negative code is the negative of the number of the signal that ended the process.
    """
    if code >= 0:
        status = f"exit status {code}"
    else:
        signal_name = signal.strsignal(-code) or str(-code)
        status = f"signal: {signal_name.lower()}"
    return pb.ProcessEvent.EndEvent(
        exit_code=max(code, -1), exited=code >= 0, status=status, error=status if code else None
    )
