"""Gives every request an id, a line in the log, metrics, and time to finish when the server stops."""

import asyncio
import logging
import re
import secrets
import time
from collections.abc import Callable
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hullbox.domain.sandboxes.sandbox import SANDBOX_ID
from hullbox.domain.team import ApiKey
from hullbox.engine.actions.notes import note
from hullbox.web.log_fields import request_log_fields

log = logging.getLogger(__name__)
_CLIENT_REQUEST_ID = re.compile(r"[A-Za-z0-9_.:-]{1,128}")
_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}
QUIET_ROUTES = ("/health", "/livez", "/readyz")
_STATUS_WITHOUT_REPLY = 499
PORT_ROUTE = "(port)"
"""This route stands for any request to a sandbox's port, whose path is the user's and may hold a secret."""

Observer = Callable[[str, str, int, float], None]
"""An observer is told each request's method, route and status, and the seconds until its reply began."""


def add_log_fields(**fields: str) -> None:
    """Add fields to every later log line of the current request."""
    log_fields = request_log_fields.get()
    if log_fields is not None:
        log_fields.update(fields)


def log_caller(key: ApiKey, id_in_path: str) -> None:
    """Add the caller to the current request's log lines. An id in the path is noted only if it is a sandbox's."""
    add_log_fields(team=key.team_name, key_id=key.id)
    if SANDBOX_ID.fullmatch(id_in_path):
        add_log_fields(sandbox_id=id_in_path)
        note("sandbox", id=id_in_path)


class RequestTracker:
    """Wraps an ASGI application, and tracks each request from its arrival to its end."""

    def __init__(self, app: ASGIApp, observe: Observer, level: int) -> None:
        self._app = app
        self._observe = observe
        self._log_level = level
        # There is one event for each request that a shutdown should wait for. It is set when the wait may end.
        self._unfinished: set[asyncio.Event] = set()

    async def wait_for_requests(self, timeout_seconds: float) -> None:
        """Wait for the requests that are under way, but not for streams, which may never end."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                for finished in list(self._unfinished):
                    await finished.wait()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started_at = time.monotonic()
        status = _STATUS_WITHOUT_REPLY
        seconds_to_reply = 0.0
        request_id = _request_id(scope)
        log_fields = {"request_id": request_id}
        finished = asyncio.Event()
        self._unfinished.add(finished)

        async def send_and_track(message: Message) -> None:
            nonlocal status, seconds_to_reply
            if message["type"] == "http.response.start":
                status = message["status"]
                seconds_to_reply = time.monotonic() - started_at
                headers = message.get("headers", [])
                if log_fields.get("route") != PORT_ROUTE:
                    message["headers"] = [*headers, (b"x-request-id", request_id.encode())]
                is_stream = not any(name.lower() == b"content-length" for name, _ in headers)
                if is_stream:
                    self._stop_waiting_for(finished)
            await send(message)

        token = request_log_fields.set(log_fields)
        try:
            await self._app(scope, receive, send_and_track)
        finally:
            self._stop_waiting_for(finished)
            method, route = method_of(scope), route_of(scope, log_fields)
            log_fields.pop("route", None)
            self._record(method, route, status, seconds_to_reply or time.monotonic() - started_at)
            request_log_fields.reset(token)

    def _stop_waiting_for(self, finished: asyncio.Event) -> None:
        finished.set()
        self._unfinished.discard(finished)

    def _record(self, method: str, route: str, status: int, seconds: float) -> None:
        self._observe(method, route, status, seconds)
        level = logging.DEBUG if route in QUIET_ROUTES else self._log_level
        if log.isEnabledFor(level):
            fields = {"method": method, "route": route, "status": status, "duration_ms": round(seconds * 1000, 1)}
            log.log(level, "%s %s %d", method, route, status, extra={"log_fields": fields})


def method_of(scope: Scope) -> str:
    return str(scope["method"]) if scope["method"] in _METHODS else "OTHER"


def route_of(scope: Scope, log_fields: dict[str, str]) -> str:
    """Return a served request's route. Never record its path or query, where a careless client may have put a key."""
    return log_fields.get("route") or str(getattr(scope.get("route"), "path_format", "(unknown)"))


def _request_id(scope: Scope) -> str:
    """Return the client's own id for the request if that is safe to log, or else a new one."""
    client_id = Headers(scope=scope).get("x-request-id", "")
    return client_id if _CLIENT_REQUEST_ID.fullmatch(client_id) else secrets.token_hex(8)
