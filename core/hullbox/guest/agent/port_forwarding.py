"""Connects the host to a server that listens on the guest's loopback interface."""

import contextlib
import fcntl
import select
import socket
import struct
import termios
import time

from hullbox.guest.connection import Connection
from hullbox.guest.defaults import Defaults
from hullbox.guest.protocol import Code, Message, RefusedError

_CONNECT_TIMEOUT_SECONDS = 30
_HALF_CLOSED_SECONDS = 300
_DELIVERY_TIMEOUT_SECONDS = 5
_DELIVERY_POLL_MS = 10
_BUFFER_BYTES = 64 * 1024
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def dial(connection: Connection, request: Message, defaults: Defaults) -> None:
    """Connect to a port. After the reply, the connection carries that port's bytes with no frames."""
    with _connect(request["port"]) as server:
        connection.send({})
        try:
            _Forwarder(connection.socket, server).run()
        except OSError:
            # Pass a reset on as a reset, or a reply that was cut short would look complete.
            _await_delivery(connection.socket)
            for end in (connection.socket, server):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            raise ConnectionResetError from None


def _connect(port: int) -> socket.socket:
    for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        with contextlib.suppress(OSError), contextlib.ExitStack() as undo:
            server = undo.enter_context(socket.socket(family))
            server.settimeout(_CONNECT_TIMEOUT_SECONDS)
            server.connect((address, port))
            server.settimeout(None)
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            undo.pop_all()
            return server
    raise RefusedError(Code.NOT_FOUND, f"nothing listens on port {port}")


class _Forwarder:
    """Copies bytes both ways between two sockets on one thread. It reads from one only when the other has caught up."""

    def __init__(self, host: socket.socket, server: socket.socket) -> None:
        self._host = host
        self._peer_of = {host: server, server: host}
        self._unsent_to = {host: b"", server: b""}
        self._at_end_of_data: set[socket.socket] = set()

    def run(self) -> None:
        """Return when both sockets have ended their data. Raise if either breaks, even while the other is stuck."""
        while len(self._at_end_of_data) < 2:
            events = self._wait()
            if events.get(self._host.fileno(), 0) & select.POLLERR:
                raise ConnectionResetError
            for end in self._peer_of:
                if events.get(end.fileno(), 0) & select.POLLIN:
                    self._receive_from(end)
            for end, data in self._unsent_to.items():
                if data:
                    self._send_to(end, data)

    def _wait(self) -> dict[int, int]:
        """Wait until there is something to do, and return the events of each descriptor."""
        is_half_closed = bool(self._at_end_of_data)
        poller = select.poll()
        for end, peer in self._peer_of.items():
            wanted_events = 0
            if end not in self._at_end_of_data and not self._unsent_to[peer]:
                wanted_events |= select.POLLIN
            if self._unsent_to[end]:
                wanted_events |= select.POLLOUT
            # The host is watched for a reset even when nothing else is wanted of it. The server is not, so that
            # what it sent before its reset is read first.
            if wanted_events or (end is self._host and not is_half_closed):
                poller.register(end, wanted_events)
        events = dict(poller.poll(_HALF_CLOSED_SECONDS * 1000 if is_half_closed else None))
        if not events:
            raise TimeoutError
        return events

    def _receive_from(self, end: socket.socket) -> None:
        peer = self._peer_of[end]
        data = end.recv(_BUFFER_BYTES)
        self._unsent_to[peer] = data
        if not data:
            self._at_end_of_data.add(end)
            with contextlib.suppress(OSError):
                peer.shutdown(socket.SHUT_WR)

    def _send_to(self, end: socket.socket, data: bytes) -> None:
        try:
            sent_bytes = end.send(data, socket.MSG_DONTWAIT)
            self._unsent_to[end] = data[sent_bytes:]
        except BlockingIOError:
            pass
        except OSError:
            if end is self._host:
                raise
            # The server may have answered before it closed, and the host must still get that answer.
            self._unsent_to[end] = b""


def _await_delivery(host: socket.socket) -> None:
    """Wait briefly until the host has acknowledged all that was sent, since a reset would discard the rest."""
    deadline = time.monotonic() + _DELIVERY_TIMEOUT_SECONDS
    hang_up_poller = select.poll()
    hang_up_poller.register(host, 0)
    while _has_undelivered_bytes(host) and time.monotonic() < deadline:
        if hang_up_poller.poll(_DELIVERY_POLL_MS):
            return


def _has_undelivered_bytes(host: socket.socket) -> bool:
    (count,) = struct.unpack("i", fcntl.ioctl(host, termios.TIOCOUTQ, bytes(4)))
    return bool(count)
