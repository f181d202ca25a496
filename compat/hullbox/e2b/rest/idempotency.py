"""Makes a route honour the header Idempotency-Key, so that a client can safely repeat a request."""

import asyncio
from collections.abc import Collection
from typing import Any

from pydantic import RootModel
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message

from hullbox.domain.idempotency import RequestKey, SavedReply
from hullbox.domain.sandboxes.sandbox import Idempotency
from hullbox.e2b.rest.models import TeamHandler
from hullbox.engine.engine import Engine
from hullbox.web.bodies import parse_json, read_body
from hullbox.web.rights.checks import key_of


def idempotent(engine: Engine, operation: str, handler: TeamHandler, *, ignoring: Collection[str] = ()) -> TeamHandler:
    """Wrap a handler that takes JSON, and answers with JSON or nothing.

    `operation` is stored with each key, so it never changes. The body's fields in `ignoring` play no part in deciding
    whether two requests are the same, and no hash of them is stored.
    """

    async def handle(request: Request, team_id: str) -> Response:
        key = request.headers.get("idempotency-key")
        if key is None:
            return await handler(request, team_id)
        body = await read_body(request)
        fields = parse_json(body, RootModel[dict[str, Any]]).root
        compared = {name: value for name, value in fields.items() if name not in ignoring}
        idempotency = Idempotency.of(key, [request.path_params, compared])
        if key_of(request).scope.is_limited:
            idempotency = idempotency.private_to(key_of(request).id)

        async def work() -> SavedReply:
            response = await handler(_with_body(request, body), team_id)
            return SavedReply(response.status_code, bytes(response.body))

        request_key = RequestKey(team_id, operation, idempotency.key)
        reply = await engine.keyed_requests.run_once(request_key, idempotency.request_digest, work)
        return Response(reply.body, reply.status, media_type="application/json" if reply.body else None)

    return handle


def _with_body(request: Request, body: bytes) -> Request:
    """Return a copy of a request from which its body, which has been read and decoded, can be read again.

    The copy's client never hangs up, since the real one can repeat the request and get its result.
    """
    messages: asyncio.Queue[Message] = asyncio.Queue()
    messages.put_nowait({"type": "http.request", "body": body})
    headers = [(name, value) for name, value in request.scope["headers"] if name != b"content-encoding"]
    return Request({**request.scope, "headers": headers}, messages.get)
