"""Hands an unprivileged process sockets made in a sandbox's network namespace.

The caller sends a sandbox id over a Unix socket, and gets one packet back, with descriptors if the
sandbox runs here, or else with the reason. It then talks to the guest directly: no guest byte passes through root.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from hullbox.domain.errors import SandboxNotFoundError, UnavailableError
from hullbox.tasks.background import readable

_MAX_PACKET_BYTES = 256
_MAX_SOCKETS = 8
_TIMEOUT_SECONDS = 30
_HERE, _NOT_HERE = b"here", b"not here"


def _unix_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)


@asynccontextmanager
async def serving(path: Path, make_sockets: Callable[[str], list[socket.socket]]) -> AsyncIterator[None]:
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
                    with ExitStack() as ours:
                        made = [ours.enter_context(one) for one in make_sockets(request.decode(errors="replace"))]
                        socket.send_fds(client, [_HERE + bytes([len(made)])], [one.fileno() for one in made])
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

    async def sockets(self, sandbox_id: str) -> list[socket.socket]:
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
        if reply[:-1] != _HERE:
            raise UnavailableError(reply.decode())
        sockets = [socket.socket(fileno=descriptor) for descriptor in descriptors]
        if len(sockets) != reply[-1]:
            for incomplete in sockets:
                incomplete.close()
            raise UnavailableError("The server is out of file descriptors. Raise its limit on open files.")
        return sockets

    async def _ask(self, sandbox_id: str) -> tuple[bytes, list[int]] | None:
        try:
            if self._connection is None:
                self._connection = _unix_socket()
                self._connection.connect(str(self._path))
            self._connection.send(sandbox_id.encode())
            await readable(self._connection)
            reply, descriptors, _, _ = socket.recv_fds(self._connection, _MAX_PACKET_BYTES, _MAX_SOCKETS)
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
