"""The ASGI application for everything that E2B clients send."""

from collections.abc import Mapping
from functools import partial

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from hullbox.domain.errors import InvalidError
from hullbox.e2b import errors
from hullbox.e2b.dispatch import ENVD_PORT, ToEnvd, ToPort, ToRest, dispatch
from hullbox.e2b.envd.app import Envd
from hullbox.e2b.ports import Ports
from hullbox.e2b.rest.router import RestRouter
from hullbox.engine.engine import Engine
from hullbox.web import request_tracking

_TARGET = "hullbox.target"


class E2bApp:
    def __init__(self, engine: Engine, domain: str, public_url: str | None, others: Mapping[str, ASGIApp]) -> None:
        """`others` share the port, by the first part of a path. Sandboxes' own names and ports come before them."""
        self._others = others
        self._rest = RestRouter(engine, domain, public_url).router
        self._envd = Envd(engine)
        self._ports = Ports(engine)
        # Browsers may call envd from any page. It is guarded by tokens, never by cookies.
        self._envd_with_cors = CORSMiddleware(
            self._serve_envd, allow_origins=["*"], allow_methods=["*"], allow_headers=["*"], expose_headers=["*"]
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = self  # Makes Starlette's routers raise their 405, instead of sending plain text.
        try:
            target = scope[_TARGET] = dispatch(scope["path"], Headers(scope=scope))
        except InvalidError as error:
            await errors.http_error(error)(scope, receive, send)
            return
        match target:
            case ToRest() if other := self._others.get(scope["path"][1:].partition("/")[0]):
                await _answering_errors(other, None, scope, receive, send)
            case ToRest():
                await _answering_errors(self._rest, None, scope, receive, send)
            case ToEnvd():
                await self._envd_with_cors(scope, receive, send)
            case ToPort():
                request_tracking.note(route=request_tracking.PORT_ROUTE)
                await _answering_errors(partial(self._ports, target), target, scope, receive, send)

    async def _serve_envd(self, scope: Scope, receive: Receive, send: Send) -> None:
        target: ToEnvd = scope[_TARGET]
        port = ToPort(target.sandbox_id or "", ENVD_PORT)
        await _answering_errors(partial(self._envd, target.sandbox_id), port, scope, receive, send)


async def _answering_errors(app: ASGIApp, port: ToPort | None, scope: Scope, receive: Receive, send: Send) -> None:
    def answer(error: Exception) -> ASGIApp:
        return errors.sandbox_error(error, port, Headers(scope=scope)) if port else errors.http_error(error)

    await request_tracking.answering_errors(app, answer, scope, receive, send)
