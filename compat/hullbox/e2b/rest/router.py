"""The table of E2B's REST routes, and those for sandboxes."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from starlette.convertors import StringConvertor, register_url_convertor
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router

from hullbox.domain.errors import ConflictError, UnavailableError
from hullbox.domain.lifecycle import OnTimeout
from hullbox.domain.sandbox import SandboxQuery
from hullbox.e2b.errors import no_route
from hullbox.e2b.rest import listing, schemas
from hullbox.e2b.rest.builds import Building
from hullbox.e2b.rest.metrics_and_logs import Observing
from hullbox.e2b.rest.network import NetworkUpdate
from hullbox.e2b.rest.secrets import Secrets
from hullbox.e2b.rest.snapshots import Copying
from hullbox.e2b.rest.templates import Templates
from hullbox.e2b.rest.volumes import VolumeContent, Volumes
from hullbox.engine import limits
from hullbox.engine.engine import Engine
from hullbox.web import request_tracking
from hullbox.web.bodies import read_json, read_query

Handler = Callable[[Request, str], Awaitable[Response]]
"""Takes the request and the id of the caller's team."""


# The first generation of the list has no paging.
_MAX_UNPAGED = 10_000


class _Reference(StringConvertor):
    regex = "[^/]+(?:/[^/]+)?"


register_url_convertor("reference", _Reference())


