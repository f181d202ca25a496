"""Puts a TCP proxy in front of a test's server, with which the test resets or stalls the connections."""

import socket
import struct
import threading
from contextlib import contextmanager, suppress

_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class _Direction:
    """Copies one direction of a connection. While `flows` is clear, it holds back the data and its end."""

    def __init__(self, source, target):
        self.flows = threading.Event()
        self.flows.set()
        self.thread = threading.Thread(target=self._copy, args=(source, target), daemon=True)

    def _copy(self, source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.flows.wait()
                target.sendall(data)
        self.flows.wait()
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)


class _Connection:
    def __init__(self, client, server):
        self._sockets = (client, server)
        self.up = _Direction(client, server)
        self.down = _Direction(server, client)
        self.up.thread.start()
        self.down.thread.start()

    def reset(self):
        for each in self._sockets:
            with suppress(OSError):
                each.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                each.shutdown(socket.SHUT_RD)  # This wakes the thread that reads it.
            each.close()
        self.up.flows.set()
        self.down.flows.set()


class FaultyNetwork:
    """Stands for the server, with its `url` and `key`. While `is_down` is set, new connections fail."""

    def __init__(self, server, listener):
        self.url = f"http://localhost:{listener.getsockname()[1]}"
        self.key = server.key
        self.is_down = False
        self._connections = []
        threading.Thread(target=self._accept, args=(listener, server.port), daemon=True).start()

    def stall(self, *, up=True, down=True):
        """Hold back what the present connections carry to the server, from it, or both. New connections work."""
        for connection in list(self._connections):
            for direction, is_stalled in ((connection.up, up), (connection.down, down)):
                if is_stalled:
                    direction.flows.clear()

    def deliver_late(self):
        for connection in list(self._connections):
            connection.up.flows.set()
            connection.down.flows.set()

    def reset(self):
        """Reset the present connections, and lose what they have held back."""
        while self._connections:
            self._connections.pop().reset()

    def _accept(self, listener, port):
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                try:
                    if self.is_down:
                        raise ConnectionRefusedError
                    self._connections.append(_Connection(client, socket.create_connection(("localhost", port))))
                except OSError:
                    client.close()


@contextmanager
def faulty_network(server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        network = FaultyNetwork(server, listener)
        try:
            yield network
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            network.reset()
