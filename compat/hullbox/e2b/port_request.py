"""Chooses the connection over which a request reaches a sandbox's port, and decides whether that is kept afterwards.

A server may close an idle connection just as a request is sent, and nobody can tell whether it has run that request. So
only a request that may be sent again uses a kept connection. Any other gets a new one, which ends with its response.
"""

from contextlib import nullcontext

from starlette.types import Receive, Scope, Send

from hullbox.agent_client import ports
from hullbox.agent_client.connection import Connection
from hullbox.agent_client.kept_connections import Client, KeptConnections
from hullbox.domain.sandboxes.sandbox import Ingress
from hullbox.e2b.dispatch import ToPort
from hullbox.engine.guests.connections import GuestConnections
from hullbox.http_proxy.headers import Headers
from hullbox.web.proxy import Exchange, UpstreamError, is_repeatable
from hullbox.web.serving.hypercorn_adapter import connection_end


class PortRequest:
    """Forwards one request that has been admitted. `headers` are those that the guest gets."""

    def __init__(
        self, guests: GuestConnections, ingress: Ingress, target: ToPort, scope: Scope, headers: Headers
    ) -> None:
        self._dialer = guests.dialer(target.sandbox_id, wake=True)
        self._kept = guests.kept_connections(target.sandbox_id)
        self._port = target.port
        self._is_tls = target.port in ingress.tls_ports
        self._loopback = ingress.loopback
        self._scope = scope
        self._headers = headers

    async def forward(self, receive: Receive, send: Send) -> None:
        kept = self._kept
        client = connection_end(self._scope)
        if kept is None or client is None:
            await self._forward_and_close(receive, send)
        elif kept.is_enabled and not self._is_tls and is_repeatable(self._scope):
            if not await self._try_kept_connection(kept, client, receive, send):
                await self._forward_and_keep(kept, client, receive, send)
        else:
            kept.close(client, self._port)  # The server may take only one connection at a time.
            await self._forward_and_close(receive, send)

    async def _try_kept_connection(self, kept: KeptConnections, client: Client, receive: Receive, send: Send) -> bool:
        """Return False if the request has to be sent over a new connection."""
        connection = kept.take(client, self._port)
        if connection is None:
            return False
        exchange = Exchange(connection.reader, connection.writer)
        with ports.reuse(self._dialer, connection):
            try:
                if await exchange.run_and_keep_alive(self._scope, self._headers, receive, send, is_reused=True):
                    kept.keep(client, self._port, connection)
            except UpstreamError:
                if exchange.has_responded:
                    raise
        return exchange.has_responded

    async def _forward_and_keep(self, kept: KeptConnections, client: Client, receive: Receive, send: Send) -> None:
        with kept.awaiting_answer(self._port) as on_answer:
            async with ports.connect(self._dialer, self._port, loopback=self._loopback) as connection:
                exchange = Exchange(connection.reader, connection.writer, on_answer)
                if await exchange.run_and_keep_alive(self._scope, self._headers, receive, send, is_reused=False):
                    kept.keep(client, self._port, connection)

    async def _forward_and_close(self, receive: Receive, send: Send) -> None:
        with self._kept.awaiting_answer(self._port) if self._kept else nullcontext(lambda: None) as on_answer:
            async with ports.connect(self._dialer, self._port, loopback=self._loopback) as connection:
                if self._is_tls:
                    await _start_tls(connection)
                exchange = Exchange(connection.reader, connection.writer, on_answer)
                await exchange.run(self._scope, self._headers, receive, send)


async def _start_tls(connection: Connection) -> None:
    try:
        await connection.start_tls()
    except OSError:
        raise UpstreamError("The port is listed in httpsPorts, and its server does not speak TLS") from None
