"""Connects an SSH channel to a destination as the sandbox sees it, for `ssh -L`, `-D` and `-W`."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from functools import partial

from hullbox.agent_client import ports
from hullbox.agent_client.client import Agent
from hullbox.agent_client.processes import Command, Event, Output
from hullbox.agent_client.scripts import Transcript
from hullbox.api.errors import error_body
from hullbox.api.ssh.channel import ChannelStream
from hullbox.api.ssh.library import asyncssh
from hullbox.api.ssh.processes import send_input, spawn_exact
from hullbox.domain.errors import ConflictError
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.engine.engine import Engine
from hullbox.guest import protocol
from hullbox.guest.protocol import Channel
from hullbox.http_proxy.duplex import Work, until_first_ends
from hullbox.http_proxy.tunnel import Tunnel, join

Destination = tuple[str, int] | str
"""A destination is a host and a port, or the path of a Unix socket."""

_OWN_NAMES = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_CONNECT_TIMEOUT_SECONDS = 90
# The guest makes every other connection itself, so its network policy applies. The first byte says that it has.
_CONNECT_PROGRAM = """import os, socket, sys, threading
try:
    if sys.argv[2:]:
        peer = socket.create_connection(sys.argv[1:], 30)
    else:
        peer = socket.socket(socket.AF_UNIX)
        peer.connect(sys.argv[1])
except (OSError, ValueError) as error:
    sys.exit(str(error))
peer.settimeout(None)
def send():
    while data := os.read(0, 65536):
        peer.sendall(data)
    peer.shutdown(socket.SHUT_WR)
threading.Thread(target=send, daemon=True).start()
data = b"+"
while data:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
    data = peer.recv(65536)
"""


async def forward(
    engine: Engine,
    sandbox: Sandbox,
    user: str | None,
    destination: Destination,
    stream: ChannelStream,
    opened: asyncio.Future[ChannelStream],
) -> None:
    """Connect to the destination, tell AsyncSSH through `opened` whether that worked, and carry the bytes."""
    try:
        sandbox = await engine.sandboxes.get(sandbox.team_id, sandbox.id)
        agent = await engine.sandboxes.agent_of(sandbox)
        async with _connect(agent, user, destination) as carry:
            if opened.done():  # The SSH connection has ended.
                return
            opened.set_result(stream)
            await stream.has_started.wait()
            address = destination if isinstance(destination, str) else f"{destination[0]}:{destination[1]}"
            with engine.recorder.session(sandbox, "forward", destination=address):
                await carry(stream)
    except Exception as error:
        reason = "The connection timed out or broke" if isinstance(error, OSError) else error_body(error).message
        if not opened.done():
            opened.set_exception(asyncssh.ChannelOpenError(asyncssh.OPEN_CONNECT_FAILED, reason))
    finally:
        opened.cancel()
        if stream.is_open:
            stream.channel.close()


@asynccontextmanager
async def _connect(agent: Agent, user: str | None, destination: Destination) -> AsyncIterator[Callable[[Tunnel], Work]]:
    if isinstance(destination, tuple) and destination[0].lower() in _OWN_NAMES:
        async with ports.connect(agent.dialer, destination[1], loopback=True) as connection:
            yield partial(join, reader=connection.reader, writer=connection.writer)
        return
    arguments = [destination] if isinstance(destination, str) else [destination[0], str(destination[1])]
    argv = [*protocol.PYTHON, "-c", _CONNECT_PROGRAM, *arguments]
    command = Command(argv, user=user, stdin=True, ends_with_request=True)
    async with aclosing(spawn_exact(agent, command)) as events:
        async with asyncio.timeout(_CONNECT_TIMEOUT_SECONDS):
            early_data = await _await_connection(events)

        async def send_output(tunnel: Tunnel) -> None:
            await tunnel.write(early_data)
            async for event in events:
                if isinstance(event, Output) and event.channel == Channel.STDOUT:
                    await tunnel.write(event.data)
            await tunnel.write_eof()

        yield lambda tunnel: until_first_ends(send_output(tunnel), send_input(agent, command, tunnel))


async def _await_connection(events: AsyncIterator[Event]) -> bytes:
    """Wait until the guest's program has connected, and return what its peer has already sent."""
    errors = Transcript()
    async for event in events:
        if isinstance(event, Output) and event.channel == Channel.STDOUT:
            return event.data[1:]
        if isinstance(event, Output):
            errors.add(event)
    raise ConflictError(errors.last_lines[-1] if errors.last_lines else "The sandbox could not connect")
