"""envd's process service."""

import signal
from collections.abc import AsyncIterator
from contextlib import aclosing

from connectrpc.code import Code
from connectrpc.errors import ConnectError

from hullbox.agent.processes import Command, Ended, Event, Idle, Output, Started, TerminalSize
from hullbox.domain.errors import InvalidError
from hullbox.e2b.envd.call import oneof, rpc
from hullbox.e2b.generated import process_pb as pb
from hullbox.e2b.generated.process_connect import Process
from hullbox.engine.limits import check_env


class ProcessService(Process):
    async def start(self, request: pb.StartRequest, ctx: object, /) -> AsyncIterator[pb.StartResponse]:
        with rpc() as call:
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
            async with aclosing(call.agent.processes.spawn(command, call.keepalive_seconds)) as events:
                async for event in events:
                    if isinstance(event, Ended) and event.timed_out:
                        raise ConnectError(Code.DEADLINE_EXCEEDED, "context deadline exceeded")
                    yield pb.StartResponse(event=_event(event))


def _terminal_size(pty: pb.PTY) -> TerminalSize:
    return TerminalSize(pty.size.cols, pty.size.rows) if pty.size else TerminalSize(80, 24)


def _event(event: Event) -> pb.ProcessEvent:
    match event:
        case Started():
            return pb.ProcessEvent(event=oneof("start", pb.ProcessEvent.StartEvent(pid=event.pid)))
        case Output():
            return pb.ProcessEvent(event=oneof("data", _data(event)))
        case Idle():
            return pb.ProcessEvent(event=oneof("keepalive", pb.ProcessEvent.KeepAlive()))
        case Ended():
            return pb.ProcessEvent(event=oneof("end", _end(event.code)))


def _data(output: Output) -> pb.ProcessEvent.DataEvent:
    return pb.ProcessEvent.DataEvent(output=oneof(output.channel.name.lower(), output.data))


def _end(code: int) -> pb.ProcessEvent.EndEvent:
    """In the words of Go's os/exec, which clients show and match on."""
    status = f"exit status {code}" if code >= 0 else f"signal: {(signal.strsignal(-code) or str(-code)).lower()}"
    return pb.ProcessEvent.EndEvent(
        exit_code=max(code, -1), exited=code >= 0, status=status, error=status if code else None
    )
