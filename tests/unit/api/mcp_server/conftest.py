"""Fixtures that call the MCP server with the official client, in process, over the in-memory installation."""

import asyncio
import re
from functools import partial

import httpx2
import pytest
from starlette.requests import Request

from tests.harness.assistant import over_http


class FrontEnd:
    """Passes the tools' requests to the real application, apart from those for which a test has scripted a reply.

    The in-memory worker has no guests, so this is how a test makes a guest flood, hang or lie.
    """

    def __init__(self, app):
        self._app = app
        self._replies = {}
        self.requests = []
        self.hang_ups = 0

    def script(self, route, *chunks, status=200, headers=(), then="end"):
        """Answer the requests that match `route`. After the chunks, `end` the reply, `hang`, or `break` it off."""
        self._replies[route] = (chunks, status, headers, then)

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        self.requests.append(request)
        route = f"{request.method} {scope['path']}"
        reply = next((reply for pattern, reply in self._replies.items() if re.fullmatch(pattern, route)), None)
        if reply is None:
            await self._app(scope, receive, send)
            return
        chunks, status, headers, then = reply
        await request.body()
        await send({"type": "http.response.start", "status": status, "headers": list(headers)})
        for chunk in chunks:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        if then == "hang":
            assert (await receive())["type"] == "http.disconnect"
            self.hang_ups += 1
        elif then == "end":
            await send({"type": "http.response.body"})


@pytest.fixture
def front_end(anonymous, _native_app):
    _native_app.state.front_end = FrontEnd(anonymous.app)
    yield _native_app.state.front_end
    _native_app.state.front_end = _native_app


@pytest.fixture
def connect(anonymous, front_end):
    """Takes a key and the options of `over_http`."""
    return partial(over_http, "http://hullbox.test", transport=httpx2.ASGITransport(anonymous.app))


@pytest.fixture
def assistant(connect, admin, runner):
    """The official client has to be closed by the task that opened it, so one task holds it for the test."""

    async def hold(connected, finished):
        async with connect(admin.key) as assistant:
            connected.set_result(assistant)
            await finished.wait()

    async def start():
        connected, finished = asyncio.get_running_loop().create_future(), asyncio.Event()
        task = asyncio.create_task(hold(connected, finished))
        return await connected, finished, task

    async def stop():
        finished.set()
        await task

    assistant, finished, task = runner.run(start())
    yield assistant
    runner.run(stop())


@pytest.fixture
def sandbox(assistant, runner):
    return runner.run(assistant.create())
