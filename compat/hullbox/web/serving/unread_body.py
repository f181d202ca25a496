"""Reads the rest of a request's body before its reply ends, if the application has not.

Otherwise a client that is still sending would see a reset, and not the error that it was sent. Hypercorn would also
wait for ever on a body that nobody reads.
"""

import asyncio
from contextlib import suppress

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hullbox.tasks.background import BackgroundTasks

MAX_READ_REST_SECONDS = 30
BODY_SILENCE_SECONDS = 300


class UnreadBodyMiddleware:
    """Wraps an ASGI application, so that it may answer without reading a body, and never waits for one for ever."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._tasks = BackgroundTasks()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            # Only a WebSocket request with a body gets here, and closing it answers 403.
            await send({"type": "websocket.close"})
            return
        exchange = _Exchange(receive, send, self._tasks)
        try:
            await self._app(scope, exchange.receive, exchange.send)
        finally:
            exchange.abandon_body()


class _Exchange:
    """Stands between the server and the application for one request, and knows how much of the body has been read."""

    def __init__(self, receive: Receive, send: Send, tasks: BackgroundTasks) -> None:
        self._receive = receive
        self._send = send
        self._tasks = tasks
        self._body_has_ended = False
        self._is_disconnected = False
        self._is_error = False

    async def receive(self) -> Message:
        if self._is_disconnected:
            return {"type": "http.disconnect"}
        try:
            async with asyncio.timeout(None if self._body_has_ended else BODY_SILENCE_SECONDS):
                message = await self._receive()
        except TimeoutError:
            self.abandon_body()
            return {"type": "http.disconnect"}
        self._body_has_ended = not message.get("more_body")
        self._is_disconnected = message["type"] == "http.disconnect"
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._is_error = message["status"] >= 400
        ends_reply = message["type"] == "http.response.body" and not message.get("more_body")
        if ends_reply and not self._body_has_ended:
            if self._is_error:
                # curl stops sending when it sees an error's status, and waits for the rest of the reply.
                await self._send({**message, "more_body": True})
                message = {"type": "http.response.body"}
            with suppress(TimeoutError):
                async with asyncio.timeout(MAX_READ_REST_SECONDS):
                    while not self._body_has_ended:
                        await self.receive()
            self.abandon_body()
        await self._send(message)

    def abandon_body(self) -> None:
        """Discard the rest of the body in the background, and treat the client as gone.

        Hypercorn closes a connection whose body was not read, which ends the task that this starts.
        """
        if not self._body_has_ended:
            self._body_has_ended = True
            self._is_disconnected = True
            self._tasks.start(self._discard_until_disconnect())

    async def _discard_until_disconnect(self) -> None:
        with suppress(TimeoutError, ConnectionError):
            while True:
                message = await asyncio.wait_for(self._receive(), BODY_SILENCE_SECONDS)
                if message["type"] == "http.disconnect":
                    return
