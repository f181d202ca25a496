"""Sends replies while they are being made: bytes from a guest, and events, which may also go over a WebSocket."""

import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from hullbox.api.base_models import Reply
from hullbox.api.errors import error_body
from hullbox.api.request_checks import check_key_again
from hullbox.api.websockets import MessagesResponse, asks_for_websocket
from hullbox.http_proxy.duplex import Work, until_first_ends
from hullbox.http_proxy.websocket import MessageWebSocket
from hullbox.web.streaming import while_connected

# What a guest wrote must never become a page of this origin, nor wait in a cache or in a proxy's buffer.
_STREAM_HEADERS = {
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
    "content-security-policy": "sandbox",
    "x-accel-buffering": "no",
}
_MAX_IGNORED_MESSAGE_BYTES = 4096


class Stream(Response):
    """Sends a generator's chunks, and stops the generator when the client hangs up.

    Unlike Starlette's `StreamingResponse`, it sends the headers only when it has the first chunk. Until then the
    generator may still change them, and its failure is an ordinary error. A later failure leaves the reply unfinished.
    """

    def __init__(self, chunks: AsyncGenerator[bytes], media_type: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(headers={"content-type": media_type, **_STREAM_HEADERS, **(headers or {})})
        del self.headers["content-length"]
        self._chunks = chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._chunks) as chunks, while_connected(receive):
            first_chunk = await anext(chunks, b"")
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": first_chunk, "more_body": True})
            async for chunk in chunks:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})


@dataclass(frozen=True)
class Event:
    """Gives the client one event. After a reconnect, the client sends the last id that it has seen as Last-Event-ID."""

    name: str
    data: Reply
    id: str | None = None

    def encode(self) -> bytes:
        id_line = f"id: {self.id}\n" if self.id else ""
        return f"{id_line}event: {self.name}\ndata: {self.data.model_dump_json()}\n\n".encode()

    def to_json(self) -> str:
        return json.dumps({"id": self.id, "event": self.name, "data": self.data.model_dump(mode="json")})


@dataclass(frozen=True)
class Position:
    """Sets the client's last event id, without an event."""

    id: str

    def encode(self) -> bytes:
        return f"id: {self.id}\n\n".encode()

    def to_json(self) -> str:
        return json.dumps({"id": self.id, "event": "position", "data": None})


class Ping:
    """Keeps a quiet stream from looking dead. Clients ignore it."""

    def encode(self) -> bytes:
        return b":\n\n"

    def to_json(self) -> str:
        return json.dumps({"id": None, "event": "ping", "data": None})


EventMessage = Event | Position | Ping


def event_stream(request: Request, messages: AsyncGenerator[EventMessage]) -> Response:
    """Send messages for as long as the request's key is valid and keeps its rights.

    They are server-sent events, unless the request asks for a WebSocket. A failure after the first message ends the
    stream with an event named `interrupted`.
    """
    checked = _while_key_holds(request, messages)
    if asks_for_websocket(request):
        return MessagesResponse(request, _as_websocket_service(checked))
    return Stream(_as_server_sent_events(checked), "text/event-stream")


async def _while_key_holds(request: Request, messages: AsyncGenerator[EventMessage]) -> AsyncGenerator[EventMessage]:
    has_begun = False
    try:
        async with aclosing(messages):
            async for message in messages:
                await check_key_again(request)
                has_begun = True
                yield message
    except Exception as error:
        if not has_begun or isinstance(error, ClientDisconnect):
            raise
        yield Event("interrupted", error_body(error))


async def _as_server_sent_events(messages: AsyncGenerator[EventMessage]) -> AsyncGenerator[bytes]:
    async with aclosing(messages):
        async for message in messages:
            yield message.encode()


@asynccontextmanager
async def _as_websocket_service(
    messages: AsyncGenerator[EventMessage],
) -> AsyncIterator[Callable[[MessageWebSocket], Work]]:
    """Wait for the first message before the handshake is answered, so that an early failure is an ordinary error."""

    async def send_all(first: EventMessage, websocket: MessageWebSocket) -> None:
        await websocket.send(first.to_json())
        async for message in messages:
            await websocket.send(message.to_json())

    async def wait_for_close(websocket: MessageWebSocket) -> None:
        while await websocket.receive(_MAX_IGNORED_MESSAGE_BYTES) is not None:
            pass

    async def serve(first: EventMessage, websocket: MessageWebSocket) -> None:
        await until_first_ends(send_all(first, websocket), wait_for_close(websocket))

    async with aclosing(messages):
        yield partial(serve, await anext(messages, Ping()))
