"""Lets an application take over a connection whose request asks to change protocol.

Such a request arrives as plain HTTP with an `Upgrade` in its scope. The application may answer as usual,
or take the connection. So a proxied WebSocket passes byte for byte, with its pings and extensions.
"""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast
from urllib.parse import unquote

import h11
from starlette.types import ASGIApp, Message, Scope

_MAX_EARLY_BYTES = 256 * 1024
_EXTENSION = "hullbox.upgrade"


@dataclass(frozen=True)
class Upgrade:
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    early_data: bytearray
    """What the client has already sent after its request."""


def upgrade_of(scope: Scope) -> Upgrade | None:
    return cast(Upgrade | None, scope.get("extensions", {}).get(_EXTENSION))


def tokens(headers: Iterable[tuple[bytes, bytes]], name: bytes) -> set[bytes]:
    """The items of a comma-separated header, in lower case."""
    return {item.strip().lower() for found, value in headers if found.lower() == name for item in value.split(b",")}


def asks_to_upgrade(request: h11.Request) -> bool:
    has_body = tokens(request.headers, b"transfer-encoding") or tokens(request.headers, b"content-length") - {b"0"}
    protocols = tokens(request.headers, b"upgrade") - {b"h2c"}
    return bool(protocols) and b"upgrade" in tokens(request.headers, b"connection") and not has_body


async def serve(
    app: ASGIApp, request: h11.Request, http: h11.Connection, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    """Run the application for one request. The connection is closed afterwards."""
    http.next_event()  # The end of the empty body.
    early_data = bytearray(http.trailing_data[0])
    path, _, query = request.target.partition(b"?")
    scope = {
        "type": "http",
        "http_version": request.http_version.decode(),
        "method": request.method.decode(),
        "scheme": "https" if writer.get_extra_info("ssl_object") else "http",
        "path": unquote(path.decode()),
        "raw_path": path,
        "query_string": query,
        "root_path": "",
        "headers": list(request.headers),
        "extensions": {_EXTENSION: Upgrade(reader, writer, early_data)},
    }
    messages: list[Message] = [{"type": "http.request"}]

    async def receive() -> Message:
        if messages:
            return messages.pop()
        while len(early_data) <= _MAX_EARLY_BYTES and (data := await reader.read(_MAX_EARLY_BYTES)):
            early_data.extend(data)
        return {"type": "http.disconnect"}

    async def send(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = [*message.get("headers", ()), (b"connection", b"close")]
            writer.write(http.send(h11.Response(status_code=message["status"], headers=headers)))
            return
        if message.get("body") and request.method != b"HEAD":
            writer.write(http.send(h11.Data(message["body"])))
        if not message.get("more_body"):
            writer.write(http.send(h11.EndOfMessage()))
        await writer.drain()

    await app(scope, receive, send)
