"""Gives each HTTP request a span, which continues the client's trace if there is one."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any

from opentelemetry.trace import Span, SpanKind, Tracer, format_trace_id
from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope, Send

from hullbox.rpc.interceptors import TRACE_HEADER
from hullbox.server.tracing import spans
from hullbox.web.log_fields import request_log_fields
from hullbox.web.serving import request_tracking

AppMethod = Callable[[Any, Scope, Receive, Send], Awaitable[None]]
_ATTRIBUTE_BY_LOG_FIELD = {"team": "hullbox.team", "key_id": "hullbox.key.id", "sandbox_id": spans.SANDBOX_ID_ATTRIBUTE}


def traced_app(tracer: Tracer, call: AppMethod) -> AppMethod:
    """Wrap the `__call__` of an ASGI application that runs inside the `RequestTracker`."""

    @wraps(call)
    async def call_in_span(app: object, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in request_tracking.QUIET_ROUTES:
            await call(app, scope, receive, send)
            return
        parent = spans.parent_from(Headers(scope=scope).get(TRACE_HEADER, ""))
        with spans.started(tracer, "request", SpanKind.SERVER, parent) as span, spans.as_current(span):

            async def send_and_record(message: Message) -> None:
                if message["type"] == "http.response.start":
                    _record_status(span, message["status"])
                await send(message)

            if span.is_recording():
                request_tracking.add_log_fields(trace_id=format_trace_id(span.get_span_context().trace_id))
            try:
                await call(app, scope, receive, send_and_record)
            finally:
                _describe(span, scope)

    return call_in_span


def _record_status(span: Span, status: int) -> None:
    span.set_attribute("http.response.status_code", status)
    if status >= 500:
        spans.mark_failed(span, str(status))


def _describe(span: Span, scope: Scope) -> None:
    """Name the span as the log names the request: by its route, and never by its path or query."""
    log_fields = request_log_fields.get() or {}
    method, route = request_tracking.method_of(scope), request_tracking.route_of(scope, log_fields)
    span.update_name(f"{method} {route}")
    span.set_attributes({"http.request.method": method, "http.route": route})
    for field, attribute in _ATTRIBUTE_BY_LOG_FIELD.items():
        if field in log_fields:
            span.set_attribute(attribute, log_fields[field])
