"""Fixtures that read the action log, and that send requests from chosen addresses."""

import asyncio
import json

import pytest


@pytest.fixture
def actions(admin):
    """Give a function that lists the records which match its filters, oldest first."""

    async def find(**filters):
        page = await admin.expect(200, "GET /v1/actions", params={"limit": 1000, **filters})
        return page["actions"][::-1]

    return find


class RawRequest:
    """Runs the application for one request, in a task, so that a test can hang up or cancel it as a server would."""

    def __init__(self, client, route, body=None, *, peer="192.0.2.1", headers=(), on_reply=None):
        method, path = route.split(" ")
        self.messages = asyncio.Queue()
        self.messages.put_nowait({"type": "http.request", "body": json.dumps(body or {}).encode()})
        all_headers = [("host", "hullbox.test"), ("x-api-key", client.key or ""), *headers]
        scope = {"type": "http", "method": method, "scheme": "http", "path": path, "query_string": b""}
        scope |= {"client": (peer, 50000), "headers": [(name.encode(), value.encode()) for name, value in all_headers]}

        async def send(message):
            if on_reply and message["type"] == "http.response.start":
                on_reply()

        self.task = asyncio.create_task(client.app(scope, self.messages.get, send))

    def __await__(self):
        return self.task.__await__()


@pytest.fixture
def raw_request():
    return RawRequest
