"""Carries a trace across the gRPC calls that have one request and one reply, with a span at each end."""

from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from opentelemetry.trace import Span, SpanKind, Tracer

from hullbox.domain.sandboxes.sandbox import SANDBOX_ID
from hullbox.rpc.interceptors import TRACE_HEADER
from hullbox.server.tracing import spans


class ClientSpans(grpc.aio.UnaryUnaryClientInterceptor):
    """Gives each call that is made for a traced request a span, and names that span in the call's headers."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    async def intercept_unary_unary(
        self, continuation: Callable[..., Any], client_call_details: Any, request: Any
    ) -> Any:
        if not spans.is_in_trace():
            return await continuation(client_call_details, request)
        method = client_call_details.method.decode().removeprefix("/")
        with spans.started(self._tracer, method, SpanKind.CLIENT) as span, spans.as_current(span):
            _describe(span, method, request)
            headers = grpc.aio.Metadata(
                *client_call_details.metadata or (), (TRACE_HEADER, spans.current_traceparent())
            )
            call = await continuation(client_call_details._replace(metadata=headers), request)
            try:
                await call
            except grpc.aio.AioRpcError as failure:
                spans.mark_failed(span, failure.code().name)
            # The caller awaits the call again, and gets its reply or its failure.
            return call


class ServerSpans(grpc.aio.ServerInterceptor):
    """Serves a call inside a span, if its caller has named one in the headers."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    async def intercept_service(self, continuation: Callable[..., Awaitable[Any]], handler_call_details: Any) -> Any:
        handler = await continuation(handler_call_details)
        parent = spans.parent_from(dict(handler_call_details.invocation_metadata or ()).get(TRACE_HEADER, ""))
        if parent is None or handler is None or handler.unary_unary is None:
            return handler
        method = handler_call_details.method.removeprefix("/")

        async def serve_in_span(request: object, context: object) -> object:
            with spans.started(self._tracer, method, SpanKind.SERVER, parent) as span, spans.as_current(span):
                _describe(span, method, request)
                return await handler.unary_unary(request, context)

        return grpc.unary_unary_rpc_method_handler(
            serve_in_span, handler.request_deserializer, handler.response_serializer
        )


def _describe(span: Span, method: str, request: object) -> None:
    span.set_attributes({"rpc.system.name": "grpc", "rpc.method": method})
    sandbox_id = getattr(request, "sandbox_id", "")
    if SANDBOX_ID.fullmatch(sandbox_id):
        span.set_attribute(spans.SANDBOX_ID_ATTRIBUTE, sandbox_id)
