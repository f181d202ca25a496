"""Assembles the ASGI application for the server's main port."""

from collections.abc import Mapping
from functools import partial

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from hullbox.domain.errors import InvalidError
from hullbox.e2b.dispatch import ENVD_PORT, ToEnvd, ToPort, ToRest, dispatch
from hullbox.e2b.envd.app import EnvdApp
from hullbox.e2b.errors import error_response, sandbox_error_response
from hullbox.e2b.ports import Ports
from hullbox.e2b.rest.router import rest_router
from hullbox.engine.engine import Engine
from hullbox.web.actions.middleware import ActionMiddleware
from hullbox.web.errors import ErrorMiddleware
from hullbox.web.serving import request_tracking

_TARGET_SCOPE_KEY = "hullbox.target"


class E2bApp:
    """Sends each request to E2B's REST routes, to envd, to a sandbox's port, or to another application.

    `others` are the applications that share the port, each under the first segment of its paths. A request for a
    sandbox's own host name or port goes to that sandbox, whatever its path.
    """

    def __init__(self, engine: Engine, domain: str, public_url: str | None, others: Mapping[str, ASGIApp]) -> None:
        self._domain = domain
        self._actions = engine.actions
        self._others = {segment: ErrorMiddleware(app, error_response) for segment, app in others.items()}
        self._rest = ErrorMiddleware(rest_router(engine, domain, public_url), error_response)
        self._envd = EnvdApp(engine)
        self._ports = Ports(engine)
        # Browsers may call envd from any page. It is guarded by tokens, never by cookies.
        self._envd_with_cors = CORSMiddleware(
            self._serve_envd, allow_origins=["*"], allow_methods=["*"], allow_headers=["*"], expose_headers=["*"]
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = self  # This makes Starlette's routers raise their 405, instead of sending plain text.
        try:
            target = dispatch(scope["path"], Headers(scope=scope), self._domain)
        except InvalidError as error:
            await error_response(error)(scope, receive, send)
            return
        match target:
            case ToRest():
                first_segment = scope["path"][1:].partition("/")[0]
                app = self._others.get(first_segment, self._rest)
                await ActionMiddleware(app, self._actions)(scope, receive, send)
            case ToEnvd():
                scope[_TARGET_SCOPE_KEY] = target
                await self._envd_with_cors(scope, receive, send)
            case ToPort():
                request_tracking.add_log_fields(route=request_tracking.PORT_ROUTE)
                await _serve_sandbox(partial(self._ports, target), target, scope, receive, send)

    async def _serve_envd(self, scope: Scope, receive: Receive, send: Send) -> None:
        target: ToEnvd = scope[_TARGET_SCOPE_KEY]
        envd_port = ToPort(target.sandbox_id or "", ENVD_PORT)
        await _serve_sandbox(partial(self._envd, target.sandbox_id), envd_port, scope, receive, send)


async def _serve_sandbox(app: ASGIApp, target: ToPort, scope: Scope, receive: Receive, send: Send) -> None:
    """Run an application that stands for one of a sandbox's ports, and report its errors as E2B's proxy would."""

    def make_reply(error: Exception) -> ASGIApp:
        return sandbox_error_response(error, target, Headers(scope=scope))

    await ErrorMiddleware(app, make_reply)(scope, receive, send)
