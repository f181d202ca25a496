"""Defines `hullbox forward`, which makes a sandbox's ports reachable on this machine."""

import asyncio
import re
import resource
import socket
import struct
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

import click

from hullbox.cli.connection import with_client
from hullbox.cli.output import print_status
from hullbox.cli.remote.sandboxes.lifecycle import resolve_sandbox
from hullbox.client.api import ApiClient, ApiError
from hullbox.client.tunnels import open_tunnel
from hullbox.domain.errors import HostError
from hullbox.http_proxy.tunnel import join
from hullbox.tasks.background import BackgroundTasks

_BACKLOG = 1024
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_PERMANENT_STATUSES = (401, 403, 404)


class PortPair(NamedTuple):
    """Holds a port on this machine, where 0 stands for any free one, and the sandbox's port that it leads to."""

    local: int
    remote: int


class PortPairType(click.ParamType):  # type: ignore[type-arg]
    """Parses LOCAL:REMOTE, or one port that stands for both."""

    name = "ports"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> PortPair:
        match = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", value)
        pair = PortPair(int(match[1] or match[2]), int(match[2])) if match else None
        if pair is None or pair.remote == 0 or max(pair) > 65535:
            self.fail(f"{value!r} is not LOCAL:REMOTE, such as 15432:5432, with ports of at most 65535.")
        return pair


@click.command()
@with_client
@click.option(
    "--address",
    default="127.0.0.1",
    show_default=True,
    help="Listen on this address. Whoever can connect to it reaches the sandbox's port without a key.",
)
@click.argument("sandbox")
@click.argument("pairs", metavar="LOCAL:REMOTE...", nargs=-1, required=True, type=PortPairType())
def forward(client: ApiClient, address: str, sandbox: str, pairs: tuple[PortPair, ...]) -> None:
    """Carry TCP connections from the port LOCAL on this machine to the port REMOTE in a sandbox, until Ctrl+C.

    A LOCAL of 0 takes any free port. A single number stands for both ports.
    """
    sandbox_id = client.get(f"/v1/sandboxes/{resolve_sandbox(client, sandbox)}")["id"]
    # Each connection takes two descriptors, and the usual soft limit is 1,024.
    with suppress(OSError, ValueError):
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    with suppress(KeyboardInterrupt):
        asyncio.run(_Forwarder(client, sandbox_id).run(address, pairs))


class _Forwarder:
    """Listens on local ports, and opens one tunnel to the sandbox for each connection."""

    def __init__(self, client: ApiClient, sandbox_id: str) -> None:
        self._client = client
        self._sandbox_id = sandbox_id
        self._connections = BackgroundTasks()
        self._permanent_failures: asyncio.Queue[ApiError] = asyncio.Queue()

    async def run(self, address: str, pairs: tuple[PortPair, ...]) -> None:
        """Serve until a connection finds that the sandbox is gone or that the key is refused."""
        async with AsyncExitStack() as cleanup:
            cleanup.push_async_callback(self._connections.cancel_all)
            lines = []
            for pair in pairs:
                accept = partial(self._accept, pair.remote)
                try:
                    server = await asyncio.start_server(accept, address, pair.local, backlog=_BACKLOG)
                except (OSError, UnicodeError) as error:
                    raise HostError(f"Cannot listen on port {pair.local} of {address}: {error}") from None
                cleanup.callback(server.close)
                for listener in server.sockets:
                    host, port = listener.getsockname()[:2]
                    local = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
                    lines.append(f"Forwarding {local} to port {pair.remote} of {self._sandbox_id}")
            click.echo("\n".join(lines))
            raise await self._permanent_failures.get()

    def _accept(self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connections.start(self._carry(port, reader, writer))

    async def _carry(self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            async with open_tunnel(self._client, f"/v1/sandboxes/{self._sandbox_id}/ports/{port}/tunnel") as tunnel:
                await join(tunnel, reader, writer)
                writer.close()
        except (HostError, OSError) as error:
            if isinstance(error, ApiError) and error.status in _PERMANENT_STATUSES:
                self._permanent_failures.put_nowait(error)
            elif not writer.is_closing():  # Otherwise the local program has hung up, which is no news to its user.
                print_status(f"A connection to port {port} failed: {str(error) or 'it was silent for too long'}")
        finally:
            if not writer.is_closing():
                # A reply that was cut short must not look complete.
                writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                writer.transport.abort()
