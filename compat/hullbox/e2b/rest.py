"""E2B's REST routes for sandboxes."""

from collections.abc import Awaitable, Callable
from functools import partial

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router

from hullbox.domain.errors import UnavailableError
from hullbox.domain.sandbox import SandboxQuery
from hullbox.e2b import listing, shapes
from hullbox.e2b.errors import no_route
from hullbox.e2b.observing import Observing
from hullbox.engine import limits
from hullbox.engine.engine import Engine
from hullbox.web.bodies import read_json

Handler = Callable[[Request, str], Awaitable[Response]]
"""Takes the request and the id of the caller's team."""


# The first generation of the list has no paging.
_MAX_UNPAGED = 10_000


class Rest:
    def __init__(self, engine: Engine, domain: str) -> None:
        self._engine = engine
        self._sandboxes = engine.sandboxes
        self._domain = domain
        observing = Observing(engine)
        keyed: list[tuple[str, str, Handler]] = [
            ("POST", "/sandboxes", partial(self._create, shapes.NewSandbox)),
            ("POST", "/v2/sandboxes", partial(self._create, shapes.NewSandboxV2)),
            ("GET", "/sandboxes", self._list_running),
            ("GET", "/v2/sandboxes", self._list),
            ("GET", "/sandboxes/metrics", observing.latest_metrics),
            ("GET", "/sandboxes/{id}", self._get),
            ("DELETE", "/sandboxes/{id}", self._kill),
            ("POST", "/sandboxes/{id}/timeout", self._set_timeout),
            ("POST", "/sandboxes/{id}/refreshes", self._refresh),
            ("POST", "/sandboxes/{id}/connect", self._connect),
            ("POST", "/v2/sandboxes/{id}/connect", self._connect_v2),
            ("GET", "/sandboxes/{id}/metrics", observing.metrics),
            ("GET", "/sandboxes/{id}/logs", observing.logs),
            ("GET", "/v2/sandboxes/{id}/logs", observing.logs_v2),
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

    async def _create(self, shape: type[shapes.NewSandbox], request: Request, team_id: str) -> Response:
        body = await read_json(request, shape)
        sandbox = await self._sandboxes.create(team_id, body.to_request(request.headers.get("idempotency-key")))
        return JSONResponse(shapes.connection(sandbox, self._domain), 201)

    async def _list(self, request: Request, team_id: str) -> Response:
        query = listing.read_query(request.query_params, listing.ListQuery)
        found = await self._sandboxes.find(team_id, query.for_engine()) if "running" in query.state else []
        page = found[: query.page_size]
        headers = {"X-Next-Token": listing.next_token(page[-1])} if len(found) > len(page) else {}
        return JSONResponse([shapes.listed(sandbox) for sandbox in page], headers=headers)

    async def _list_running(self, request: Request, team_id: str) -> Response:
        metadata = listing.parse_metadata(request.query_params.get("metadata", ""))
        found = await self._sandboxes.find(team_id, SandboxQuery(_MAX_UNPAGED, metadata))
        return JSONResponse([shapes.listed(sandbox) for sandbox in found])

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

    async def _refresh(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, shapes.Refresh)
        await self._sandboxes.set_lifetime(team_id, request.path_params["id"], body.duration, extend_only=True)
        return Response(status_code=204)

    async def _connect(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, shapes.NewTimeout)
        return await self._connected(team_id, request.path_params["id"], body.timeout)

    async def _connect_v2(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, shapes.ConnectV2)
        sandbox = await self._sandboxes.get(team_id, request.path_params["id"])
        limits.check_size(sandbox.machine.size, body.vcpus, body.memory_mib)
        return await self._connected(team_id, sandbox.id, body.timeout)

    async def _connected(self, team_id: str, sandbox_id: str, timeout_seconds: int) -> Response:
        sandbox = await self._sandboxes.set_lifetime(team_id, sandbox_id, timeout_seconds, extend_only=True)
        return JSONResponse(shapes.connection(sandbox, self._domain))
