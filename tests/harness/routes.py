"""Lists every route of both APIs and of envd, from the applications themselves."""

from functools import cache
from unittest import mock

from fastapi.routing import iter_route_contexts

from hullbox.api.app import ApiApp
from hullbox.e2b.envd.app import EnvdApp
from hullbox.e2b.rest.router import rest_router


@cache
def all_routes():
    """Each is a method and a pattern, as in `GET /v1/sandboxes/{id}`. This has those that OpenAPI leaves out too."""
    routes = [context.original_route for context in iter_route_contexts(ApiApp(engine=None, domain="").routes)]
    routes += [*rest_router(mock.Mock(), "", None).routes, *EnvdApp(mock.Mock()).router.routes]
    return sorted({f"{method} {route.path_format}" for route in routes for method in route.methods - {"HEAD"}})
