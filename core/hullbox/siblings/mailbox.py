"""Carries messages between siblings, over sockets that only they have inherited."""

import asyncio
import logging
import os
import pickle
import socket
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

log = logging.getLogger(__name__)

MAX_UNSENT_BYTES = 256 * 1024 * 1024
_PACKET_BYTES = 32 * 1024
_HEADER_BYTES = 2
"""A packet begins with its sender's number, and with whether it is the last of its message."""
_MAX_PACKETS_AT_ONCE = 4096
"""This is more than a socket holds, so that one turn of the event loop reads all that was sent before it."""


@dataclass(frozen=True)
class MailboxAddress:
    """Names the descriptors that one sibling inherits."""

    number: int
    inbox: int
    outboxes: tuple[int, ...]
    """Each of these leads to the inbox of the sibling with that number."""

    @property
    def descriptors(self) -> list[int]:
        return [self.inbox, *self.outboxes]


@contextmanager
def new_mailboxes(count: int) -> Iterator[list[MailboxAddress]]:
    """Make the sockets for that many siblings, and close this process's copies at the end."""
    with ExitStack() as undo:
        pairs = [socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(count)]
        inboxes = [undo.enter_context(inbox).fileno() for inbox, _ in pairs]
        outboxes = tuple(undo.enter_context(outbox).fileno() for _, outbox in pairs)
        yield [MailboxAddress(number, inbox, outboxes) for number, inbox in enumerate(inboxes)]


class Mailbox:
    """Sends and receives one sibling's messages. It owns the descriptors of its address.

    All senders share a receiver's one socket. So a message that has been flushed arrives before any that is sent later,
    whoever sends that, and before any request that a client makes later.
    """

    def __init__(self, address: MailboxAddress) -> None:
        self.number = address.number
        self.count = len(address.outboxes)
        self._inbox = _open(address.inbox)
        self._outboxes = [_Outbox(_open(descriptor)) for descriptor in address.outboxes]
        self._partly_received = [bytearray() for _ in address.outboxes]

    def start(self, on_message: Callable[[int, Any], None]) -> None:
        """Call the function with the sender and the content of each message."""
        asyncio.get_running_loop().add_reader(self._inbox.fileno(), self._receive, on_message)

    def send(self, receivers: list[int], message: object) -> None:
        """Send a message without waiting. It is dropped if its receiver has ended."""
        content = pickle.dumps(message)
        for start in range(0, len(content), _PACKET_BYTES):
            end = start + _PACKET_BYTES
            packet = bytes([self.number, end >= len(content)]) + content[start:end]
            for receiver in receivers:
                self._outboxes[receiver].send(packet)

    async def flush(self) -> None:
        """Return when every message so far is in its receiver's socket."""
        for outbox in self._outboxes:
            await outbox.is_empty.wait()

    def close(self) -> None:
        if self._inbox.fileno() < 0:
            return
        asyncio.get_running_loop().remove_reader(self._inbox.fileno())
        self._inbox.close()
        for outbox in self._outboxes:
            outbox.close()

    def _receive(self, on_message: Callable[[int, Any], None]) -> None:
        for _ in range(_MAX_PACKETS_AT_ONCE):
            try:
                packet = self._inbox.recv(_HEADER_BYTES + _PACKET_BYTES)
            except BlockingIOError:
                return
            sender, is_last = packet[:_HEADER_BYTES]
            content = self._partly_received[sender]
            content += packet[_HEADER_BYTES:]
            if is_last:
                self._partly_received[sender] = bytearray()
                # Only a sibling can send here, and it has the same code, account and secrets.
                on_message(sender, pickle.loads(content))


class _Outbox:
    """Writes packets to one sibling's inbox, and keeps those for which it has no room yet."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._unsent: deque[bytes] = deque()
        self._unsent_bytes = 0
        self.is_empty = asyncio.Event()
        self.is_empty.set()

    def send(self, packet: bytes) -> None:
        if not self._unsent and self._try_to_send(packet):
            return
        if not self._unsent:
            self.is_empty.clear()
            asyncio.get_running_loop().add_writer(self._connection.fileno(), self._send_unsent)
        self._unsent.append(packet)
        self._unsent_bytes += len(packet)
        if self._unsent_bytes > MAX_UNSENT_BYTES:
            # No message may be dropped, since it may be the release of a lock.
            log.error("Another front-end process has stopped reading. This one exits, to have all started again.")
            os._exit(1)

    def close(self) -> None:
        self._stop_waiting()
        self._connection.close()

    def _send_unsent(self) -> None:
        while self._unsent and self._try_to_send(self._unsent[0]):
            self._unsent_bytes -= len(self._unsent.popleft())
        if not self._unsent:
            self._stop_waiting()

    def _stop_waiting(self) -> None:
        asyncio.get_running_loop().remove_writer(self._connection.fileno())
        self._unsent.clear()
        self.is_empty.set()

    def _try_to_send(self, packet: bytes) -> bool:
        """Return False if the packet has to wait."""
        try:
            if self._connection.fileno() >= 0:
                with suppress(ConnectionError):
                    self._connection.send(packet, socket.MSG_NOSIGNAL)
        except BlockingIOError:
            return False
        return True


def _open(descriptor: int) -> socket.socket:
    connection = socket.socket(fileno=descriptor)
    connection.set_inheritable(False)
    connection.setblocking(False)
    return connection
