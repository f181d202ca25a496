"""Connects the host to a listener that is bound to the guest's loopback."""

import contextlib
import socket
import threading

from hullbox.guest.defaults import Defaults
from hullbox.guest.link import Link
from hullbox.guest.protocol import Code, Message, RefusedError

_CONNECT_TIMEOUT_SECONDS = 30
_BUFFER_BYTES = 64 * 1024


def dial(link: Link, request: Message, defaults: Defaults) -> None:
    """After the reply, the connection carries the listener's bytes with no frames."""
    with _connect(request["port"]) as local:
        link.send({})
        inbound = threading.Thread(target=_copy, args=(link.socket, local), daemon=True)
        inbound.start()
        _copy(local, link.socket)
        inbound.join()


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


def _copy(source: socket.socket, target: socket.socket) -> None:
    """Pass the end of the data on too. If the source breaks, nothing more will come from either side."""
    how = socket.SHUT_WR
    try:
        while data := source.recv(_BUFFER_BYTES):
            try:
                target.sendall(data)
            except OSError:
                return  # The target may have answered before it closed, and the other copy delivers that.
    except OSError:
        how = socket.SHUT_RDWR
    with contextlib.suppress(OSError):
        target.shutdown(how)
