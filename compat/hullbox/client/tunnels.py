"""Opens the native API's WebSockets, each of which carries one connection into a sandbox."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpcore
from wsproto.connection import ConnectionType
from wsproto.utilities import generate_accept_token, generate_nonce

from hullbox.client.api import ApiClient
from hullbox.domain.errors import HostError
from hullbox.http_proxy.tunnel import Tunnel
from hullbox.http_proxy.websocket import SUBPROTOCOL, WebSocketTunnel

# The server pings every few seconds.
_SILENCE_SECONDS = 120


@asynccontextmanager
async def open_tunnel(client: ApiClient, path: str) -> AsyncIterator[Tunnel]:
    """Give the block the tunnel at this path. If the block raises, the connection in the sandbox is reset."""
    nonce = generate_nonce()
    headers = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": nonce.decode(),
        "Sec-WebSocket-Protocol": SUBPROTOCOL,
    }
    async with client.upgrade(path, headers) as reply:
        if reply.headers.get("sec-websocket-accept") != generate_accept_token(nonce).decode():
            raise HostError(f"{client.url} did not answer as a WebSocket server does. Is that the API's URL?")
        stream: httpcore.AsyncNetworkStream = reply.extensions["network_stream"]

        async def receive(max_bytes: int) -> bytes:
            try:
                return await stream.read(max_bytes, _SILENCE_SECONDS)
            except (httpcore.NetworkError, httpcore.TimeoutException):
                raise ConnectionResetError(f"The connection to {client.url} broke") from None

        async def send(data: bytes) -> None:
            try:
                await stream.write(data)
            except httpcore.NetworkError:
                raise ConnectionResetError(f"The connection to {client.url} broke") from None

        tunnel = WebSocketTunnel(ConnectionType.CLIENT, receive, send)
        try:
            yield tunnel
        except OSError:
            await tunnel.close("The client's connection was reset")
            raise
        await tunnel.close()
