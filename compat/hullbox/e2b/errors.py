"""Typed errors as E2B clients expect to see them."""

import logging

from connectrpc.code import Code as RpcCode
from connectrpc.errors import ConnectError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from hullbox.agent.connection import AgentError
from hullbox.domain import errors
from hullbox.guest.protocol import Code, RefusedError

log = logging.getLogger(__name__)

# Newer clients tell a dead sandbox from other 502s by the words "was not found".
SANDBOX_GONE = "The sandbox was not found"

_OF_ERROR: dict[type[Exception], tuple[int, RpcCode]] = {
    errors.TooLargeError: (413, RpcCode.RESOURCE_EXHAUSTED),
    errors.InvalidError: (400, RpcCode.INVALID_ARGUMENT),
    errors.UnauthenticatedError: (401, RpcCode.UNAUTHENTICATED),
    errors.NotFoundError: (404, RpcCode.NOT_FOUND),
    errors.ConflictError: (409, RpcCode.FAILED_PRECONDITION),
    errors.NoCapacityError: (429, RpcCode.RESOURCE_EXHAUSTED),
    errors.UnavailableError: (503, RpcCode.UNAVAILABLE),
    # Not 502, which would tell the client that the sandbox is gone.
    AgentError: (500, RpcCode.INTERNAL),
    errors.HullboxError: (500, RpcCode.INTERNAL),
}
_OF_REFUSAL = {
    Code.NOT_FOUND: (404, RpcCode.NOT_FOUND),
    Code.EXISTS: (409, RpcCode.ALREADY_EXISTS),
    Code.INVALID: (400, RpcCode.INVALID_ARGUMENT),
    Code.UNKNOWN_USER: (401, RpcCode.UNAUTHENTICATED),
    Code.NO_SPACE: (507, RpcCode.INTERNAL),
    Code.EXHAUSTED: (429, RpcCode.RESOURCE_EXHAUSTED),
    Code.FAILED: (500, RpcCode.INTERNAL),
}


def _classify(error: Exception) -> tuple[int, RpcCode, str]:
    # Text from a guest or a client may hold lone surrogates, which no reply can carry.
    message = str(error).encode(errors="replace").decode()
    if isinstance(error, RefusedError):
        return *_OF_REFUSAL[error.code], message
    if isinstance(error, HTTPException):
        return error.status_code, RpcCode.UNKNOWN, error.detail
    for kind, statuses in _OF_ERROR.items():
        if isinstance(error, kind):
            return *statuses, message
    log.error("A request failed", exc_info=error)
    return 500, RpcCode.INTERNAL, "Internal error. The server's log has the cause."


def http_error(error: Exception) -> JSONResponse:
    status, _, message = _classify(error)
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if status in (429, 503):
        headers["Retry-After"] = "1"
    return JSONResponse({"code": status, "message": message}, status, headers)


def sandbox_gone(sandbox_id: str) -> JSONResponse:
    """What a sandbox's own routes answer. A 404 there would be read as a missing file."""
    return JSONResponse({"sandboxId": sandbox_id, "message": SANDBOX_GONE, "code": 502}, 502)


def rpc_error(error: Exception) -> ConnectError:
    if isinstance(error, ConnectError):
        return error
    if isinstance(error, errors.SandboxNotFoundError):
        return ConnectError(RpcCode.UNAVAILABLE, SANDBOX_GONE)
    return ConnectError(*_classify(error)[1:])
