"""Gives each request that changes something one record in the action log, before the client learns the result."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property

from pydantic import BaseModel
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hullbox.domain.actions import ActionRecord, Actor, Result, new_action_id, safe_text
from hullbox.engine.actions.notes import ActionNotes, Facts, current_notes
from hullbox.engine.actions.service import ActionLog
from hullbox.web.actions.routes import OTHER_ROUTE, RULES
from hullbox.web.actions.rules import Rule, Values
from hullbox.web.log_fields import request_log_fields
from hullbox.web.source_address import source_address

_CALLER_REFUSED = (401, 403)
_REFUSED = (*_CALLER_REFUSED, 404, 429)
_CREATED = 201
_CLIENT_GONE = 400
_UNAVAILABLE = 503


def note_body(body: BaseModel) -> None:
    """Note the current request's validated body, of which its rule may record some fields."""
    if isinstance(request := current_notes.get(), _RecordedRequest):
        request.body = body


class ActionMiddleware:
    """Wraps an API's application, which must answer errors itself and leave the matched route in the scope."""

    def __init__(self, app: ASGIApp, action_log: ActionLog) -> None:
        self._app = app
        self._log = action_log

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = _RecordedRequest(self._log, scope, receive, send)
        token = current_notes.set(request)
        try:
            await self._app(scope, request.receive, request.send)
        finally:
            current_notes.reset(token)
            request.end()


class _RecordedRequest(ActionNotes):
    """Stands between the server and the application for one request, and makes its record."""

    def __init__(self, action_log: ActionLog, scope: Scope, receive: Receive, send: Send) -> None:
        super().__init__()
        self._log = action_log
        self._scope = scope
        self._receive = receive
        self._send = send
        # A request without a peer comes from one of the MCP server's tools, in the context of the real client's.
        outer = None if "client" in scope else current_notes.get()
        self._mcp_request = outer if isinstance(outer, _RecordedRequest) else None
        self._request_id = (request_log_fields.get() or {}).get("request_id")
        self._status: int | None = None
        self._held_start: Message | None = None
        self._has_client_gone = False
        self._record: ActionRecord | None = None
        self.body: BaseModel | None = None

    async def receive(self) -> Message:
        message = await self._receive()
        self._has_client_gone |= message["type"] == "http.disconnect"
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self._status = message["status"]
            if rule := RULES.get(self._route()):
                if Headers(raw=list(message.get("headers", []))).get("content-type") == "application/json":
                    self._held_start = message  # The body may have the id of what was made.
                    return
                await self._store(rule, b"")
        elif self._held_start:
            start, self._held_start = self._held_start, None
            await self._store(RULES[self._route()], message.get("body", b""))
            await self._send(start)
        await self._send(message)

    def end(self) -> None:
        """Record a request that was cancelled, or that a route without an action has refused. This never waits."""
        route = self._route()
        if self._record is None and route and (route in RULES or self._status in _CALLER_REFUSED):
            self._record = self._make_record(RULES.get(route, OTHER_ROUTE), self._result(), self._status)
            self._log.record_soon(self._record)
        if self._record is None or self._record.result != Result.INTERRUPTED:
            self.body = None  # It may hold a secret, and the tasks that this request has started keep these notes.

    def add(self, kind: str, facts: Facts) -> None:
        """Note a fact. The engine finishes some changes after their client has gone, and the record then gains it."""
        is_new = kind not in self.facts
        super().add(kind, facts)
        if is_new and self.key and self._record and self._record.result == Result.INTERRUPTED:
            self._record = self._make_record(RULES[self._route()], Result.INTERRUPTED, None)
            self._log.record_soon(self._record)

    def record_of_create(self, sandbox: Facts) -> ActionRecord | None:
        rule = RULES.get(self._route())
        if rule is None or rule.action != "sandbox.create" or self._record is not None:
            return None
        return self._make_record(rule, Result.SUCCEEDED, _CREATED, noted={"new_sandbox": sandbox})

    async def _store(self, rule: Rule, reply_body: bytes) -> None:
        result = self._result()
        reply = None
        if result == Result.SUCCEEDED:
            with suppress(ValueError):
                reply = json.loads(reply_body)
        self._record = record = self._make_record(rule, result, self._status, reply=reply)
        if record.is_refusal or record.status == _UNAVAILABLE:  # It may be the database that is unavailable.
            self._log.record_soon(record)
        elif record != self.stored:
            await self._log.record(record)

    @cached_property
    def _id_and_time(self) -> tuple[str, datetime]:
        """Every version of the record has these of the first, so that a later one replaces it."""
        return new_action_id(), datetime.now(UTC)

    def _route(self) -> str:
        path = getattr(self._scope.get("route"), "path_format", None)
        return f"{self._scope['method']} {path}" if path else ""

    def _result(self) -> Result:
        if self._status is None or (self._status == _CLIENT_GONE and self._has_client_gone):
            return Result.INTERRUPTED
        if self._status in _REFUSED:
            return Result.REFUSED
        return Result.SUCCEEDED if self._status < 400 else Result.FAILED

    def _make_record(
        self,
        rule: Rule,
        result: Result,
        status: int | None,
        *,
        reply: object = None,
        noted: dict[str, Facts] | None = None,
    ) -> ActionRecord:
        sources = {
            "path": self._scope.get("path_params"),
            "body": self.body,
            "reply": reply,
            "noted": noted or self.facts,
        }
        values = Values(sources, has_succeeded=result == Result.SUCCEEDED)
        target, target_name = values.target(rule.target)
        record_id, at = self._id_and_time
        actor = Actor.of(self.key) if self.key else None
        team = self.acting_team
        return ActionRecord(
            id=record_id,
            at=at,
            action=rule.action,
            result=result,
            status=None if result == Result.INTERRUPTED else status,
            actor=actor,
            team_id=team.id if team else actor.team_id if actor else None,
            team_name=team.name if team else actor.team_name if actor else None,
            source_address=source_address((self._mcp_request or self)._scope, self._log.trusted_proxies),
            request_id=safe_text(self._request_id) if self._request_id else None,
            route=self._route(),
            via_mcp=self._mcp_request is not None,
            target=target,
            target_name=target_name,
            details=values.details(rule.details),
        )
