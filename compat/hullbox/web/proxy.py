"""Carries one HTTP exchange to an untrusted server, streaming both ways, upgrades included."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

import h11
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from hullbox.agent_client.connection import Reader
from hullbox.domain.errors import HullboxError
from hullbox.web.server import MAX_HEADER_BYTES
from hullbox.web.upgrades import Upgrade, tokens, upgrade_of

HeaderList = list[tuple[bytes, bytes]]

_READ_BYTES = 256 * 1024
_HALF_CLOSED_SECONDS = 300
_HOP_BY_HOP = {b"connection", b"keep-alive", b"proxy-connection", b"te", b"trailer", b"transfer-encoding", b"upgrade"}


class UpstreamError(HullboxError):
    """The server hung up, or does not speak HTTP."""


def end_to_end(headers: Iterable[tuple[bytes, bytes]], *dropped: bytes) -> HeaderList:
    headers = list(headers)
    unwanted = _HOP_BY_HOP | (tokens(headers, b"connection") - {b"host", b"content-length"}) | set(dropped)
    if tokens(headers, b"transfer-encoding"):
        unwanted.add(b"content-length")
    return [(name, value) for name, value in headers if name.lower() not in unwanted]


class Exchange:
    """No wait here has a deadline, since silence is normal for long polls. `server` drops a client that is lost."""

    def __init__(self, reader: Reader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._http = h11.Connection(h11.CLIENT, max_incomplete_event_size=MAX_HEADER_BYTES)

    async def run(self, scope: Scope, headers: HeaderList, receive: Receive, send: Send) -> None:
        """`headers` are the end-to-end headers for the server to see."""
        upgrade = upgrade_of(scope)
        if upgrade:
            framing = [(b"connection", b"Upgrade"), *(pair for pair in scope["headers"] if pair[0] == b"upgrade")]
        else:
            chunked = [(b"transfer-encoding", b"chunked")] if tokens(scope["headers"], b"transfer-encoding") else []
            framing = [(b"connection", b"close"), *chunked]
        target = scope["raw_path"] + (b"?" + scope["query_string"] if scope["query_string"] else b"")
        await self._write(h11.Request(method=scope["method"], target=target, headers=headers + framing))

        # A server may answer while the request is still arriving, so both go on at once.
        requesting = asyncio.create_task(self._forward_request(receive))
        answering = asyncio.create_task(self._forward_response(send))
        try:
            await asyncio.wait([requesting, answering], return_when=asyncio.FIRST_COMPLETED)
        finally:
            requesting.cancel()
            answering.cancel()
            await asyncio.gather(requesting, answering, return_exceptions=True)
        if answering.cancelled():
            raise ClientDisconnect
        if (switch := answering.result()) and upgrade:
            await self._tunnel(switch, upgrade)
        else:
            await send({"type": "http.response.body"})

    async def _forward_request(self, receive: Receive) -> None:
        """Returns when the client hangs up."""
        while (message := await receive())["type"] != "http.disconnect":
            if message.get("body"):
                await self._write(h11.Data(message["body"]))
            if not message.get("more_body"):
                await self._write(h11.EndOfMessage())

    async def _write(self, event: h11.Request | h11.Data | h11.EndOfMessage) -> None:
        # A server that has stopped reading may have answered, so the reading side does the reporting.
        with suppress(OSError, HullboxError, h11.LocalProtocolError):
            if not self._writer.is_closing():
                self._writer.write(self._http.send(event))
                await self._writer.drain()

    async def _forward_response(self, send: Send) -> h11.InformationalResponse | None:
        """Returns the server's 101, if it switches protocols."""
        while True:
            try:
                if (event := self._http.next_event()) is h11.NEED_DATA:
                    if not (data := await self._reader.read(_READ_BYTES)) and self._reader.was_reset:
                        raise ConnectionResetError
                    self._http.receive_data(data)
            except (h11.RemoteProtocolError, OSError):
                raise UpstreamError("The server on this port hung up, or does not speak HTTP/1.1") from None
            if isinstance(event, h11.InformationalResponse) and event.status_code == 101:
                return event
            if event is h11.PAUSED:
                raise UpstreamError("CONNECT is not carried to a sandbox's port")
            if isinstance(event, h11.Response):
                headers = end_to_end(event.headers.raw_items(), b"date")  # Our own server adds a date.
                await send({"type": "http.response.start", "status": event.status_code, "headers": headers})
            elif isinstance(event, h11.Data):
                await send({"type": "http.response.body", "body": event.data, "more_body": True})
            elif isinstance(event, h11.EndOfMessage):
                return None
            # A flood of tiny chunks is parsed without waiting, and would keep the event loop to itself.
            await asyncio.sleep(0)

    async def _tunnel(self, switch: h11.InformationalResponse, client: Upgrade) -> None:
        lines = [b"HTTP/1.1 101 Switching Protocols", *(b"%s: %s" % pair for pair in switch.headers.raw_items())]
        client.writer.write(b"\r\n".join(lines) + b"\r\n\r\n" + self._http.trailing_data[0])
        self._writer.write(bytes(client.early_data))
        # So that nothing is left in a buffer when the connection is dropped.
        self._writer.transport.set_write_buffer_limits(0)
        copies = [
            asyncio.create_task(_copy(client.reader, self._writer)),
            asyncio.create_task(_copy(self._reader, client.writer)),
        ]
        try:
            done, rest = await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
            if rest and done.pop().result():
                await asyncio.wait(rest, timeout=_HALF_CLOSED_SECONDS)
        finally:
            for copy in copies:
                copy.cancel()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> bool:
    """Returns whether the end was passed on, which leaves the other direction open."""
    with suppress(OSError, HullboxError):
        while (data := await reader.read(_READ_BYTES)) and not writer.is_closing():
            writer.write(data)
            await writer.drain()
        if writer.can_write_eof() and not writer.is_closing():
            writer.write_eof()
            return True
    return False
