"""Sends replies while they are being made: bytes from a guest, and server-sent events."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from hullbox.api.base_models import Reply
from hullbox.api.errors import error_body
from hullbox.api.request_checks import check_key_again
from hullbox.web.streaming import while_connected

# What a guest wrote must never become a page of this origin, nor wait in a cache or in a proxy's buffer.
_STREAM_HEADERS = {
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
    "content-security-policy": "sandbox",
    "x-accel-buffering": "no",
}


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


@dataclass(frozen=True)
class Position:
    """Sets the client's last event id, without an event."""

    id: str

    def encode(self) -> bytes:
        return f"id: {self.id}\n\n".encode()


class Ping:
    """Keeps a quiet stream from looking dead. Clients ignore it."""

    def encode(self) -> bytes:
        return b":\n\n"


EventMessage = Event | Position | Ping


def event_stream(request: Request, messages: AsyncGenerator[EventMessage]) -> Stream:
    """Send messages as server-sent events, for as long as the request's key is valid and keeps its rights.

    A failure after the first message ends the stream with an event named `interrupted`.
    """

    async def encode_messages() -> AsyncGenerator[bytes]:
        has_begun = False
        try:
            async with aclosing(messages):
                async for message in messages:
                    await check_key_again(request)
                    has_begun = True
                    yield message.encode()
        except Exception as error:
            if not has_begun or isinstance(error, ClientDisconnect):
                raise
            yield Event("interrupted", error_body(error)).encode()

    return Stream(encode_messages(), "text/event-stream")
