"""Answers one request of MCP's Streamable HTTP. There are no sessions, so any replica can answer any request."""

from collections.abc import Mapping

import httpx
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hullbox.mcp.api import Api
from hullbox.mcp.in_process import InProcessTransport
from hullbox.mcp.server import MAX_CALL_SECONDS, create_server
from hullbox.tasks.background import BackgroundTasks


class McpResponse(Response):
    """Handles the MCP message in `body` while it is sent. The tools call `front_end` with `auth_headers`."""

    def __init__(self, body: bytes, front_end: ASGIApp, auth_headers: Mapping[str, str]) -> None:
        super().__init__()
        self._message = body
        self._front_end = front_end
        self._auth_headers = auth_headers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        unread: list[Message] = [{"type": "http.request", "body": self._message}]

        async def replay_body() -> Message:
            return unread.pop() if unread else await receive()

        # As on the other routes, these two headers need not be right. A client that takes no events gets JSON.
        scope = dict(scope)
        headers = MutableHeaders(scope=scope)
        takes_events = "text/event-stream" in ",".join(headers.getlist("accept"))
        headers["accept"] = "application/json, text/event-stream"
        headers["content-type"] = "application/json"

        tasks = BackgroundTasks()
        transport = InProcessTransport(self._front_end, tasks)
        try:
            async with httpx.AsyncClient(transport=transport, base_url="http://localhost", trust_env=False) as http:
                manager = StreamableHTTPSessionManager(
                    create_server(Api(http, self._auth_headers)),
                    stateless=True,
                    json_response=not takes_events,
                    json_cancel_on_disconnect=True,
                )
                async with manager.run():
                    await manager.handle_request(scope, replay_body, send)
            # A change such as a rollback is finished even if the client has gone.
            await tasks.wait_for_all(MAX_CALL_SECONDS)
        finally:
            await tasks.cancel_all()
