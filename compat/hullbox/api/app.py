"""The ASGI application for /v1."""

from dataclasses import asdict
from importlib.metadata import version

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from hullbox.api import shapes
from hullbox.api.audit import AuditRoutes
from hullbox.api.credentials import CredentialRoutes
from hullbox.api.errors import http_error
from hullbox.api.keys import key_of
from hullbox.api.network import NetworkRoutes
from hullbox.domain.sandbox import Sandbox
from hullbox.engine.engine import Engine
from hullbox.web.bodies import read_json


class ApiApp:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._sandboxes = engine.sandboxes
        routes = [
            Route("/v1/sandboxes/{id}", self._get, methods=["GET"]),
            Route("/v1/sandboxes/{id}", self._patch, methods=["PATCH"]),
            Route("/v1/sandboxes/{id}/pause", self._pause, methods=["POST"]),
            Route("/v1/sandboxes/{id}/suspend", self._suspend, methods=["POST"]),
            Route("/v1/sandboxes/{id}/wake", self._wake, methods=["POST"]),
            Route("/v1/server", self._server, methods=["GET"]),
            Route("/v1/pools", self._pools, methods=["GET"]),
            Route("/v1/drain", self._drain, methods=["POST"]),
            *NetworkRoutes(engine).routes,
            *CredentialRoutes(engine).routes,
            *AuditRoutes(engine).routes,
        ]
        self._router = Router(routes, redirect_slashes=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"] = self  # Makes the router raise its 404 and 405, instead of sending plain text.
        try:
            await self._router(scope, receive, send)
        except Exception as error:
            await http_error(error)(scope, receive, send)

    async def _get(self, request: Request) -> Response:
        return self._reply(await self._sandboxes.get(*await self._target(request)))

    async def _patch(self, request: Request) -> Response:
        target, body = await self._target(request), await read_json(request, shapes.SandboxPatch)
        if not body.model_fields_set:
            return self._reply(await self._sandboxes.get(*target))
        return self._reply(await self._sandboxes.set_policy(*target, idle_seconds=body.idle_suspend_seconds))

    async def _pause(self, request: Request) -> Response:
        return self._reply(await self._sandboxes.pause(*await self._target(request)))

    async def _suspend(self, request: Request) -> Response:
        target, body = await self._target(request), await read_json(request, shapes.Change)
        return self._reply(await self._sandboxes.suspend(*target, memory=body.memory))

    async def _wake(self, request: Request) -> Response:
        target, body = await self._target(request), await read_json(request, shapes.Change)
        return self._reply(await self._sandboxes.wake(*target, memory=body.memory))

    async def _server(self, request: Request) -> Response:
        await self._engine.teams.authenticate(key_of(request))
        return JSONResponse({"version": version("hullbox"), "vmm": await self._engine.vmm()})

    async def _pools(self, request: Request) -> Response:
        team_id = await self._engine.teams.authenticate(key_of(request))
        own = (
            p for p in self._engine.pools.all() if not p.origin.tagged or p.origin.tagged.template.team_id == team_id
        )
        return JSONResponse({"pools": list(map(shapes.pool, own))})

    async def _drain(self, request: Request) -> Response:
        await self._engine.teams.require_admin(key_of(request))
        body = await read_json(request, shapes.Drain)
        return JSONResponse(asdict(await self._engine.drain(body.hold_seconds)))

    async def _target(self, request: Request) -> tuple[str, str]:
        """The ids of the caller's team and of the sandbox."""
        return await self._engine.teams.authenticate(key_of(request)), request.path_params["id"]

    def _reply(self, sandbox: Sandbox) -> Response:
        return JSONResponse(shapes.sandbox(sandbox, self._engine.idleness.period_of(sandbox.policy)))
