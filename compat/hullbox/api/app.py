"""The ASGI application for /v1."""

from collections.abc import Collection, Iterable
from functools import cache, partial

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from hullbox.api.errors import http_error
from hullbox.api.openapi import document
from hullbox.api.operations import Access, Call, Operation, key_of
from hullbox.api.routes import (
    audit,
    commands,
    credentials,
    events,
    files,
    installation,
    network,
    sandboxes,
    teams,
    templates,
)
from hullbox.domain.errors import ForbiddenError, InvalidError
from hullbox.engine.engine import Engine
from hullbox.web import request_tracking
from hullbox.web.bodies import read_json, read_query

GROUPS = [
    module.api
    for module in (sandboxes, commands, files, network, events, templates, credentials, audit, teams, installation)
]
_document = cache(partial(document, GROUPS))


class ApiApp:
    def __init__(self, engine: Engine, domain: str) -> None:
        self._engine = engine
        self._domain = domain
        by_path: dict[str, dict[str, Operation]] = {}
        for operation in (one for group in GROUPS for one in group.all):
            by_path.setdefault(operation.path, {})[operation.method] = operation
        routes = [Route(path, _Endpoint(partial(self._serve, own)), methods=list(own)) for path, own in by_path.items()]
        self._router = Router([*routes, Route("/v1/openapi.json", _describe)], redirect_slashes=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = self  # Makes the router raise its 404 and 405, instead of sending plain text.
        await request_tracking.answering_errors(self._router, http_error, scope, receive, send)

    async def _serve(self, by_method: dict[str, Operation], scope: Scope, receive: Receive, send: Send) -> None:
        operation = by_method["GET" if scope["method"] == "HEAD" else scope["method"]]
        request, teams = Request(scope, receive), self._engine.teams
        key = await teams.identify(key_of(request))
        request_tracking.note_caller(key, request.path_params.get("id", ""))
        if operation.access == Access.ADMIN and not key.is_admin:
            raise ForbiddenError("Only an admin key may do this. `hullbox env` on the server prints the first one.")
        caller = await teams.caller(key, request.headers.get("hullbox-team"))
        arguments = {}
        query = operation.model("query")
        _refuse_unknown(request.query_params, query.model_fields if query else (), operation.prefixes)
        if query:
            arguments["query"] = read_query(request.query_params, query)
        if body := operation.model("body"):
            arguments["body"] = await read_json(request, body)
        result = await operation.handler(Call(request, self._engine, self._domain, key, caller), **arguments)
        if operation.model("return"):
            result = JSONResponse(result.model_dump(mode="json"), operation.status)
        await (result or Response(status_code=operation.status))(scope, receive, send)


def _refuse_unknown(names: Iterable[str], known: Collection[str], prefixes: tuple[str, ...]) -> None:
    """A misspelt filter would list everything."""
    for name in names:
        if name not in known and not name.startswith(prefixes):
            raise InvalidError(f"{name[:100]}: not a query parameter here. There are: {', '.join(known) or 'none'}.")


class _Endpoint:
    """Starlette takes a function for a handler of requests, and anything else for an application."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)


async def _describe(request: Request) -> Response:
    return JSONResponse(_document())
