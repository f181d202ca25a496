"""Forwards one ASGI request to an untrusted HTTP/1.1 server. It streams both ways, and carries protocol upgrades."""

import asyncio
from contextlib import suppress

import h11
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from hullbox.agent_client.connection import Reader
from hullbox.domain.errors import HullboxError
from hullbox.http_proxy.duplex import cancel_and_wait
from hullbox.http_proxy.headers import HOP_BY_HOP, HeaderFilter, Headers, overridden_length, tokens
from hullbox.http_proxy.http1 import Http1Peer
from hullbox.http_proxy.streams import HALF_CLOSED_SECONDS, copy
from hullbox.web.server import MAX_HEADER_BYTES
from hullbox.web.upgrades import Upgrade, upgrade_of

_READ_BYTES = 256 * 1024
# Trailers are not forwarded, so neither is the header that announces them.
_HEADER_FILTER = HeaderFilter(hop_by_hop=HOP_BY_HOP | {b"trailer"}, protected=frozenset({b"host", b"content-length"}))


class UpstreamError(HullboxError):
    """The server hung up, or does not speak HTTP."""


def forwarded_headers(headers: Headers, *also_dropped: bytes) -> Headers:
    """Return those of a request's or a response's headers that the other side gets."""
    return _HEADER_FILTER.end_to_end(headers, *also_dropped, *overridden_length(headers))


class _ResetDetectingReader:
    """Raises at a reset, which would otherwise look like the end of a body that has no length."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    async def read(self, max_bytes: int) -> bytes:
        data = await self._reader.read(max_bytes)
        if not data and self._reader.was_reset:
            raise ConnectionResetError
        return data


class Exchange:
    """Forwards one request and its response over a connection to the server.

    No wait here has a deadline, since silence is normal for a long poll. `web.server` drops a client that is lost.
    """

    def __init__(self, reader: Reader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._server = Http1Peer(
            h11.CLIENT,
            _ResetDetectingReader(reader),
            writer,
            max_header_bytes=MAX_HEADER_BYTES,
            chunk_bytes=_READ_BYTES,
        )

    async def run(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        """Forward the request with these end-to-end headers in place of its own."""
        upgrade = upgrade_of(scope)
        target = scope["raw_path"]
        if scope["query_string"]:
            target += b"?" + scope["query_string"]
        headers = headers + _hop_by_hop_headers(scope["headers"], is_upgrade=upgrade is not None)
        await self._send_to_server(h11.Request(method=scope["method"], target=target, headers=headers))

        # A server may respond while the request is still arriving, so both directions run at once.
        request = asyncio.create_task(self._forward_request(receive))
        response = asyncio.create_task(self._forward_response(send))
        try:
            await asyncio.wait([request, response], return_when=asyncio.FIRST_COMPLETED)
        finally:
            await cancel_and_wait([request, response])
        if response.cancelled():
            raise ClientDisconnect
        switch = response.result()
        if switch and upgrade:
            await self._tunnel(switch, upgrade)
        else:
            await send({"type": "http.response.body"})

    async def _forward_request(self, receive: Receive) -> None:
        """Forward the request's body, and return when the client hangs up."""
        while (message := await receive())["type"] != "http.disconnect":
            if message.get("body"):
                await self._send_to_server(h11.Data(message["body"]))
            if not message.get("more_body"):
                await self._send_to_server(h11.EndOfMessage())

    async def _send_to_server(self, event: h11.Event) -> None:
        # A server that has stopped reading may have responded, so the reading side reports any failure.
        with suppress(OSError, HullboxError, h11.LocalProtocolError):
            if not self._server.writer.is_closing():
                await self._server.send(event)

    async def _forward_response(self, send: Send) -> h11.InformationalResponse | None:
        """Forward the response, except for its end. If the server switches protocols, return its 101 instead."""
        while True:
            try:
                event = await self._server.receive()
            except (h11.RemoteProtocolError, OSError):
                raise UpstreamError("The server on this port hung up, or does not speak HTTP/1.1") from None
            if isinstance(event, h11.InformationalResponse) and event.status_code == 101:
                return event
            if event is h11.PAUSED:
                raise UpstreamError("CONNECT is not carried to a sandbox's port")
            if isinstance(event, h11.Response):
                headers = forwarded_headers(event.headers.raw_items(), b"date")  # Our own server adds a date.
                await send({"type": "http.response.start", "status": event.status_code, "headers": headers})
            elif isinstance(event, h11.Data):
                await send({"type": "http.response.body", "body": event.data, "more_body": True})
            elif isinstance(event, h11.EndOfMessage):
                return None
            # A flood of tiny chunks is parsed without waiting, and would keep the event loop to itself.
            await asyncio.sleep(0)

    async def _tunnel(self, switch: h11.InformationalResponse, client: Upgrade) -> None:
        """Pass the server's 101 on, and then copy bytes both ways."""
        server = self._server
        lines = [b"HTTP/1.1 101 Switching Protocols", *(b"%s: %s" % pair for pair in switch.headers.raw_items())]
        client.writer.write(b"\r\n".join(lines) + b"\r\n\r\n" + server.unparsed)
        server.writer.write(bytes(client.early_data))
        # With no write buffer, nothing is left unsent when the connection is dropped.
        server.writer.transport.set_write_buffer_limits(0)
        directions = [
            asyncio.create_task(_copy_and_half_close(client.reader, server.writer)),
            asyncio.create_task(_copy_and_half_close(self._reader, client.writer)),
        ]
        try:
            ended, still_open = await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
            if still_open and ended.pop().result():
                await asyncio.wait(still_open, timeout=HALF_CLOSED_SECONDS)
        finally:
            await cancel_and_wait(directions)


def _hop_by_hop_headers(received: Headers, *, is_upgrade: bool) -> Headers:
    """Return the headers that describe our own connection to the server."""
    if is_upgrade:
        return [(b"connection", b"Upgrade"), *((name, value) for name, value in received if name == b"upgrade")]
    if tokens(received, b"transfer-encoding"):
        return [(b"connection", b"close"), (b"transfer-encoding", b"chunked")]
    return [(b"connection", b"close")]


async def _copy_and_half_close(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
    """Copy one direction. Return whether its end was passed on, which leaves the other direction open."""
    with suppress(OSError, HullboxError):
        await copy(reader, writer, _READ_BYTES)
        if writer.can_write_eof() and not writer.is_closing():
            writer.write_eof()
            return True
    return False
