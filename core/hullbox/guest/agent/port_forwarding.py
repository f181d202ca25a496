"""Connects the host to a listener that is bound to the guest's loopback."""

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
_FLUSH_SECONDS = 5
_BUFFER_BYTES = 64 * 1024


def dial(link: Connection, request: Message, defaults: Defaults) -> None:
    """After the reply, the connection carries the listener's bytes with no frames."""
    with _connect(request["port"]) as local:
        link.send({})
        try:
            _relay(link.socket, local)
        except OSError:
            # Pass a reset on as one, or a reply that was cut would look complete.
            _await_delivery(link.socket)
            for end in (link.socket, local):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            raise ConnectionResetError from None


def _connect(port: int) -> socket.socket:
    for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        with contextlib.suppress(OSError), contextlib.ExitStack() as undo:
            local = undo.enter_context(socket.socket(family))
            local.settimeout(_CONNECT_TIMEOUT_SECONDS)
            local.connect((address, port))
            local.settimeout(None)
            local.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            undo.pop_all()
            return local
    raise RefusedError(Code.NOT_FOUND, f"nothing listens on port {port}")


def _relay(host: socket.socket, local: socket.socket) -> None:
    """Returns when both have ended their data. Raises if either breaks, even while the other is stuck."""
    other = {host: local, local: host}
    waiting_for = {host: b"", local: b""}
    ended: set[socket.socket] = set()
    while len(ended) < 2:
        poller = select.poll()
        for end in other:
            may_read = end not in ended and not waiting_for[other[end]]
            events = (select.POLLIN if may_read else 0) | (select.POLLOUT if waiting_for[end] else 0)
            # The host is always watched for a reset. The listener's last words are read before its own.
            if events or (end is host and not ended):
                poller.register(end, events)
        if not (ready := dict(poller.poll(_HALF_CLOSED_SECONDS * 1000 if ended else None))):
            raise TimeoutError
        if ready.get(host.fileno(), 0) & select.POLLERR:
            raise ConnectionResetError
        for end in other:
            if ready.get(end.fileno(), 0) & select.POLLIN:
                waiting_for[other[end]] = end.recv(_BUFFER_BYTES)
                if not waiting_for[other[end]]:
                    ended.add(end)
                    with contextlib.suppress(OSError):
                        other[end].shutdown(socket.SHUT_WR)
        for end, data in waiting_for.items():
            try:
                waiting_for[end] = data and data[end.send(data, socket.MSG_DONTWAIT) :]
            except BlockingIOError:
                pass
            except OSError:
                if end is host:
                    raise
                waiting_for[end] = b""  # It may have answered before it closed.


def _await_delivery(connection: socket.socket) -> None:
    deadline, closed = time.monotonic() + _FLUSH_SECONDS, select.poll()
    closed.register(connection, 0)
    while any(fcntl.ioctl(connection, termios.TIOCOUTQ, bytes(4))) and time.monotonic() < deadline:
        if closed.poll(10):
            return
