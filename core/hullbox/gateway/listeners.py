"""Serves one sandbox's listeners. Whatever arrives on them is that sandbox's, whatever it claims."""

import asyncio
import logging
import socket
import traceback
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from hullbox.domain.egress import Grant
from hullbox.gateway.dns.resolver import MAX_QUERY_BYTES
from hullbox.gateway.policy.enforcer import PolicyEnforcer
from hullbox.gateway.policy.refusal import RefusalError
from hullbox.gateway.proxy import streams
from hullbox.gateway.proxy.tcp import TcpConnection

log = logging.getLogger(__name__)
MAX_CONNECTIONS = 512
_MAX_LOOKUPS = 256
_DNS_IDLE_SECONDS = 10
_REST_SECONDS = 0.1


class SandboxListeners:
    def __init__(self, checkpoint: PolicyEnforcer, listeners: list[socket.socket]) -> None:
        self.checkpoint = checkpoint
        self._listeners = listeners
        self._flows: dict[asyncio.Task[None], TcpConnection] = {}
        self._lookups: set[asyncio.Task[None]] = set()
        self._loop = asyncio.get_running_loop()
        self._is_closed = False
        for listener, on_ready in zip(
            listeners, (self._on_datagram, self._on_dns_connection, self._on_connection), strict=True
        ):
            listener.setblocking(False)
            self._listen(listener, on_ready)

    async def adopt(self, grant: Grant) -> None:
        """Returns when every connection that the grant forbids is closed."""
        self.checkpoint.adopt(grant)
        await _end([task for task, flow in self._flows.items() if flow.is_revoked()])

    async def close(self) -> None:
        self._is_closed = True
        for listener in self._listeners:
            self._loop.remove_reader(listener.fileno())
        await _end([*self._flows, *self._lookups])
        for listener in self._listeners:
            listener.close()
        self.checkpoint.auditor.flush()

    def _listen(self, listener: socket.socket, on_ready: Callable[[socket.socket], None]) -> None:
        def ready() -> None:
            try:
                on_ready(listener)
            except (BlockingIOError, ConnectionError):
                return
            except OSError as error:
                # Such as having no descriptor left. It passes, so the listener must not be given up.
                log.warning("Cannot take a guest's connection: %s", error)
                self._loop.remove_reader(listener.fileno())
                self._loop.call_later(_REST_SECONDS, self._listen, listener, on_ready)

        if not self._is_closed:
            self._loop.add_reader(listener.fileno(), ready)

    def _on_connection(self, listener: socket.socket) -> None:
        guest = listener.accept()[0]
        try:
            flow = TcpConnection(self.checkpoint, streams.prepare(guest))
        except OSError:
            guest.close()
            raise ConnectionResetError from None
        if len(self._flows) >= MAX_CONNECTIONS:
            flow.record_refusal(RefusalError(429, f"the sandbox has {MAX_CONNECTIONS} connections open", "limit"))
            streams.reset_on_close(guest)
            guest.close()
            return
        self._flows[task := _start(flow.run(), guest)] = flow
        task.add_done_callback(self._flows.pop)

    def _on_datagram(self, listener: socket.socket) -> None:
        query, sender = listener.recvfrom(MAX_QUERY_BYTES)

        async def answer() -> None:
            if reply := await self.checkpoint.resolver.answer(query, 512):
                with suppress(OSError):
                    listener.sendto(reply, sender)

        if len(self._lookups) < _MAX_LOOKUPS and self.checkpoint.resolver.allowance.take():
            self._look_up(answer(), None)

    def _on_dns_connection(self, listener: socket.socket) -> None:
        guest = streams.prepare(listener.accept()[0])
        if len(self._lookups) < _MAX_LOOKUPS:
            self._look_up(self._serve_dns(guest), guest)
        else:
            guest.close()

    def _look_up(self, work: Coroutine[Any, Any, None], guest: socket.socket | None) -> None:
        self._lookups.add(task := _start(work, guest))
        task.add_done_callback(self._lookups.discard)

    async def _serve_dns(self, guest: socket.socket) -> None:
        resolver = self.checkpoint.resolver
        with suppress(OSError, asyncio.IncompleteReadError):
            stream = await streams.Stream.over(guest)
            try:
                while True:
                    async with asyncio.timeout(_DNS_IDLE_SECONDS):
                        if (length := int.from_bytes(await stream.reader.readexactly(2))) > MAX_QUERY_BYTES:
                            return
                        query = await stream.reader.readexactly(length)
                    await resolver.allowance.spend()
                    if (reply := await resolver.answer(query, 65535)) is None:
                        return
                    await asyncio.wait_for(stream.send(len(reply).to_bytes(2) + reply), _DNS_IDLE_SECONDS)
            finally:
                stream.abort()


def _start(work: Coroutine[Any, Any, None], guest: socket.socket | None) -> asyncio.Task[None]:
    """The socket is closed here, since a task that is cancelled at once never begins."""

    def finished(task: asyncio.Task[None]) -> None:
        if guest:
            guest.close()
        if not task.cancelled() and (error := task.exception()):
            # Not its message, which could quote a header.
            place = "".join(traceback.format_tb(error.__traceback__))
            log.error("Traceback of a %s in the gateway:\n%s", type(error).__name__, place)

    task = asyncio.create_task(work)
    task.add_done_callback(finished)
    return task


async def _end(tasks: list[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
