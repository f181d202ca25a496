"""Accepts the host's connections, and gives each a thread."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable

from hullbox.guest import protocol, threads
from hullbox.guest.connection import Connection

_MAX_CONNECTIONS = 2048
_MAX_IDLE_THREADS = 4
_BACKLOG = 1024
_ACCEPT_RETRY_SECONDS = 0.05


class HostListener:
    """Listens on the agent's port, and calls `serve` for each connection from the host. Any other peer is refused.

    The thread that accepts a connection also serves it, so that no request waits for a hand-over. The last idle thread
    starts another before it serves, and a thread that finds enough idle ones ends.
    """

    def __init__(self, serve: Callable[[Connection], None]) -> None:
        self._serve = serve
        self._lock = threading.Lock()
        self._open_sockets: set[socket.socket] = set()
        self._idle_threads = 0
        self._socket = socket.create_server((protocol.GUEST_ADDRESS, protocol.PORT), backlog=_BACKLOG)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def start(self) -> None:
        for _ in range(_MAX_IDLE_THREADS):
            self._add_thread()

    def disconnect_all_except(self, connection: Connection) -> None:
        """Shut down every other connection, which ends the operation on it."""
        with self._lock:
            for other in self._open_sockets - {connection.socket}:
                with contextlib.suppress(OSError):
                    other.shutdown(socket.SHUT_RDWR)

    def _add_thread(self) -> None:
        # If no thread can be started, connections wait in the backlog for one that finishes.
        with contextlib.suppress(RuntimeError, MemoryError):
            threads.start_until_done(self._accept_and_serve)

    def _accept_and_serve(self) -> None:
        while True:
            with self._lock:
                if self._idle_threads >= _MAX_IDLE_THREADS:
                    return
                self._idle_threads += 1
            host_socket = self._accept()
            with self._lock:
                self._idle_threads -= 1
                self._open_sockets.add(host_socket)
                needs_thread = self._idle_threads == 0 and len(self._open_sockets) < _MAX_CONNECTIONS
            if needs_thread:
                self._add_thread()
            try:
                with contextlib.suppress(OSError, MemoryError):
                    self._serve(Connection(host_socket))
            finally:
                with self._lock:
                    self._open_sockets.discard(host_socket)
                host_socket.close()

    def _accept(self) -> socket.socket:
        while True:
            try:
                peer_socket, (address, _) = self._socket.accept()
            except (OSError, MemoryError):
                time.sleep(_ACCEPT_RETRY_SECONDS)
                continue
            if address == protocol.HOST_ADDRESS:
                return peer_socket
            peer_socket.close()
