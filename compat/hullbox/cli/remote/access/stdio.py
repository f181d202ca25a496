"""Carries this process's standard input and output through a tunnel, as a proxy command of `ssh` does."""

import asyncio
import os
import socket
import threading
from contextlib import suppress

from hullbox.client.api import ApiClient
from hullbox.client.tunnels import open_tunnel
from hullbox.domain.errors import HostError
from hullbox.http_proxy.tunnel import CHUNK_BYTES, join

_STDIN, _STDOUT = 0, 1


def carry_stdio(client: ApiClient, path: str) -> None:
    """Return when the tunnel at this path has closed, and all that came through it has been written."""
    # The two may be pipes, files or one socket, and asyncio takes only some of those. So threads copy them.
    loop_end, thread_end = socket.socketpair()
    threading.Thread(target=_copy_input, args=[thread_end], daemon=True).start()
    output = threading.Thread(target=_copy_output, args=[thread_end], daemon=True)
    output.start()
    try:
        asyncio.run(_carry(client, path, loop_end.dup()))
    except OSError as error:
        raise HostError(str(error) or "The connection was silent for too long.") from None
    finally:
        loop_end.shutdown(socket.SHUT_WR)
        output.join()


async def _carry(client: ApiClient, path: str, local: socket.socket) -> None:
    reader, writer = await asyncio.open_connection(sock=local)
    try:
        async with open_tunnel(client, path) as tunnel:
            await join(tunnel, reader, writer)
    finally:
        writer.close()


def _copy_input(target: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(_STDIN, CHUNK_BYTES):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _copy_output(source: socket.socket) -> None:
    try:
        while data := source.recv(CHUNK_BYTES):
            while data:
                data = data[os.write(_STDOUT, data) :]
    except OSError:
        with suppress(OSError):
            source.shutdown(socket.SHUT_RDWR)
