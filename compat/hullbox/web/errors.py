"""Gives every error its status, for both APIs, and turns an error that a handler raises into a reply.

To give a new error class a status of its own, add a row to `_STATUSES`. Without one, it has that of its base class.
`api.errors` and `e2b.errors` only put the result into their own shapes.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hullbox.domain import errors
from hullbox.guest.protocol import Code, RefusedError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Status:
    """Says how each API reports one kind of error."""

    http: int
    code: str
    """This is the `code` in the native API's error body."""
    rpc_code: str
    """This is the code in the Connect protocol, which E2B's clients use for commands and files."""
    e2b_http: int | None = None
    """E2B's routes answer with this HTTP status, where it differs."""


@dataclass(frozen=True)
class Failure:
    """Holds what a client may be told about an error."""

    status: Status
    message: str


_INTERNAL = Status(500, "failed", "internal")
_STATUSES: dict[type[Exception] | Code, Status] = {
    errors.InvalidError: Status(400, "invalid", "invalid_argument"),
    errors.TooLargeError: Status(413, "too_large", "resource_exhausted"),
    errors.KeyReusedError: Status(422, "key_reused", "invalid_argument", e2b_http=409),
    errors.TooManyBuildsError: Status(400, "invalid", "resource_exhausted", e2b_http=429),
    errors.TooManyCredentialsError: Status(400, "invalid", "resource_exhausted", e2b_http=409),
    errors.UnauthenticatedError: Status(401, "unauthenticated", "unauthenticated"),
    errors.ForbiddenError: Status(403, "forbidden", "permission_denied"),
    errors.NotFoundError: Status(404, "not_found", "not_found"),
    errors.SandboxStoppedError: Status(409, "conflict", "not_found", e2b_http=404),
    errors.ConflictError: Status(409, "conflict", "failed_precondition"),
    errors.UnknownOutcomeError: Status(409, "conflict", "failed_precondition", e2b_http=422),
    errors.UnusableSnapshotError: Status(409, "unusable_snapshot", "failed_precondition"),
    errors.NoCapacityError: Status(429, "no_capacity", "resource_exhausted"),
    errors.QuotaError: Status(429, "over_quota", "resource_exhausted"),
    errors.NoSpaceError: Status(507, "no_space", "resource_exhausted"),
    errors.UnavailableError: Status(503, "unavailable", "unavailable"),
    # This row covers a broken agent too. A 502 would tell E2B's clients that the sandbox is gone.
    errors.HullboxError: _INTERNAL,
    ClientDisconnect: Status(400, "invalid", "canceled"),
    # These are the codes with which the agent in a guest refuses an operation.
    Code.NOT_FOUND: Status(404, "not_found", "not_found"),
    Code.EXISTS: Status(409, "conflict", "already_exists"),
    Code.INVALID: Status(400, "invalid", "invalid_argument"),
    Code.UNKNOWN_USER: Status(400, "invalid", "unauthenticated", e2b_http=401),
    Code.NO_SPACE: Status(507, "no_space", "internal"),
    Code.EXHAUSTED: Status(429, "no_capacity", "resource_exhausted"),
    Code.FAILED: _INTERNAL,
}


def classify(error: Exception, wording: Callable[[Exception], str] = str) -> Failure:
    """Find an error's status, and let `wording` write its message.

    An error that is not in the table is a bug. It is logged, and the client learns nothing about it.
    """
    if isinstance(error, HTTPException):
        code = "not_found" if error.status_code == 404 else "invalid"
        return Failure(Status(error.status_code, code, "unknown"), error.detail)
    status = _find_status(error)
    if status is None:
        log.error("A request failed", exc_info=error)
        return Failure(_INTERNAL, "Internal error. The server's log has the cause.")
    # Text from a guest or a client may hold lone surrogates, which no reply can carry.
    return Failure(status, wording(error).encode(errors="replace").decode())


def _find_status(error: Exception) -> Status | None:
    if isinstance(error, RefusedError):
        return _STATUSES[error.code]
    for error_class in type(error).__mro__:
        if error_class in _STATUSES:
            return _STATUSES[error_class]
    return None


def error_headers(error: Exception, http_status: int) -> dict[str, str]:
    """Return the headers of the reply that reports an error."""
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if http_status in (429, 503):
        headers["Retry-After"] = "1"
    return headers


class ErrorMiddleware:
    """Answers with the reply that `make_reply` returns whenever the application raises an error."""

    def __init__(self, app: ASGIApp, make_reply: Callable[[Exception], ASGIApp]) -> None:
        self._app = app
        self._make_reply = make_reply

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        has_started = False

        async def send_and_remember(message: Message) -> None:
            nonlocal has_started
            has_started = True
            await send(message)

        try:
            await self._app(scope, receive, send_and_remember)
        except Exception as error:
            reply = self._make_reply(error)  # This also logs the error if it is a bug.
            # Once a reply has begun, leaving it unfinished is the only way to tell the client.
            if not has_started:
                await reply(scope, receive, send)
