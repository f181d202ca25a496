"""Carries httpx's requests to an ASGI application in the same process.

httpx's own `ASGITransport` collects a whole reply before it returns, and a command's output may never end.
"""

import asyncio
from collections.abc import AsyncIterator

import httpx
from starlette.types import ASGIApp, Message, Scope

from hullbox.tasks.background import BackgroundTasks


class InProcessTransport(httpx.AsyncBaseTransport):
    """Runs the application in one of `tasks` for each request, and streams its reply with back-pressure.

    As under a real server, closing a reply does not cancel the application. It is told that its client has gone.
    """

    def __init__(self, app: ASGIApp, tasks: BackgroundTasks) -> None:
        self._app = app
        self._tasks = tasks

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        exchange = _Exchange(await request.aread())
        self._tasks.start(exchange.serve(self._app, _scope_of(request)))
        try:
            start = await exchange.next_message()
        except BaseException:
            exchange.hang_up()
            raise
        return httpx.Response(start["status"], headers=start.get("headers", []), stream=exchange)


class _Exchange(httpx.AsyncByteStream):
    """Passes one request's body to the application, and its reply back, one message at a time."""

    def __init__(self, request_body: bytes) -> None:
        self._request_body: bytes | None = request_body
        self._messages: asyncio.Queue[Message | None] = asyncio.Queue()
        self._has_room = asyncio.Event()
        self._has_hung_up = asyncio.Event()

    async def serve(self, app: ASGIApp, scope: Scope) -> None:
        try:
            await app(scope, self._receive, self._send)
        finally:
            self._messages.put_nowait(None)

    async def _receive(self) -> Message:
        if self._request_body is not None:
            body, self._request_body = self._request_body, None
            return {"type": "http.request", "body": body, "more_body": False}
        await self._has_hung_up.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        if self._has_hung_up.is_set():
            await asyncio.sleep(0)  # The application's watcher needs a turn to notice.
            return
        self._has_room.clear()
        self._messages.put_nowait(message)
        await self._has_room.wait()

    async def next_message(self) -> Message:
        message = await self._messages.get()
        self._has_room.set()
        if message is None:
            raise httpx.ReadError("the reply was left unfinished")
        return message

    def hang_up(self) -> None:
        self._has_hung_up.set()
        self._has_room.set()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while True:
            message = await self.next_message()
            yield bytes(message.get("body", b""))
            if not message.get("more_body"):
                return

    async def aclose(self) -> None:
        self.hang_up()


def _scope_of(request: httpx.Request) -> Scope:
    return {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": "1.1",
        "method": request.method,
        "scheme": request.url.scheme,
        "path": request.url.path,
        "raw_path": request.url.raw_path.partition(b"?")[0],
        "query_string": request.url.query,
        "root_path": "",
        "headers": [(name.lower(), value) for name, value in request.headers.raw],
    }
