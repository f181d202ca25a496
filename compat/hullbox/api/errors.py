"""Typed errors as the native API reports them."""

import logging

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from hullbox.api.operations import Reply
from hullbox.domain import errors
from hullbox.guest.protocol import Code, RefusedError

log = logging.getLogger(__name__)

_OF_ERROR: dict[type[Exception], tuple[int, str]] = {
    errors.TooLargeError: (413, "too_large"),
    errors.KeyReusedError: (422, "key_reused"),
    errors.InvalidError: (400, "invalid"),
    ClientDisconnect: (400, "invalid"),
    errors.UnauthenticatedError: (401, "unauthenticated"),
    errors.ForbiddenError: (403, "forbidden"),
    errors.NotFoundError: (404, "not_found"),
    errors.UnusableSnapshotError: (409, "unusable_snapshot"),
    errors.ConflictError: (409, "conflict"),
    errors.QuotaError: (429, "over_quota"),
    errors.NoCapacityError: (429, "no_capacity"),
    errors.NoSpaceError: (507, "no_space"),
    errors.UnavailableError: (503, "unavailable"),
    errors.HullboxError: (500, "failed"),
}
_OF_REFUSAL: dict[Code, type[Exception]] = {
    Code.NOT_FOUND: errors.NotFoundError,
    Code.EXISTS: errors.ConflictError,
    Code.INVALID: errors.InvalidError,
    Code.UNKNOWN_USER: errors.InvalidError,
    Code.NO_SPACE: errors.NoSpaceError,
    Code.EXHAUSTED: errors.NoCapacityError,
    Code.FAILED: errors.HullboxError,
}


class Error(Reply):
    code: str
    message: str


def explained(error: Exception) -> tuple[int, Error]:
    message = str(error).encode(errors="replace").decode()
    if isinstance(error, HTTPException):
        status, code, message = error.status_code, "not_found" if error.status_code == 404 else "invalid", error.detail
    elif isinstance(error, RefusedError):
        status, code = _OF_ERROR[_OF_REFUSAL[error.code]]
    elif known := [answer for kind, answer in _OF_ERROR.items() if isinstance(error, kind)]:
        status, code = known[0]
    else:
        log.error("A request failed", exc_info=error)
        status, code, message = 500, "failed", "Internal error. The server's log has the cause."
    return status, Error(code=code, message=message)


def http_error(error: Exception) -> JSONResponse:
    status, body = explained(error)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    return JSONResponse(body.model_dump(), status, headers | ({"Retry-After": "1"} if status in (429, 503) else {}))
