"""Typed errors as the native API reports them."""

import logging

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from hullbox.domain import errors

log = logging.getLogger(__name__)

_OF_ERROR: dict[type[Exception], tuple[int, str]] = {
    errors.TooLargeError: (413, "too_large"),
    errors.InvalidError: (400, "invalid"),
    ClientDisconnect: (400, "invalid"),
    errors.UnauthenticatedError: (401, "unauthenticated"),
    errors.ForbiddenError: (403, "forbidden"),
    errors.NotFoundError: (404, "not_found"),
    errors.UnusableSnapshotError: (409, "unusable_snapshot"),
    errors.ConflictError: (409, "conflict"),
    errors.NoCapacityError: (429, "no_capacity"),
    errors.NoSpaceError: (507, "no_space"),
    errors.UnavailableError: (503, "unavailable"),
    errors.HullboxError: (500, "failed"),
}


def http_error(error: Exception) -> JSONResponse:
    message, headers = str(error).encode(errors="replace").decode(), {}
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, dict(error.headers or {})
        code = "not_found" if status == 404 else "invalid"
    elif known := [answer for kind, answer in _OF_ERROR.items() if isinstance(error, kind)]:
        status, code = known[0]
    else:
        log.error("A request failed", exc_info=error)
        status, code, message = 500, "failed", "Internal error. The server's log has the cause."
    if status in (429, 503):
        headers["Retry-After"] = "1"
    return JSONResponse({"code": code, "message": message}, status, headers)
