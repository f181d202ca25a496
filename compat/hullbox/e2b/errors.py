"""Puts errors into the shapes and the words that E2B's clients expect. Their statuses come from `hullbox.web.errors`.

Clients and frameworks match on the wording here, so it must stay exactly as it is.
"""

import html
import re
from collections.abc import Mapping
from typing import Any

from connectrpc.code import Code as RpcCode
from connectrpc.errors import ConnectError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.types import Receive, Scope, Send

from hullbox.agent_client.ports import PortClosedError
from hullbox.domain import errors
from hullbox.domain.sandboxes.sizes import SizeError
from hullbox.e2b.dispatch import RPC_PREFIXES, ToPort
from hullbox.web.errors import classify, error_headers
from hullbox.web.proxy import UpstreamError

# Newer clients tell these two 502s apart by their words.
SANDBOX_GONE = "The sandbox was not found"
PORT_CLOSED = "The sandbox is running but port is not open"
# Newer clients add these words when a connection breaks and the sandbox is gone, and programs match on them.
_GONE_IN_FLIGHT = "The sandbox was killed or reached its end of life while the request was in flight"
# Frameworks wait and retry after a 429 only if its message has these words.
_AT_LIMIT = "You have reached the maximum number of concurrent"

# Each of these is a format string, in which `{error}` is our own message.
_WORDING: dict[type[Exception], str] = {
    errors.TagNotFoundError: "tag '{error.tag}' does not exist for template '{error.name}'. {error}",
    errors.TooManyBuildsError: _AT_LIMIT + " template builds. {error}",
    errors.QuotaError: _AT_LIMIT + " sandboxes and template builds. {error}",
    errors.NoRoomForVmError: _AT_LIMIT + " sandboxes that this server has room for. {error}",
    ClientDisconnect: "The request was cut short",
}
# Programs tell failures of one status apart by `error_code`. These are format strings too.
_ERROR_CODES: dict[type[Exception], str] = {
    errors.KeyReusedError: "idempotency_request_mismatch",
    errors.UnknownOutcomeError: "idempotency_outcome_unknown",
    errors.TooManyCredentialsError: "secret_limit_reached",
}
# A refused size is reported under E2B's name for its field. That of a sandbox also has an `error_code`.
_SIZE_FIELDS = {
    "vcpus": "cpuCount",
    "memory_mib": "memoryMB",
    "max_vcpus": "maxCpuCount",
    "max_memory_mib": "maxMemoryMB",
    "min_free_disk_mib": "minFreeDiskMb",
}
_SIZE_CODE_PREFIXES = {"vcpus": "sandbox_cpu_count", "memory_mib": "sandbox_memory"}
# Waiting can free only these quotas, so the others do not get E2B's words.
_SANDBOX_QUOTAS = ("sandboxes", "running_sandboxes", "vcpus", "memory_mib")

# These paths are E2B's, whether or not this server has a route for them.
_E2B_PATHS = re.compile(
    r"(/v\d)?/(sandboxes/[^/]+/.|(snapshots|templates|volumes|volumecontent|teams)\b)"
    r"|/files/|/(admin|clusters|nodes|unstable)(/|$)"
)
# E2B takes a login's token on these paths, and no API key.
_LOGIN_PATHS = re.compile(r"/teams$|/(api-keys|access-tokens)(/|$)")


def _wording(error: Exception) -> str:
    """Return our own message, after E2B's words for the same failure where clients match on those."""
    if isinstance(error, errors.QuotaError) and error.quota_name not in _SANDBOX_QUOTAS:
        return str(error)
    if isinstance(error, SizeError):
        return f"{_SIZE_FIELDS.get(error.field, error.field)}: {error.cause}"
    for error_class, wording in _WORDING.items():
        if isinstance(error, error_class):
            return wording.format(error=error)
    return str(error)


def error_body(error: Exception) -> dict[str, Any]:
    """Describe an error as E2B's REST routes do. Its `code` is the HTTP status, and some also have an `error_code`."""
    failure = classify(error, _wording)
    body = {"code": failure.status.e2b_http or failure.status.http, "message": failure.message}
    if isinstance(error, SizeError) and error.field in _SIZE_CODE_PREFIXES:
        return body | {"error_code": f"{_SIZE_CODE_PREFIXES[error.field]}_{error.refusal}"}
    for error_class, error_code in _ERROR_CODES.items():
        if isinstance(error, error_class):
            return body | {"error_code": error_code.format(error=error)}
    return body


def error_response(error: Exception) -> JSONResponse:
    body = error_body(error)
    return JSONResponse(body, body["code"], error_headers(error, body["code"]))


def rpc_error(error: Exception) -> ConnectError:
    """Describe an error as envd's Connect services do."""
    if isinstance(error, ConnectError):
        return error
    if isinstance(error, errors.SandboxNotFoundError):
        return ConnectError(RpcCode.UNAVAILABLE, f"{SANDBOX_GONE}. {_GONE_IN_FLIGHT}")
    failure = classify(error, _wording)
    return ConnectError(RpcCode(failure.status.rpc_code), failure.message)


def sandbox_error_response(error: Exception, target: ToPort, request_headers: Mapping[str, str]) -> Response:
    """Report an error of a request to envd or to a sandbox's port, as a page if a browser has sent it.

    A sandbox that is gone is 502, since clients would read 404 as a missing file.
    """
    body: dict[str, Any] = {"sandboxId": target.sandbox_id, "code": 502}
    if isinstance(error, errors.SandboxNotFoundError):
        body.update(sandboxId=error.sandbox_id, message=SANDBOX_GONE)
    elif isinstance(error, PortClosedError):
        body.update(message=PORT_CLOSED, port=target.port)
    elif isinstance(error, UpstreamError):
        body.update(message=str(error), port=target.port)
    elif isinstance(error, errors.ForbiddenError):
        body.update(message=str(error), code=403)
    else:
        return error_response(error)
    if "text/html" not in request_headers.get("accept", ""):
        return JSONResponse(body, body["code"])
    title = html.escape(body["message"])
    location = html.escape(f"Sandbox {body['sandboxId']}, port {target.port}")
    head = f'<!doctype html><meta name="color-scheme" content="light dark"><title>{title}</title>'
    return HTMLResponse(f"{head}<h1>{title}</h1><p>{location}</p>", body["code"])


async def no_route(scope: Scope, receive: Receive, send: Send) -> None:
    """Answer a request that matches no route."""
    method = scope["method"]
    path = scope["path"]
    if path.startswith(RPC_PREFIXES):
        body = {"code": "unimplemented", "message": f"This server has no method {path[:200]}"}
        await JSONResponse(body, 404)(scope, receive, send)
        return
    if _LOGIN_PATHS.match(path):
        raise errors.InvalidError(
            f"This server does not support {method} {path[:200]}, which needs a login to E2B. "
            "Manage API keys with `hullbox keys`, and teams with `hullbox teams`."
        )
    # Clients read a 404 on one of E2B's routes as "no such sandbox" or "no such file".
    if _E2B_PATHS.match(path):
        raise errors.InvalidError(f"This server does not support {method} {path[:200]}")
    raise HTTPException(404, f"This server has no route {method} {path[:200]}")
