"""Accepts one sandbox's DNS queries and TCP connections."""

import asyncio
import logging
import socket
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from typing import Any

from hullbox.domain.network.egress import Grant
from hullbox.gateway import guest_tasks
from hullbox.gateway.dns.resolver import MAX_QUERY_BYTES
from hullbox.gateway.policy.enforcer import PolicyEnforcer
from hullbox.gateway.policy.refusal import EgressRefusalError
from hullbox.gateway.proxy import sockets
from hullbox.gateway.proxy.tcp import TcpConnection
from hullbox.http_proxy.duplex import cancel_and_wait
from hullbox.http_proxy.streams import send

log = logging.getLogger(__name__)
MAX_CONNECTIONS = 512
_MAX_DNS_TASKS = 256
_MAX_UDP_REPLY_BYTES = 512
_MAX_TCP_REPLY_BYTES = 65535
_DNS_IDLE_SECONDS = 10
_ACCEPT_RETRY_SECONDS = 0.1
_TOO_MANY_LOOKUPS = "the sandbox makes too many lookups"


class SandboxListeners:
    """Serves one sandbox's listening sockets, and owns every task and all the state that belongs to that sandbox.

    Whatever arrives on these sockets is that sandbox's traffic, whatever it claims to be.
    """

    def __init__(self, enforcer: PolicyEnforcer, listeners: list[socket.socket]) -> None:
        """The listeners are for DNS over UDP, DNS over TCP, and all other TCP, in that order."""
        self.enforcer = enforcer
        self._listeners = listeners
        self._connections: dict[asyncio.Task[None], TcpConnection] = {}
        self._dns_tasks: set[asyncio.Task[None]] = set()
        self._loop = asyncio.get_running_loop()
        self._is_closed = False
        handlers = (self._on_dns_datagram, self._on_dns_connection, self._on_connection)
        for listener, handler in zip(listeners, handlers, strict=True):
            listener.setblocking(False)
            self._listen(listener, handler)

    async def update_grant(self, grant: Grant) -> None:
        """Apply a new grant, and return when every connection that it forbids is closed."""
        self.enforcer.update_grant(grant)
        await cancel_and_wait(task for task, connection in self._connections.items() if connection.check_revoked())

    async def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        for listener in self._listeners:
            self._loop.remove_reader(listener.fileno())
        await cancel_and_wait([*self._connections, *self._dns_tasks])
        for listener in self._listeners:
            listener.close()
        self.enforcer.auditor.flush()
        self.enforcer.auditor.traffic.save()

    def _listen(self, listener: socket.socket, handler: Callable[[socket.socket], None]) -> None:
        def on_readable() -> None:
            try:
                handler(listener)
            except (BlockingIOError, ConnectionError):
                return
            except OSError as error:
                # An error such as running out of descriptors is temporary, so the listener is only paused.
                log.warning("Cannot take a guest's connection: %s", error)
                self._loop.remove_reader(listener.fileno())
                self._loop.call_later(_ACCEPT_RETRY_SECONDS, self._listen, listener, handler)

        if not self._is_closed:
            self._loop.add_reader(listener.fileno(), on_readable)

    def _on_connection(self, listener: socket.socket) -> None:
        guest, _ = listener.accept()
        try:
            connection = TcpConnection(self.enforcer, sockets.configure(guest))
        except OSError:
            reason = "its destination could not be read, as after an early reset"
            self.enforcer.auditor.record("connection", "deny", None, None, {"rule": "protocol", "reason": reason})
            guest.close()
            raise ConnectionResetError from None
        if len(self._connections) >= MAX_CONNECTIONS:
            too_many = EgressRefusalError(429, f"the sandbox has {MAX_CONNECTIONS} connections open", "limit")
            connection.record_refusal(too_many, is_answered=False)
            sockets.reset_on_close(guest)
            guest.close()
            return
        task = guest_tasks.start(connection.run(), guest)
        self._connections[task] = connection
        task.add_done_callback(self._on_connection_done)

    def _on_connection_done(self, task: asyncio.Task[None]) -> None:
        audit = self._connections.pop(task).audit
        if task.cancelled():
            audit.note_failure(asyncio.CancelledError())
        audit.end()

    def _on_dns_datagram(self, listener: socket.socket) -> None:
        query, sender = listener.recvfrom(MAX_QUERY_BYTES)
        resolver = self.enforcer.resolver

        async def answer() -> None:
            reply = await resolver.answer(query, _MAX_UDP_REPLY_BYTES)
            if reply:
                with suppress(OSError):
                    listener.sendto(reply, sender)

        if len(self._dns_tasks) < _MAX_DNS_TASKS and resolver.query_rate.take():
            self._start_dns_task(answer(), None)
        else:
            resolver.record_unanswered("limit", _TOO_MANY_LOOKUPS)

    def _on_dns_connection(self, listener: socket.socket) -> None:
        guest, _ = listener.accept()
        sockets.configure(guest)
        if len(self._dns_tasks) < _MAX_DNS_TASKS:
            self._start_dns_task(self._serve_dns_over_tcp(guest), guest)
        else:
            self.enforcer.resolver.record_unanswered("limit", _TOO_MANY_LOOKUPS)
            guest.close()

    def _start_dns_task(self, work: Coroutine[Any, Any, None], guest: socket.socket | None) -> None:
        task = guest_tasks.start(work, guest)
        self._dns_tasks.add(task)
        task.add_done_callback(self._dns_tasks.discard)

    async def _serve_dns_over_tcp(self, guest: socket.socket) -> None:
        """Answer queries until the guest stops. Each message comes after two bytes that give its length."""
        resolver = self.enforcer.resolver
        has_asked = False
        with suppress(OSError, asyncio.IncompleteReadError), ExitStack() as undo:
            try:
                stream = await sockets.Stream.over(guest)
                undo.callback(stream.abort)
                while True:
                    async with asyncio.timeout(_DNS_IDLE_SECONDS):
                        length = int.from_bytes(await stream.reader.readexactly(2))
                        if length > MAX_QUERY_BYTES:
                            has_asked = False
                            return
                        query = await stream.reader.readexactly(length)
                    await resolver.query_rate.spend()
                    has_asked = True
                    reply = await resolver.answer(query, _MAX_TCP_REPLY_BYTES)
                    if reply is None:
                        return
                    await asyncio.wait_for(send(stream.writer, len(reply).to_bytes(2) + reply), _DNS_IDLE_SECONDS)
            finally:
                if not has_asked:
                    resolver.record_unanswered("protocol", "a connection to port 53 ended without a valid query")
