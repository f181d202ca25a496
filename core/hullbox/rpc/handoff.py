"""Hands an unprivileged process sockets that were made in a sandbox's network namespace.

The client sends a sandbox's id over a Unix socket, and gets one packet back. That is one of:

- `here` and a byte with the number of sockets, with their descriptors attached.
- `not here`, if the sandbox does not run on this worker.
- Any other text, which says why the sandbox cannot be reached now.

With ` batch` after the id, the client asks for several sockets of one kind, to use one after another.

The client then talks to the guest directly, so no byte of a guest's passes through root.
"""

import asyncio
import errno
import logging
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from hullbox.domain.errors import SandboxNotFoundError, UnavailableError
from hullbox.tasks.background import readable

log = logging.getLogger(__name__)

BATCH_SIZE = 8
"""No reply has more sockets than this."""
_MAX_PACKET_BYTES = 256
_TIMEOUT_SECONDS = 30
_RETRY_SECONDS = 0.05
_ACCEPT_RETRY_SECONDS = 1
_OUT_OF_DESCRIPTORS = "The server is out of file descriptors. Raise its limit on open files."
_HERE = b"here"
_NOT_HERE = b"not here"
_BATCH_SUFFIX = " batch"

SocketFactory = Callable[[str], list[socket.socket]]
"""This makes the sockets for a sandbox's id, or raises `SandboxNotFoundError` or `UnavailableError`."""


@asynccontextmanager
async def serve(
    path: Path, make_sockets: SocketFactory, make_batch: SocketFactory | None = None
) -> AsyncIterator[None]:
    """Answer clients on a Unix socket at that path until the context ends."""
    loop = asyncio.get_running_loop()
    clients: set[socket.socket] = set()

    def accept() -> None:
        try:
            client, _ = listener.accept()
        except BlockingIOError:
            return
        except OSError as error:
            # The listener stays readable, as when no descriptor is left, so this would run again at once.
            log.error("Cannot accept a request for a sandbox's sockets: %s", error)
            loop.remove_reader(listener.fileno())
            loop.call_later(_ACCEPT_RETRY_SECONDS, listen)
            return
        client.setblocking(False)
        clients.add(client)
        loop.add_reader(client.fileno(), answer, client)

    def listen() -> None:
        is_open = listener.fileno() != -1
        if is_open:
            loop.add_reader(listener.fileno(), accept)

    def answer(client: socket.socket) -> None:
        try:
            if request := client.recv(_MAX_PACKET_BYTES):
                text = request.decode(errors="replace")
                if make_batch and text.endswith(_BATCH_SUFFIX):
                    _send_reply(client, text.removesuffix(_BATCH_SUFFIX), make_batch)
                else:
                    _send_reply(client, text, make_sockets)
        except OSError:
            request = b""
        if not request:
            disconnect(client)

    def disconnect(client: socket.socket) -> None:
        clients.remove(client)
        loop.remove_reader(client.fileno())
        client.close()

    path.unlink(missing_ok=True)
    with _unix_socket() as listener:
        listener.bind(str(path))
        listener.listen()
        listen()
        try:
            yield
        finally:
            loop.remove_reader(listener.fileno())
            for client in list(clients):
                disconnect(client)


class HandoffClient:
    """Asks a worker for sockets, one request at a time over one connection."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection: socket.socket | None = None
        self._lock = asyncio.Lock()

    async def sockets(self, sandbox_id: str) -> list[socket.socket]:
        """Return the sandbox's sockets, which the caller must close. While the worker restarts, this waits for it."""
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS), self._lock:
                reply, descriptors = await self._request_until_answered(sandbox_id)
        except TimeoutError:
            raise UnavailableError("The worker is not answering. Try again shortly.") from None
        if reply == _NOT_HERE:
            raise SandboxNotFoundError(sandbox_id)
        if reply[:-1] != _HERE:
            raise UnavailableError(reply.decode())
        sent_count = reply[-1]
        sockets = [socket.socket(fileno=descriptor) for descriptor in descriptors]
        # The kernel silently drops the descriptors for which this process has no room.
        if len(sockets) != sent_count:
            for received_socket in sockets:
                received_socket.close()
            raise UnavailableError(_OUT_OF_DESCRIPTORS)
        return sockets

    async def batch(self, sandbox_id: str) -> list[socket.socket]:
        """Do as `sockets` does, but ask for a batch."""
        with suppress(SandboxNotFoundError):  # A worker of an earlier release takes the whole request for an id.
            return await self.sockets(sandbox_id + _BATCH_SUFFIX)
        return await self.sockets(sandbox_id)

    def close(self) -> None:
        """Close the connection. The next request opens a new one."""
        if self._connection:
            self._connection.close()
            self._connection = None

    async def _request_until_answered(self, sandbox_id: str) -> tuple[bytes, list[int]]:
        while True:
            with suppress(OSError):
                return await self._request(sandbox_id)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _request(self, sandbox_id: str) -> tuple[bytes, list[int]]:
        try:
            if self._connection is None:
                self._connection = _unix_socket()
                self._connection.connect(str(self._path))
            self._connection.send(sandbox_id.encode())
            await readable(self._connection)
            reply, descriptors, _, _ = socket.recv_fds(self._connection, _MAX_PACKET_BYTES, BATCH_SIZE)
            if not reply:
                raise ConnectionResetError
        except BaseException:
            # This includes a cancellation, after which the next caller must not get this caller's sockets.
            self.close()
            raise
        return reply, descriptors


def _send_reply(client: socket.socket, sandbox_id: str, make_sockets: SocketFactory) -> None:
    try:
        with ExitStack() as our_copies:
            descriptors = [our_copies.enter_context(new_socket).fileno() for new_socket in make_sockets(sandbox_id)]
            socket.send_fds(client, [_HERE + bytes([len(descriptors)])], descriptors)
    except SandboxNotFoundError:
        client.send(_NOT_HERE)
    except UnavailableError as error:
        client.send(str(error).encode())
    except OSError as error:
        if error.errno not in (errno.EMFILE, errno.ENFILE):
            raise
        log.error("Cannot make a socket for sandbox %r: %s", sandbox_id, error)
        client.send(_OUT_OF_DESCRIPTORS.encode())


def _unix_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
