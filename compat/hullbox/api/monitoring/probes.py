"""Answers the probes of liveness and readiness."""

from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router

from hullbox.api.errors import error_response
from hullbox.domain.errors import UnavailableError


def probes(why_unready: Callable[[], str | None]) -> Router:
    """Return an application that serves /livez and /readyz. It is ready while `why_unready` returns None."""

    async def liveness(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def readiness(request: Request) -> Response:
        if reason := why_unready():
            return error_response(UnavailableError(reason))
        return JSONResponse({"status": "ok"})

    return Router([Route("/livez", liveness), Route("/readyz", readiness)], redirect_slashes=False)
