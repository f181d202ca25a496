"""Lets an application take over a connection whose request asks to change protocol.

Such a request reaches the application as plain HTTP, with an `Upgrade` in its scope. The application may answer as
usual, or take the connection. A proxied WebSocket therefore passes byte for byte, with its pings and extensions.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from typing import cast
from urllib.parse import unquote

import h11
from starlette.types import ASGIApp, Message, Scope

from hullbox.http_proxy.headers import tokens
from hullbox.http_proxy.streams import write_if_open

_MAX_EARLY_BYTES = 256 * 1024
_EXTENSION = "hullbox.upgrade"


@dataclass(frozen=True)
class Upgrade:
    """Gives the application the client's connection, to use for the new protocol."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    early_data: bytearray
    """This holds what the client has already sent after its request."""


def upgrade_of(scope: Scope) -> Upgrade | None:
    """Return the connection of a request that asks to change protocol, or None for any other request."""
    return cast(Upgrade | None, scope.get("extensions", {}).get(_EXTENSION))


def asks_to_upgrade(request: h11.Request) -> bool:
    """Tell whether a request without a body asks for a protocol other than HTTP/2."""
    protocols = tokens(request.headers, b"upgrade") - {b"h2c"}
    if not protocols or b"upgrade" not in tokens(request.headers, b"connection"):
        return False
    is_chunked = bool(tokens(request.headers, b"transfer-encoding"))
    has_length = bool(tokens(request.headers, b"content-length") - {b"0"})
    return not is_chunked and not has_length


async def serve(
    app: ASGIApp, request: h11.Request, http: h11.Connection, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Run the application for one request that asks to upgrade. The caller closes the connection afterwards.

    As with any other request, what is sent to a client that has gone is dropped, and `receive` reports the loss.
    """
    http.next_event()  # This is the end of the empty body.
    early_data = bytearray(http.trailing_data[0])
    scope = _make_scope(request, Upgrade(reader, writer, early_data))
    has_given_body = False

    async def receive() -> Message:
        nonlocal has_given_body
        if not has_given_body:
            has_given_body = True
            return {"type": "http.request"}
        # Only reading shows that the client has gone, and what is read belongs to the new protocol.
        with suppress(OSError):
            while len(early_data) <= _MAX_EARLY_BYTES:
                data = await reader.read(_MAX_EARLY_BYTES)
                if not data:
                    break
                early_data.extend(data)
        return {"type": "http.disconnect"}

    async def send(message: Message) -> None:
        if message["type"] == "http.response.start" and message["status"] == 101:
            write_if_open(writer, http.send(h11.InformationalResponse(status_code=101, headers=message["headers"])))
            return
        if message["type"] == "http.response.start":
            headers = [*message.get("headers", ()), (b"connection", b"close")]
            write_if_open(writer, http.send(h11.Response(status_code=message["status"], headers=headers)))
            return
        if message.get("body") and request.method != b"HEAD":
            write_if_open(writer, http.send(h11.Data(message["body"])))
        if not message.get("more_body"):
            write_if_open(writer, http.send(h11.EndOfMessage()))
        with suppress(OSError):
            await writer.drain()

    await app(scope, receive, send)


def _make_scope(request: h11.Request, upgrade: Upgrade) -> Scope:
    path, _, query = request.target.partition(b"?")
    peer = upgrade.writer.get_extra_info("peername")
    return {
        "type": "http",
        "http_version": request.http_version.decode(),
        "method": request.method.decode(),
        "scheme": "https" if upgrade.writer.get_extra_info("ssl_object") else "http",
        "path": unquote(path.decode()),
        "raw_path": path,
        "query_string": query,
        "root_path": "",
        "client": peer[:2] if isinstance(peer, tuple) else None,
        "headers": list(request.headers),
        "extensions": {_EXTENSION: upgrade},
    }
