"""One end of a connection, for code that may block."""

import select
import socket
import time

from hullbox.guest import protocol
from hullbox.guest.protocol import Kind, Message, ProtocolError


class Connection:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._last_sent = time.monotonic()

    def send(self, message: Message) -> None:
        self.socket.sendall(protocol.message_frame(message))
        self._last_sent = time.monotonic()

    def ping_if_due(self, interval_seconds: float = protocol.PING_INTERVAL_SECONDS) -> None:
        if time.monotonic() - self._last_sent >= interval_seconds:
            self.socket.sendall(protocol.frame(Kind.PING))
            self._last_sent = time.monotonic()

    def send_data(self, data: bytes) -> None:
        self.socket.sendall(protocol.frame(Kind.DATA, data))

    def receive(self) -> Message:
        return protocol.parse_message(self._receive(Kind.MESSAGE))

    def receive_data(self) -> bytes:
        """An empty result is the end of the data. A connection that breaks before it raises."""
        return self._receive(Kind.DATA)

    def receive_frame(self) -> tuple[Kind, bytes]:
        kind, length = protocol.parse_header(self._exactly(protocol.HEADER.size))
        return kind, self._exactly(length)

    def _receive(self, expected: Kind) -> bytes:
        kind, payload = self.receive_frame()
        if kind != expected:
            raise ProtocolError(f"expected {expected.name}, got {kind.name}")
        return payload

    def _exactly(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (more := self.socket.recv(count - len(data), socket.MSG_WAITALL)):
                raise ConnectionResetError
            data += more
        return data


def readable(descriptors: list[int], timeout_seconds: float | None) -> list[int]:
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    # poll takes at most 2**31 ms, and its callers all look again when it returns empty.
    timeout_ms = None if timeout_seconds is None else min(max(timeout_seconds, 0), 86400) * 1000
    return [descriptor for descriptor, _ in poller.poll(timeout_ms)]
