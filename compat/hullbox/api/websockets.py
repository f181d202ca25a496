"""Answers a request by turning its connection into a WebSocket, which carries messages or a stream of bytes."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from functools import partial
from typing import Generic, TypeVar

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send
from wsproto.connection import ConnectionType
from wsproto.utilities import generate_accept_token

from hullbox.api.errors import error_body
from hullbox.api.request_checks import check_key_again
from hullbox.domain.errors import InvalidError, UnavailableError
from hullbox.http_proxy import streams
from hullbox.http_proxy.duplex import Work, until_first_ends
from hullbox.http_proxy.headers import tokens
from hullbox.http_proxy.tunnel import Tunnel
from hullbox.http_proxy.websocket import SUBPROTOCOL, MessageWebSocket, WebSocket, WebSocketTunnel
from hullbox.web.serving.upgrades import upgrade_of

HEARTBEAT_SECONDS = 5.0

Serve = Callable[[Tunnel], Work]
"""Such a function uses a tunnel until it is done with it."""
SocketT = TypeVar("SocketT", bound=WebSocket)


def asks_for_websocket(request: Request) -> bool:
    """Tell whether the request is the start of a WebSocket's handshake."""
    return upgrade_of(request.scope) is not None and b"websocket" in tokens(request.headers.raw, b"upgrade")


class _WebSocketResponse(Response, Generic[SocketT]):
    """Accepts a WebSocket, and keeps it open for as long as the request's key is valid and `check` does not raise.

    `service` is entered before the handshake is answered, so a failure to enter it is an ordinary error reply.
    """

    _socket_class: type[SocketT]

    def __init__(
        self,
        request: Request,
        service: AbstractAsyncContextManager[Callable[[SocketT], Work]],
        check: Callable[[], Awaitable[object]] | None = None,
    ) -> None:
        super().__init__(status_code=101)
        upgrade = upgrade_of(request.scope)
        key = request.headers.get("sec-websocket-key")
        version = request.headers.get("sec-websocket-version")
        if upgrade is None or not asks_for_websocket(request) or not key or version != "13":
            raise InvalidError("This route takes only a WebSocket. A proxy on the way must pass the header Upgrade.")
        self.raw_headers = [
            (b"connection", b"Upgrade"),
            (b"upgrade", b"websocket"),
            (b"sec-websocket-accept", generate_accept_token(key.encode("latin-1"))),
        ]
        if SUBPROTOCOL.encode() in tokens(request.headers.raw, b"sec-websocket-protocol"):
            self.raw_headers.append((b"sec-websocket-protocol", SUBPROTOCOL.encode()))
        self._request = request
        self._upgrade = upgrade
        self._service = service
        self._check = check

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await receive()  # This is the empty body, which would otherwise be looked for in the WebSocket's bytes.
        reader, writer = self._upgrade.reader, self._upgrade.writer
        early_data = bytes(self._upgrade.early_data)
        websocket = self._socket_class(ConnectionType.SERVER, reader.read, partial(streams.send, writer), early_data)
        is_accepted = False
        try:
            # A failure passes through the service, so that it can reset its own connection.
            async with self._service as serve:
                is_accepted = True
                await send({"type": "http.response.start", "status": 101, "headers": self.raw_headers})
                await until_first_ends(serve(websocket), self._keep_alive(websocket))
        except Exception as error:
            if not is_accepted:
                raise
            await websocket.close(_describe(error))
        else:
            await websocket.close()

    async def _keep_alive(self, websocket: WebSocket) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            with suppress(UnavailableError):  # An outage of the database does not end what is under way.
                await check_key_again(self._request)
                if self._check:
                    await self._check()
            with suppress(OSError):  # Whoever reads the WebSocket reports its end.
                await asyncio.wait_for(websocket.ping(), HEARTBEAT_SECONDS)


class TunnelResponse(_WebSocketResponse[WebSocketTunnel]):
    """Accepts a WebSocket that carries a stream of bytes."""

    _socket_class = WebSocketTunnel


class MessagesResponse(_WebSocketResponse[MessageWebSocket]):
    """Accepts a WebSocket that carries messages."""

    _socket_class = MessageWebSocket


def _describe(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return f"The connection was half closed, and silent for {streams.HALF_CLOSED_SECONDS} s"
    return str(error) if isinstance(error, OSError) else error_body(error).message