class RestRouter:
    def __init__(self, engine: Engine, domain: str, public_url: str | None) -> None:
        self._engine = engine
        self._sandboxes = engine.sandboxes
        self._domain = domain
        observing, copying, secrets = Observing(engine), Copying(engine, domain), Secrets(engine)
        templates, building, volumes = Templates(engine), Building(engine, public_url), Volumes(engine)
        keyed: list[tuple[str, str, Handler]] = [
            ("POST", "/sandboxes", partial(self._create, schemas.NewSandbox)),
            ("POST", "/v2/sandboxes", partial(self._create, schemas.NewSandboxV2)),
            ("GET", "/sandboxes", self._list_running),
            ("GET", "/v2/sandboxes", self._list),
            ("GET", "/sandboxes/metrics", observing.latest_metrics),
            ("GET", "/sandboxes/{id}", self._get),
            ("DELETE", "/sandboxes/{id}", self._kill),
            ("POST", "/sandboxes/{id}/timeout", self._set_timeout),
            ("POST", "/sandboxes/{id}/refreshes", self._refresh),
            ("POST", "/sandboxes/{id}/connect", partial(self._connect, schemas.Connect)),
            ("POST", "/v2/sandboxes/{id}/connect", partial(self._connect, schemas.ConnectV2)),
            ("POST", "/sandboxes/{id}/resume", partial(self._connect, schemas.Resume)),
            ("POST", "/sandboxes/{id}/pause", self._pause),
            ("PUT", "/sandboxes/{id}/paused-retention", self._set_retention),
            ("POST", "/sandboxes/{id}/fork", copying.fork),
            ("POST", "/sandboxes/{id}/snapshots", copying.create_snapshot),
            ("PUT", "/sandboxes/{id}/network", self._set_network),
            ("POST", "/secrets", secrets.create),
            ("GET", "/secrets", secrets.list),
            ("GET", "/secrets/{id}", secrets.get),
            ("POST", "/secrets/{id}", secrets.update),
            ("DELETE", "/secrets/{id}", secrets.delete),
            ("GET", "/snapshots", copying.list_snapshots),
            ("GET", "/sandboxes/{id}/metrics", observing.metrics),
            ("GET", "/sandboxes/{id}/logs", observing.logs),
            ("GET", "/v2/sandboxes/{id}/logs", observing.logs_v2),
            ("POST", "/volumes", volumes.create),
            ("GET", "/volumes", volumes.list),
            ("GET", "/volumes/{id}", volumes.get),
            ("DELETE", "/volumes/{id}", volumes.delete),
            ("POST", "/v3/templates", building.request),
            ("GET", "/templates/{id}/files/{hash}", building.upload_link),
            ("POST", "/v2/templates/{id}/builds/{build}", building.start),
            ("GET", "/templates/{id}/builds/{build}/status", building.status),
            ("GET", "/templates/{id}/builds/{build}/logs", building.logs),
            ("GET", "/templates", templates.list_all),
            ("GET", "/v2/templates", templates.list_page),
            # A reference may hold a slash, so the order of these matters.
            ("POST", "/templates/tags", templates.assign_tags),
            ("DELETE", "/templates/tags", templates.remove_tags),
            ("GET", "/templates/aliases/{reference:reference}", templates.alias),
            ("GET", "/templates/{reference:reference}/tags", templates.tags),
            ("GET", "/templates/{reference:reference}/builds", templates.builds),
            *(
                (method, f"{generation}/templates/{{reference:reference}}", handler)
                for generation in ("", "/v2")
                for method, handler in (("GET", templates.get), ("PATCH", templates.update))
            ),
            ("DELETE", "/templates/{reference:reference}", templates.delete),
        ]
        routes = [Route(path, self._with_team(handler), methods=[method]) for method, path, handler in keyed]
        routes += [
            Route("/templates/{id}/files/{hash}", building.upload, methods=["PUT"]),
            *VolumeContent(engine).routes,
        ]
        self.router = Router([Route("/health", self._health), *routes], redirect_slashes=False, default=no_route)

    def _with_team(self, handler: Handler) -> Callable[[Request], Awaitable[Response]]:
        async def endpoint(request: Request) -> Response:
            key = await self._engine.teams.identify(request.headers.get("x-api-key"))
            request_tracking.note_caller(key, request.path_params.get("id", ""))
            return await handler(request, key.team_id)

        return endpoint

    async def _health(self, request: Request) -> Response:
        if reason := await self._engine.why_unhealthy():
            raise UnavailableError(reason)
        return JSONResponse({"status": "ok"})

    async def _create(self, shape: type[schemas.NewSandbox], request: Request, team_id: str) -> Response:
        body = await read_json(request, shape)
        asked = body.to_request(request.headers.get("idempotency-key"))
        if request.headers.get("hullbox-pool") == "skip":
            asked = replace(asked, from_pool=False)
        sandbox = await self._sandboxes.create(team_id, asked)
        return JSONResponse(schemas.connection(sandbox, self._domain), 201)

    async def _list(self, request: Request, team_id: str) -> Response:
        query = read_query(request.query_params, listing.ListQuery)
        found = await self._sandboxes.find(team_id, query.for_engine())
        page = found[: query.page_size]
        headers = listing.next_page(page[-1].started_at, page[-1].id) if len(found) > len(page) else {}
        return JSONResponse([schemas.listed(sandbox) for sandbox in page], headers=headers)

    async def _list_running(self, request: Request, team_id: str) -> Response:
        metadata = listing.parse_metadata(request.query_params.get("metadata", ""))
        found = await self._sandboxes.find(team_id, SandboxQuery(_MAX_UNPAGED, metadata, owner_paused=False))
        return JSONResponse([schemas.listed(sandbox) for sandbox in found])

    async def _get(self, request: Request, team_id: str) -> Response:
        sandbox = await self._sandboxes.get(team_id, request.path_params["id"])
        return JSONResponse(schemas.detail(sandbox, self._domain))

    async def _kill(self, request: Request, team_id: str) -> Response:
        await self._sandboxes.kill(team_id, request.path_params["id"])
        return Response(status_code=204)

    async def _set_timeout(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, schemas.NewTimeout)
        await self._sandboxes.set_lifetime(team_id, request.path_params["id"], body.timeout, extend_only=False)
        return Response(status_code=204)

    async def _refresh(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, schemas.Refresh)
        await self._sandboxes.set_lifetime(team_id, request.path_params["id"], body.duration, extend_only=True)
        return Response(status_code=204)

    async def _connect(self, shape: type[schemas.Connect], request: Request, team_id: str) -> Response:
        body = await read_json(request, shape)
        sandbox = await self._sandboxes.get(team_id, request.path_params["id"])
        limits.check_size(sandbox.machine.size, body.vcpus, body.memory_mib)
        sandbox, resumed = await self._sandboxes.connect(
            team_id, sandbox.id, body.timeout, memory=body.memory is not False, only_paused=shape is schemas.Resume
        )
        pauses_at_timeout = sandbox.policy.on_timeout != OnTimeout.DELETE
        if isinstance(body, schemas.Resume) and body.auto_pause not in (None, pauses_at_timeout):
            on_timeout = OnTimeout.SUSPEND if body.auto_pause else OnTimeout.DELETE
            await self._sandboxes.set_policy(team_id, sandbox.id, on_timeout=on_timeout)
        return JSONResponse(schemas.connection(sandbox, self._domain), 201 if resumed else 200)

    async def _pause(self, request: Request, team_id: str) -> Response:
        body, sandbox_id = await read_json(request, schemas.Pause), request.path_params["id"]
        memory, strict = body.memory is not False, bool(body.require_healthy_guest)
        try:
            await self._sandboxes.suspend(team_id, sandbox_id, memory=memory, require_agent=strict)
        except ConflictError:
            raise ConflictError(f"Sandbox {sandbox_id!r} is already paused") from None
        return Response(status_code=204)

    async def _set_network(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, NetworkUpdate)
        await self._sandboxes.set_network(
            team_id,
            request.path_params["id"],
            lambda sandbox: body.to_policy(body.allow_internet_access, sandbox.network),
        )
        return Response(status_code=204)

    async def _set_retention(self, request: Request, team_id: str) -> Response:
        body = await read_json(request, schemas.Retention)
        await self._sandboxes.set_policy(team_id, request.path_params["id"], retention_seconds=body.seconds)
        return Response(status_code=204)
