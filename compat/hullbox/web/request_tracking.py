"""What every request gets: an id, a line in the log, a count, and time to finish when the server stops."""

import asyncio
import logging
import re
import secrets
import time
from collections.abc import Callable
from contextvars import ContextVar

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hullbox.domain.sandbox import SANDBOX_ID
from hullbox.domain.team import ApiKey

log = logging.getLogger(__name__)
_GIVEN_ID = re.compile(r"[A-Za-z0-9_.:-]{1,128}")
_METHODS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}
_QUIET_ROUTES = ("/health", "/livez", "/readyz")
PORT_ROUTE = "(port)"
"""Stands for any request to a sandbox's port. Its path is the user's, and may hold a secret."""

facts: ContextVar[dict[str, str] | None] = ContextVar("facts", default=None)
"""Of the request that the running code serves. Each line of the log carries them."""
Observer = Callable[[str, str, int, float], None]
"""Takes the method, the route, the status and the seconds until the reply began."""


def note(**more: str) -> None:
    if (known := facts.get()) is not None:
        known.update(more)


def note_caller(key: ApiKey, named: str) -> None:
    """`named` is the id in the path, which is kept only if it is a sandbox's."""
    note(team=key.team_name, key_id=key.id, **({"sandbox_id": named} if SANDBOX_ID.fullmatch(named) else {}))


class Requests:
    def __init__(self, app: ASGIApp, observe: Observer, level: int) -> None:
        self._app = app
        self._observe = observe
        self._level = level
        self._finite: set[asyncio.Event] = set()

    async def settle(self, timeout_seconds: float) -> None:
        """Wait for the requests under way, but not for streams, which may never end."""
        if waits := [asyncio.create_task(one.wait()) for one in self._finite]:
            for wait in (await asyncio.wait(waits, timeout=timeout_seconds))[1]:
                wait.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given, began, status, seconds = Headers(scope=scope).get("x-request-id", ""), time.monotonic(), 499, 0.0
        known = {"request_id": given if _GIVEN_ID.fullmatch(given) else secrets.token_hex(8)}
        self._finite.add(over := asyncio.Event())

        async def marking_send(message: Message) -> None:
            nonlocal status, seconds
            if message["type"] == "http.response.start":
                status, seconds, headers = message["status"], time.monotonic() - began, message.get("headers", [])
                if known.get("route") != PORT_ROUTE:
                    message["headers"] = [*headers, (b"x-request-id", known["request_id"].encode())]
                if not any(name.lower() == b"content-length" for name, _ in headers):
                    self._end(over)
            await send(message)

        token = facts.set(known)
        try:
            await self._app(scope, receive, marking_send)
        finally:
            self._end(over)
            # The route and never the path or the query, where a careless client may have put a key.
            route = known.pop("route", None) or getattr(scope.get("route"), "path_format", "(unknown)")
            method, seconds = (
                scope["method"] if scope["method"] in _METHODS else "OTHER",
                seconds or time.monotonic() - began,
            )
            self._observe(method, route, status, seconds)
            if log.isEnabledFor(level := logging.DEBUG if route in _QUIET_ROUTES else self._level):
                own = {"method": method, "route": route, "status": status, "duration_ms": round(seconds * 1000, 1)}
                log.log(level, "%s %s %d", method, route, status, extra={"facts": own})
            facts.reset(token)

    def _end(self, over: asyncio.Event) -> None:
        over.set()
        self._finite.discard(over)


async def answering_errors(
    app: ASGIApp, answer: Callable[[Exception], ASGIApp], scope: Scope, receive: Receive, send: Send
) -> None:
    started = False

    async def tracked_send(message: Message) -> None:
        nonlocal started
        started = True
        await send(message)

    try:
        await app(scope, receive, tracked_send)
    except Exception as error:
        response = answer(error)
        # Once a reply has begun, leaving it unfinished is the only way to tell the client.
        if not started:
            await response(scope, receive, send)
