"""Assembles the FastAPI application for /v1."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import iter_route_contexts
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from hullbox.api import openapi
from hullbox.api.errors import error_response
from hullbox.api.routes import (
    actions,
    activity,
    audit,
    backups,
    builds,
    credentials,
    events,
    installation,
    mcp,
    pools,
    services,
    teams,
    templates,
    usage,
)
from hullbox.api.routes.sandboxes import (
    access,
    changes,
    checkpoints,
    commands,
    copies,
    files,
    lifecycle,
    listing,
    metrics_and_logs,
    network,
    ports,
    terminal,
    timeline,
)
from hullbox.domain.errors import InvalidError
from hullbox.engine.engine import Engine
from hullbox.web.bodies import describe_problem
from hullbox.web.errors import ErrorMiddleware

ROUTERS = (
    lifecycle.router,
    listing.router,
    copies.router,
    checkpoints.router,
    changes.router,
    metrics_and_logs.router,
    timeline.router,
    commands.router,
    terminal.router,
    files.router,
    access.router,
    ports.router,
    network.router,
    events.router,
    templates.router,
    builds.router,
    credentials.router,
    services.router,
    audit.router,
    usage.router,
    activity.router,
    actions.router,
    teams.router,
    pools.router,
    installation.router,
    backups.router,
    mcp.router,
)


class ApiApp(FastAPI):
    """Serves the native API with the given engine. `domain` is the one under which sandboxes' ports are reached."""

    def __init__(self, engine: Engine, domain: str, public_url: str | None = None) -> None:
        super().__init__(
            title="Hullbox",
            version=version("hullbox"),
            # This turns off FastAPI's own route for the document, which logs and metrics could not name. It also
            # turns off the pages that show the document, which load their scripts from a CDN.
            openapi_url=None,
            redirect_slashes=False,
            responses=openapi.ERROR_RESPONSES,
            generate_unique_id_function=lambda route: route.name,
            exception_handlers={HTTPException: _report_routing_error, RequestValidationError: _report_bad_parameter},
            # FastAPI's telemetry would record paths and queries, which may hold secrets.
            telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        )
        self.state.engine = engine
        self.state.domain = domain
        self.state.public_url = public_url
        # The MCP server's tools send their requests here. A server puts in the application for its whole port.
        self.state.front_end = self
        self.add_middleware(ErrorMiddleware, make_reply=error_response)
        for router in ROUTERS:
            self.include_router(router)
        self.add_api_route("/v1/openapi.json", _serve_document, include_in_schema=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "HEAD":
            await super().__call__(scope, receive, send)
            return
        # FastAPI does not answer HEAD. It gets a copy of the scope, since the server reads the method from the
        # original to leave the body out. The request's log line needs the route from the copy.
        as_get = {**scope, "method": "GET"}
        try:
            await super().__call__(as_get, receive, send)
        finally:
            scope["route"] = as_get.get("route")

    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            openapi.complete(super().openapi(), self.routes)
        return super().openapi()


async def _serve_document(request: Request) -> Response:
    """Answer with the OpenAPI document. This is the only route that needs no key."""
    return JSONResponse(request.app.openapi())


async def _report_routing_error(request: Request, error: HTTPException) -> Response:
    """Answer a request for an unknown path, or with a method that its path does not have."""
    if error.status_code == 405:
        error = HTTPException(405, headers={"Allow": ", ".join(_allowed_methods(request))})
    return error_response(error)


def _allowed_methods(request: Request) -> list[str]:
    """List the methods of all routes with the request's path. FastAPI would name only those of the first."""
    methods: set[str] = set()
    for route in iter_route_contexts(request.app.routes):
        if route.path == request.scope["route"].path:
            methods.update(route.methods or ())
    if "GET" in methods:
        methods.add("HEAD")
    return sorted(methods)


async def _report_bad_parameter(request: Request, error: RequestValidationError) -> Response:
    """Answer with 400 and the name of the first bad parameter, where FastAPI would answer 422."""
    problem = error.errors()[0]
    source, *location = problem["loc"]
    return error_response(InvalidError(describe_problem(location, problem["msg"], f"The {source}")))
