"""Sends and receives the frames of `protocol` on a blocking socket."""

import select
import socket
import time

from hullbox.guest import protocol
from hullbox.guest.protocol import Kind, Message, ProtocolError

_LONGEST_POLL_SECONDS = 86400


class Connection:
    """Wraps one end of a connection between the host and the agent. Its methods block."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._last_sent_at = time.monotonic()

    def send(self, message: Message) -> None:
        self.socket.sendall(protocol.message_frame(message))
        self._last_sent_at = time.monotonic()

    def ping_if_due(self, interval_seconds: float = protocol.PING_INTERVAL_SECONDS) -> None:
        """Show the peer that this end is alive, if it has sent no message and no ping for that long."""
        if time.monotonic() - self._last_sent_at >= interval_seconds:
            self.socket.sendall(protocol.frame(Kind.PING))
            self._last_sent_at = time.monotonic()

    def send_data(self, data: bytes) -> None:
        self.socket.sendall(protocol.frame(Kind.DATA, data))

    def receive(self) -> Message:
        """Return the next frame, which must be a message."""
        return protocol.parse_message(self._receive_payload(Kind.MESSAGE))

    def receive_data(self) -> bytes:
        """Return the next piece of data, which is empty at the end. If the connection breaks before that, raise."""
        return self._receive_payload(Kind.DATA)

    def receive_frame(self) -> tuple[Kind, bytes]:
        """Return the kind and the payload of the next frame."""
        kind, length = protocol.parse_header(self._read_exactly(protocol.HEADER.size))
        return kind, self._read_exactly(length)

    def _receive_payload(self, expected: Kind) -> bytes:
        kind, payload = self.receive_frame()
        if kind != expected:
            raise ProtocolError(f"expected {expected.name}, got {kind.name}")
        return payload

    def _read_exactly(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            piece = self.socket.recv(count - len(data), socket.MSG_WAITALL)
            if not piece:
                raise ConnectionResetError
            data += piece
        return data


def wait_readable(descriptors: list[int], timeout_seconds: float | None) -> list[int]:
    """Wait until some of the descriptors can be read or have been closed, and return those.

    A very long wait may return nothing before its timeout, because poll takes at most 2**31 ms. So call it in a loop.
    """
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    timeout_ms = None if timeout_seconds is None else min(max(timeout_seconds, 0), _LONGEST_POLL_SECONDS) * 1000
    return [descriptor for descriptor, _ in poller.poll(timeout_ms)]
