"""Finds the sandbox that an envd request is for, checks its token, and routes it."""

import hmac

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from hullbox.domain.errors import UnauthenticatedError
from hullbox.domain.sandbox import SANDBOX_ID, Sandbox
from hullbox.e2b.envd import call
from hullbox.e2b.envd.download import Download
from hullbox.e2b.envd.process import ProcessService
from hullbox.e2b.envd.upload import upload
from hullbox.e2b.generated.process_connect import ProcessASGIApplication
from hullbox.e2b.rest import no_route
from hullbox.engine.engine import Engine

# Input for a process travels as base64 in one message.
MAX_RPC_BYTES = 32 * 1024 * 1024
_START = "/process.Process/Start"
_DEADLINE_GRACE_MS = 10_000


class Envd:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        processes = ProcessASGIApplication(ProcessService(), read_max_bytes=MAX_RPC_BYTES, compressions=())
        routes = [
            Route(_START, processes, methods=["POST"]),
            Route("/files", Download(), methods=["GET"]),
            Route("/files", upload, methods=["POST"]),
            Route("/health", self._health),
        ]
        self._router = Router(routes, redirect_slashes=False, default=no_route)

    async def __call__(self, sandbox_id: str | None, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(raw=list(scope["headers"]))
        sandbox = await self._authorise(sandbox_id, scope["path"], headers)
        this = call.Call(sandbox, self._engine.guests.agent(sandbox.id), headers)
        if scope["path"] == _START:
            # The agent enforces this deadline, so that the process is dead before the client hears of it.
            # connectrpc's own remains as a backstop.
            del (rewritten := MutableHeaders(scope=scope))["connect-timeout-ms"]
            if this.timeout_ms:
                rewritten["connect-timeout-ms"] = str(min(this.timeout_ms + _DEADLINE_GRACE_MS, 10**10 - 1))
        token = call.current.set(this)
        try:
            await self._router(scope, receive, send)
        finally:
            call.current.reset(token)

    async def _authorise(self, sandbox_id: str | None, path: str, headers: Headers) -> Sandbox:
        token = headers.get("x-access-token", "")
        if sandbox_id is None:
            # A token begins with its sandbox's id, so a dead sandbox still gets its 502.
            sandbox_id = token.partition(".")[0]
            if not SANDBOX_ID.fullmatch(sandbox_id):
                raise UnauthenticatedError("The request names no sandbox: X-Access-Token is missing or wrong")
        sandbox = await self._engine.sandboxes.get_for_any_team(sandbox_id)
        if path != "/health" and not hmac.compare_digest(token.encode(), sandbox.access_token.encode()):
            raise UnauthenticatedError("X-Access-Token is missing or wrong")
        return sandbox

    async def _health(self, request: Request) -> Response:
        await call.current.get().agent.hello()
        return Response(status_code=204)
