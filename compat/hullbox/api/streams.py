"""Replies that are sent as they are made: server-sent events, and bytes."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from hullbox.api.errors import explained
from hullbox.api.operations import Call, Reply, key_of
from hullbox.web.streaming import while_connected

PING_SECONDS = 5


@dataclass(frozen=True)
class Sent:
    name: str
    data: Reply
    id: str | None = None


class Stream:
    """A failure before the first piece is an ordinary error. After it, the reply is left unfinished."""

    def __init__(self, pieces: AsyncGenerator[bytes], media_type: str, headers: dict[str, str] | None = None) -> None:
        self._pieces = pieces
        # What a guest wrote must never become a page of this origin, nor wait in a proxy's buffer.
        guards = {"x-content-type-options": "nosniff", "content-security-policy": "sandbox", "x-accel-buffering": "no"}
        self.headers = {"content-type": media_type, "cache-control": "no-store"} | guards | (headers or {})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._pieces) as pieces, while_connected(receive):
            first = await anext(pieces, b"")
            headers = [(name.encode(), value.encode()) for name, value in self.headers.items()]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            await send({"type": "http.response.body", "body": first, "more_body": True})
            async for piece in pieces:
                await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body"})


def event_stream(call: Call, events: AsyncGenerator[Sent | str | None]) -> Stream:
    """None is a ping, and a string only sets the last id. It ends when the key stops working."""

    async def pieces() -> AsyncGenerator[bytes]:
        has_begun = False
        try:
            async with aclosing(events):
                async for event in events:
                    await call.engine.teams.identify(key_of(call.request))
                    has_begun = True
                    yield _framed(event)
        except Exception as error:
            if not has_begun or isinstance(error, ClientDisconnect):
                raise
            yield _framed(Sent("interrupted", explained(error)[1]))

    return Stream(pieces(), "text/event-stream")


def _framed(event: Sent | str | None) -> bytes:
    if not isinstance(event, Sent):
        return b":\n\n" if event is None else f"id: {event}\n\n".encode()
    position = f"id: {event.id}\n" if event.id else ""
    return f"{position}event: {event.name}\ndata: {event.data.model_dump_json()}\n\n".encode()
