"""Forwards one ASGI request to an untrusted HTTP/1.1 server. It streams both ways, and carries protocol upgrades."""

import asyncio
import itertools
from collections.abc import Callable
from contextlib import suppress

import h11
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from hullbox.agent_client.connection import Reader
from hullbox.domain.errors import HullboxError
from hullbox.http_proxy.duplex import cancel_and_wait
from hullbox.http_proxy.headers import HOP_BY_HOP, HeaderFilter, Headers, overridden_length, tokens
from hullbox.http_proxy.http1 import Http1Peer
from hullbox.http_proxy.streams import (
    HALF_CLOSED_SECONDS,
    acknowledge_promptly,
    copy,
    disable_write_buffer,
    write_if_open,
)
from hullbox.web.serving.server import MAX_HEADER_BYTES
from hullbox.web.serving.upgrades import Upgrade, upgrade_of
from hullbox.web.streaming import while_connected

_READ_BYTES = 256 * 1024
_EVENTS_WITHOUT_YIELDING = 2
# Trailers are not forwarded, so neither is the header that announces them.
_HEADER_FILTER = HeaderFilter(hop_by_hop=HOP_BY_HOP | {b"trailer"}, protected=frozenset({b"host", b"content-length"}))


class UpstreamError(HullboxError):
    """The server hung up, or does not speak HTTP."""


def forwarded_headers(headers: Headers, *also_dropped: bytes) -> Headers:
    """Return those of a request's or a response's headers that the other side gets."""
    return _HEADER_FILTER.end_to_end(headers, *also_dropped, *overridden_length(headers))


def is_repeatable(scope: Scope) -> bool:
    """Tell whether a request may be sent again if its connection breaks: it only reads, and has no body."""
    if scope["method"] not in ("GET", "HEAD") or upgrade_of(scope):
        return False
    return not any(name in (b"content-length", b"transfer-encoding") for name, _ in scope["headers"])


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

    No wait here has a deadline, since silence is normal for a long poll. `serving.server` drops a lost client.
    `on_answer` is called when the response's head has arrived.
    """

    def __init__(
        self, reader: Reader, writer: asyncio.StreamWriter, on_answer: Callable[[], None] = lambda: None
    ) -> None:
        self.has_responded = False
        """The client has been sent a part of the response."""
        self._on_answer = on_answer
        self._is_keeping_alive = False
        self._is_reused = False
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
        headers = headers + _hop_by_hop_headers(scope["headers"], is_upgrade=upgrade is not None)
        await self._send_to_server(_request_head(scope, headers))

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

    async def run_and_keep_alive(
        self, scope: Scope, headers: Headers, receive: Receive, send: Send, *, is_reused: bool
    ) -> bool:
        """Forward a request that `is_repeatable`, and return whether the connection can carry another."""
        self._is_keeping_alive = True
        self._is_reused = is_reused
        await self._send_to_server(_request_head(scope, headers))
        await self._send_to_server(h11.EndOfMessage())
        acknowledge_promptly(self._server.writer)
        async with while_connected(receive):
            await self._forward_response(send)
        await send({"type": "http.response.body"})
        return self._is_keeping_alive and self._server.is_reusable and not self._server.unparsed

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
        for event_count in itertools.count(1):
            try:
                event = await self._server.receive()
            except (h11.RemoteProtocolError, OSError):
                raise UpstreamError("The server on this port hung up, or does not speak HTTP/1.1") from None
            if isinstance(event, h11.InformationalResponse) and event.status_code == 101:
                self._on_answer()
                return event
            if event is h11.PAUSED:
                raise UpstreamError("CONNECT is not carried to a sandbox's port")
            if isinstance(event, h11.Response):
                self._accept_head(event)
                headers = forwarded_headers(event.headers.raw_items(), b"date")  # Our own server adds a date.
                await send({"type": "http.response.start", "status": event.status_code, "headers": headers})
            elif isinstance(event, h11.Data):
                await send({"type": "http.response.body", "body": event.data, "more_body": True})
            elif isinstance(event, h11.EndOfMessage):
                break
            # A flood of tiny chunks is parsed without waiting, and would keep the event loop to itself.
            if event_count > _EVENTS_WITHOUT_YIELDING:
                await asyncio.sleep(0)
        return None

    def _accept_head(self, response: h11.Response) -> None:
        if self._is_reused and response.status_code == 408:
            raise UpstreamError("The server on this port has closed an idle connection")
        self.has_responded = True
        self._on_answer()
        writer = self._server.writer
        if self._is_keeping_alive and _may_never_end(response) and not writer.is_closing():
            self._is_keeping_alive = False
            with suppress(OSError):
                writer.write_eof()

    async def _tunnel(self, switch: h11.InformationalResponse, client: Upgrade) -> None:
        """Pass the server's 101 on, and then copy bytes both ways."""
        server = self._server
        lines = [b"HTTP/1.1 101 Switching Protocols", *(b"%s: %s" % pair for pair in switch.headers.raw_items())]
        write_if_open(client.writer, b"\r\n".join(lines) + b"\r\n\r\n" + server.unparsed)
        write_if_open(server.writer, bytes(client.early_data))
        disable_write_buffer(server.writer)
        to_server = asyncio.create_task(_copy_and_half_close(client.reader, server.writer))
        to_client = asyncio.create_task(_copy_and_half_close(self._reader, client.writer))
        directions = [to_server, to_client]
        try:
            ended, still_open = await asyncio.wait(directions, return_when=asyncio.FIRST_COMPLETED)
            # What the server sent before it hung up is still delivered.
            is_delivering_rest = to_client in still_open and server.writer.is_closing()
            if still_open and (ended.pop().result() or is_delivering_rest):
                await asyncio.wait(still_open, timeout=HALF_CLOSED_SECONDS)
        finally:
            await cancel_and_wait(directions)


def _request_head(scope: Scope, headers: Headers) -> h11.Request:
    target = scope["raw_path"]
    if scope["query_string"]:
        target += b"?" + scope["query_string"]
    return h11.Request(method=scope["method"], target=target, headers=headers)


def _may_never_end(response: h11.Response) -> bool:
    """Tell whether this is from a handler of Python's `http.server` that has forgotten Content-Length.

    Only the connection's end can end such a body, and that server closes only once it finds no further request. Others
    must not get a half-close, since many take it for the client's leaving, and would cut a stream short.
    """
    if response.http_version != b"1.1" or response.status_code in (204, 304):
        return False
    headers = list(response.headers)
    has_framing = any(name in (b"content-length", b"transfer-encoding") for name, _ in headers)
    is_pythons = any(name == b"server" and b" Python/" in value for name, value in headers)
    return is_pythons and not has_framing and b"close" not in tokens(headers, b"connection")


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
