"""GET /files."""

from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from hullbox.e2b.envd import call
from hullbox.web.streaming import while_connected


class Download:
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        query = Request(scope).query_params
        transfers = call.current.get().agent.transfers
        async with while_connected(receive), transfers.download(query.get("path", ""), query.get("username")) as source:
            length = source.file.size if source.file.size_is_exact else None
            headers = [(b"content-type", b"application/octet-stream"), (b"x-content-type-options", b"nosniff")]
            if length is not None:
                headers.append((b"content-length", str(length).encode()))
            await send({"type": "http.response.start", "status": 200, "headers": headers})
            async for chunk in source.chunks(0, length):
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})
