"""Hands an unprivileged process a socket made in a sandbox's network namespace.

The caller sends a sandbox id over a Unix socket, and gets one packet back, with a descriptor if the
sandbox runs here, or else with the reason. It then talks to the guest directly: no guest byte passes through root.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from hullbox.domain.errors import SandboxNotFoundError, UnavailableError
from hullbox.domain.tasks import readable

_MAX_PACKET_BYTES = 256
_TIMEOUT_SECONDS = 30
_HERE, _NOT_HERE = b"here", b"not here"


def _unix_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)


@asynccontextmanager
async def serving(path: Path, make_socket: Callable[[str], socket.socket]) -> AsyncIterator[None]:
    loop = asyncio.get_running_loop()
    clients: set[socket.socket] = set()

    def accept() -> None:
        with suppress(BlockingIOError):
            client, _ = listener.accept()
            client.setblocking(False)
            clients.add(client)
            loop.add_reader(client.fileno(), answer, client)

    def answer(client: socket.socket) -> None:
        with suppress(OSError):
            if request := client.recv(_MAX_PACKET_BYTES):
                try:
                    with make_socket(request.decode(errors="replace")) as made:
                        socket.send_fds(client, [_HERE], [made.fileno()])
                except SandboxNotFoundError:
                    client.send(_NOT_HERE)
                except UnavailableError as error:
                    client.send(str(error).encode())
                return
        drop(client)

    def drop(client: socket.socket) -> None:
        clients.remove(client)
        loop.remove_reader(client.fileno())
        client.close()

    path.unlink(missing_ok=True)
    with _unix_socket() as listener:
        listener.bind(str(path))
        listener.listen()
        loop.add_reader(listener.fileno(), accept)
        try:
            yield
        finally:
            loop.remove_reader(listener.fileno())
            for client in list(clients):
                drop(client)


class HandoffClient:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: socket.socket | None = None
        self._turn = asyncio.Lock()

    async def tcp_socket(self, sandbox_id: str) -> socket.socket:
        """While the worker restarts, this waits for it."""
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS), self._turn:
                while (answer := await self._ask(sandbox_id)) is None:  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
        except TimeoutError:
            raise UnavailableError("The worker is not answering. Try again shortly.") from None
        reply, descriptors = answer
        if reply == _NOT_HERE:
            raise SandboxNotFoundError(sandbox_id)
        if reply != _HERE:
            raise UnavailableError(reply.decode())
        if not descriptors:
            raise UnavailableError("The server is out of file descriptors. Raise its limit on open files.")
        return socket.socket(socket.AF_INET, socket.SOCK_STREAM, fileno=descriptors[0])

    async def _ask(self, sandbox_id: str) -> tuple[bytes, list[int]] | None:
        try:
            if self._connection is None:
                self._connection = _unix_socket()
                self._connection.connect(str(self._path))
            self._connection.send(sandbox_id.encode())
            await readable(self._connection)
            reply, descriptors, _, _ = socket.recv_fds(self._connection, _MAX_PACKET_BYTES, 1)
            if not reply:
                raise ConnectionResetError
        except BaseException as error:
            # After a cancellation the next caller must not get this caller's socket.
            self.close()
            if isinstance(error, OSError):
                return None
            raise
        return reply, descriptors

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None
