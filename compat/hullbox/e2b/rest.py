"""E2B's REST routes for sandboxes."""

from collections.abc import Awaitable, Callable

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from hullbox.domain.errors import UnavailableError
from hullbox.e2b import listing, shapes
from hullbox.engine.engine import Engine
from hullbox.web.bodies import read_json

Handler = Callable[[Request, str], Awaitable[Response]]
"""Takes the request and the id of the caller's team."""


async def no_route(scope: Scope, receive: Receive, send: Send) -> None:
    raise HTTPException(404, f"This server has no route {scope.get('method', 'GET')} {scope['path'][:200]}")


class Rest:
    def __init__(self, engine: Engine, domain: str) -> None:
        self._engine = engine
        self._sandboxes = engine.sandboxes
        self._domain = domain
        keyed: list[tuple[str, str, Handler]] = [
            ("POST", "/sandboxes", self._create),
            ("GET", "/v2/sandboxes", self._list),
            ("GET", "/sandboxes/{id}", self._get),
            ("DELETE", "/sandboxes/{id}", self._kill),
            ("POST", "/sandboxes/{id}/timeout", self._set_timeout),
            ("POST", "/sandboxes/{id}/connect", self._connect),
        ]
        routes = [Route(path, self._with_team(handler), methods=[method]) for method, path, handler in keyed]
        self.router = Router([Route("/health", self._health), *routes], redirect_slashes=False, default=no_route)

    def _with_team(self, handler: Handler) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            return await handler(request, await self._engine.teams.authenticate(request.headers.get("x-api-key")))

        return endpoint

    async def _health(self, request: Request) -> Response:
        if not self._engine.is_ready:
            raise UnavailableError("The server is starting, or its worker is down")
        return JSONResponse({"status": "ok"})

    async def _create(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, shapes.NewSandbox)
        sandbox = await self._sandboxes.create(team_id, body.to_request())
        return JSONResponse(shapes.connection(sandbox, self._domain), 201)

    async def _list(self, request: Request, team_id: str) -> Response:
        query = listing.read_query(request.query_params, listing.ListQuery)
        found = await self._sandboxes.find(team_id, query.for_engine()) if "running" in query.state else []
        page = found[: query.page_size]
        headers = {"X-Next-Token": listing.next_token(page[-1])} if len(found) > len(page) else {}
        return JSONResponse([shapes.listed(sandbox) for sandbox in page], headers=headers)

    async def _get(self, request: Request, team_id: str) -> Response:
        sandbox = await self._sandboxes.get(team_id, request.path_params["id"])
        return JSONResponse(shapes.detail(sandbox, self._domain))

    async def _kill(self, request: Request, team_id: str) -> Response:
        await self._sandboxes.kill(team_id, request.path_params["id"])
        return Response(status_code=204)

    async def _set_timeout(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, shapes.NewTimeout)
        await self._sandboxes.set_lifetime(team_id, request.path_params["id"], body.timeout, extend_only=False)
        return Response(status_code=204)

    async def _connect(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, shapes.NewTimeout)
        sandbox = await self._sandboxes.set_lifetime(team_id, request.path_params["id"], body.timeout, extend_only=True)
        return JSONResponse(shapes.connection(sandbox, self._domain))
