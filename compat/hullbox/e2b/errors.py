"""Typed errors as E2B clients expect to see them."""

import html
import logging
import re
from collections.abc import Mapping
from typing import Any

from connectrpc.code import Code as RpcCode
from connectrpc.errors import ConnectError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import Receive, Scope, Send

from hullbox.agent_client.connection import AgentError
from hullbox.agent_client.ports import PortClosedError
from hullbox.domain import errors
from hullbox.e2b.dispatch import RPC_PREFIXES, ToPort
from hullbox.guest.protocol import Code, RefusedError
from hullbox.web.proxy import UpstreamError

log = logging.getLogger(__name__)

# Newer clients tell these two 502s apart by their words.
SANDBOX_GONE = "The sandbox was not found"
PORT_CLOSED = "The sandbox is running but port is not open"
# Newer clients add these words when a connection breaks and the sandbox is gone, and programs match on them.
_GONE_IN_FLIGHT = "The sandbox was killed or reached its end of life while the request was in flight"
# Frameworks wait and retry after a 429 only if its message has these words.
_AT_LIMIT = "You have reached the maximum number of concurrent"
_QUOTAS_OF_SANDBOXES = ("sandboxes", "running_sandboxes", "vcpus", "memory_mib")

_E2B_ROUTES = re.compile(
    r"(/v\d)?/(sandboxes/[^/]+/.|(snapshots|templates|volumes|volumecontent|teams)\b)"
    r"|/files/"
)
_OF_ERROR: dict[type[Exception], tuple[int, RpcCode]] = {
    errors.TooLargeError: (413, RpcCode.RESOURCE_EXHAUSTED),
    errors.KeyReusedError: (422, RpcCode.INVALID_ARGUMENT),
    errors.TooManyBuildsError: (429, RpcCode.RESOURCE_EXHAUSTED),
    errors.InvalidError: (400, RpcCode.INVALID_ARGUMENT),
    errors.UnauthenticatedError: (401, RpcCode.UNAUTHENTICATED),
    errors.ForbiddenError: (403, RpcCode.PERMISSION_DENIED),
    errors.NotFoundError: (404, RpcCode.NOT_FOUND),
    errors.ConflictError: (409, RpcCode.FAILED_PRECONDITION),
    errors.NoCapacityError: (429, RpcCode.RESOURCE_EXHAUSTED),
    errors.NoSpaceError: (507, RpcCode.RESOURCE_EXHAUSTED),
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


def refuse_unsupported(options: dict[str, object]) -> None:
    for name, used in options.items():
        if used:
            raise errors.InvalidError(f"This server does not support the option {name}")


def _message(error: Exception) -> str:
    """Return our own message, after E2B's words for the same failure where clients match on those."""
    if isinstance(error, errors.TagNotFoundError):
        return f"tag '{error.tag}' does not exist for template '{error.name}'. {error}"
    if isinstance(error, errors.TooManyBuildsError):
        return f"{_AT_LIMIT} template builds. {error}"
    if isinstance(error, errors.QuotaError) and error.quota_name in _QUOTAS_OF_SANDBOXES:
        return f"{_AT_LIMIT} sandboxes and template builds. {error}"
    if isinstance(error, errors.NoRoomForVmError):
        return f"{_AT_LIMIT} sandboxes that this server has room for. {error}"
    return str(error)


def _classify(error: Exception) -> tuple[int, RpcCode, str]:
    # Text from a guest or a client may hold lone surrogates, which no reply can carry.
    message = _message(error).encode(errors="replace").decode()
    if isinstance(error, RefusedError):
        return *_OF_REFUSAL[error.code], message
    if isinstance(error, ClientDisconnect):
        return 400, RpcCode.CANCELED, "The request was cut short"
    if isinstance(error, HTTPException):
        return error.status_code, RpcCode.UNKNOWN, error.detail
    for kind, statuses in _OF_ERROR.items():
        if isinstance(error, kind):
            return *statuses, message
    log.error("A request failed", exc_info=error)
    return 500, RpcCode.INTERNAL, "Internal error. The server's log has the cause."


def error_body(error: Exception) -> dict[str, Any]:
    status, _, message = _classify(error)
    return {"code": status, "message": message}


def http_error(error: Exception) -> JSONResponse:
    status = (body := error_body(error))["code"]
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if status in (429, 503):
        headers["Retry-After"] = "1"
    return JSONResponse(body, status, headers)


def sandbox_error(error: Exception, target: ToPort, headers: Mapping[str, str]) -> Response:
    """For a sandbox's own routes and ports. A dead one is 502, since 404 would be read as a missing file."""
    body: dict[str, object] = {"sandboxId": target.sandbox_id, "code": 502}
    if isinstance(error, errors.SandboxNotFoundError):
        body |= {"sandboxId": error.sandbox_id, "message": SANDBOX_GONE}
    elif isinstance(error, PortClosedError | UpstreamError):
        body |= {"message": PORT_CLOSED if isinstance(error, PortClosedError) else str(error), "port": target.port}
    elif isinstance(error, errors.ForbiddenError):
        body |= {"message": str(error), "code": 403}
    else:
        return http_error(error)
    status = 403 if body["code"] == 403 else 502
    if "text/html" not in headers.get("accept", ""):
        return JSONResponse(body, status)
    title, where = html.escape(str(body["message"])), html.escape(f"Sandbox {body['sandboxId']}, port {target.port}")
    page = f'<!doctype html><meta name="color-scheme" content="light dark"><title>{title}</title><h1>{title}</h1>'
    return HTMLResponse(f"{page}<p>{where}</p>", status)


async def no_route(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["path"].startswith(RPC_PREFIXES):
        body = {"code": "unimplemented", "message": f"This server has no method {scope['path'][:200]}"}
        await JSONResponse(body, 404)(scope, receive, send)
        return
    # Clients read a 404 on one of E2B's routes as "no such sandbox" or "no such file".
    if _E2B_ROUTES.match(scope["path"]):
        raise errors.InvalidError(f"This server does not support {scope['method']} {scope['path'][:200]}")
    raise HTTPException(404, f"This server has no route {scope['method']} {scope['path'][:200]}")


def rpc_error(error: Exception) -> ConnectError:
    if isinstance(error, ConnectError):
        return error
    if isinstance(error, errors.SandboxNotFoundError):
        return ConnectError(RpcCode.UNAVAILABLE, f"{SANDBOX_GONE}. {_GONE_IN_FLIGHT}")
    return ConnectError(*_classify(error)[1:])
