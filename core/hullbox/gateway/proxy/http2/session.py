"""Reads a guest's HTTP/2 connection and the server's, and owns the exchanges between them."""

import asyncio
from contextlib import suppress

from h2 import events
from h2.errors import ErrorCodes
from h2.exceptions import H2Error

from hullbox.gateway.policy.refusal import EgressRefusalError
from hullbox.gateway.proxy.connection import ProxiedConnection
from hullbox.gateway.proxy.http2 import fields
from hullbox.gateway.proxy.http2.exchange import Exchange
from hullbox.gateway.proxy.http2.peer import Http2Peer
from hullbox.gateway.proxy.sockets import Stream
from hullbox.http_proxy.duplex import cancel_and_wait, until_first_ends

# Any frame is work for the gateway, even an empty one, so each counts as this share of a request.
_FRAME_COST = 0.02


async def serve(connection: ProxiedConnection, stream: Stream, upstream: Stream | None) -> None:
    """Serve the guest's streams until either side ends, and then close the guest's connection.

    With no upstream, the first requests are refused with the reason, and the guest is told to connect again.
    """
    server = Http2Peer(upstream, connection.enforcer, we_are_client=True) if upstream else None
    guest = Http2Peer(stream, connection.enforcer, we_are_client=False)
    session = _Session(connection, guest, server)
    try:
        await until_first_ends(session.read_guest(), session.read_server() if server else session.refuse_first())
    except H2Error:
        connection.record_refusal(EgressRefusalError(400, "the connection is not valid HTTP/2"), is_answered=False)
    finally:
        try:
            await cancel_and_wait(session.exchanges)
        finally:
            guest.close()
            if server:
                server.close()
    await stream.finish()


class _Session:
    def __init__(self, connection: ProxiedConnection, guest: Http2Peer, server: Http2Peer | None) -> None:
        self.exchanges: set[asyncio.Task[None]] = set()
        self._connection = connection
        self._guest = guest
        self._server = server
        self._has_request = asyncio.Event()

    async def read_guest(self) -> None:
        while (received := await self._guest.receive()) is not None:
            cost = 0.0
            for event in received:
                if isinstance(event, events.RequestReceived):
                    self._start_exchange(event)
                    cost += 1
                else:
                    self._guest.deliver(event)
                    cost += _FRAME_COST
            await self._connection.enforcer.request_rate.spend(cost or _FRAME_COST)

    async def read_server(self) -> None:
        server = self._server
        assert server
        with suppress(OSError, H2Error):
            while (received := await server.receive()) is not None:
                for event in received:
                    server.deliver(event)
                    if isinstance(event, events.ConnectionTerminated):
                        self._wind_down(server, event.last_stream_id or 0, ErrorCodes.REFUSED_STREAM)
                await asyncio.sleep(0)
        self._wind_down(server, 0, ErrorCodes.INTERNAL_ERROR)
        # The responses that arrived in full are still being forwarded.
        if self.exchanges:
            await asyncio.wait(self.exchanges)

    async def refuse_first(self) -> None:
        """Wait until the first requests have been refused, and then send the guest away."""
        await self._has_request.wait()
        await asyncio.gather(*self.exchanges, return_exceptions=True)
        self._guest.send_goaway()

    def _start_exchange(self, event: events.RequestReceived) -> None:
        exchange = Exchange(self._connection, self._guest, self._server, event.stream_id)
        task = exchange.start(fields.from_h2(event.headers))
        self.exchanges.add(task)
        task.add_done_callback(self.exchanges.discard)
        self._has_request.set()

    def _wind_down(self, server: Http2Peer, last_served_stream_id: int, error_code: int) -> None:
        """Take no new streams, and reset those that the server will not serve."""
        if not server.is_going_away:
            server.is_going_away = True
            self._guest.send_goaway()
        server.may_have_room.set()
        for stream_id, inbox in list(server.inboxes.items()):
            if stream_id > last_served_stream_id:
                inbox.on_reset(error_code)
