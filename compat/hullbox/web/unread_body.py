"""Reads the rest of a request's body before its reply ends.

A client that is still sending sees a reset, not the error that it was sent. And Hypercorn waits for ever
on a body that nobody reads.
"""

import asyncio
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_DRAIN_SECONDS = 30
BODY_SILENCE_SECONDS = 300


_discarding: set[asyncio.Task[None]] = set()


class Draining:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            # Only a WebSocket request with a body gets here, and closing it answers 403.
            await send({"type": "websocket.close"})
            return
        exchange = _Exchange(receive, send)
        try:
            await self._app(scope, exchange.receive, exchange.send)
        finally:
            exchange.abandon_body()


class _Exchange:
    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self._body_is_over = False
        self._disconnected = False

    async def receive(self) -> Message:
        if self._disconnected:
            return {"type": "http.disconnect"}
        try:
            async with asyncio.timeout(None if self._body_is_over else BODY_SILENCE_SECONDS):
                message = await self._receive()
        except TimeoutError:
            self.abandon_body()
            return {"type": "http.disconnect"}
        self._body_is_over = not message.get("more_body")
        self._disconnected = message["type"] == "http.disconnect"
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.body" and not message.get("more_body") and not self._body_is_over:
            with suppress(TimeoutError):
                async with asyncio.timeout(MAX_DRAIN_SECONDS):
                    while not self._body_is_over:
                        await self.receive()
            self.abandon_body()
        await self._send(message)

    def abandon_body(self) -> None:
        """Hypercorn closes a connection whose body was not read, which ends the task that this starts."""
        if not self._body_is_over:
            self._body_is_over = self._disconnected = True
            _discarding.add(task := asyncio.create_task(self._discard()))
            task.add_done_callback(_discarding.remove)

    async def _discard(self) -> None:
        with suppress(TimeoutError):
            while (await asyncio.wait_for(self._receive(), BODY_SILENCE_SECONDS))["type"] != "http.disconnect":
                pass
