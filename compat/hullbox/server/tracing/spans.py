"""Starts and ends spans. A span gets an error's class and never its message, which may quote a path or a command."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from hullbox.rpc.interceptors import TRACE_HEADER

SANDBOX_ID_ATTRIBUTE = "hullbox.sandbox.id"
_LATE_START_NANOSECONDS = 1_000_000_000
_PROPAGATOR = TraceContextTextMapPropagator()


def is_in_trace() -> bool:
    """Say whether the running code works for a request that is being traced.

    A task inherits the span in which it was started, and some tasks then last as long as a sandbox. So a span takes
    children only until just after its end, which still lets in what it has left to finish in the background.
    """
    parent = trace.get_current_span()
    if not isinstance(parent, ReadableSpan):
        return False
    return parent.end_time is None or time.time_ns() - parent.end_time < _LATE_START_NANOSECONDS


@contextmanager
def started(
    tracer: Tracer, name: str, kind: SpanKind = SpanKind.INTERNAL, parent: Context | None = None
) -> Iterator[Span]:
    """Yield a span that ends with the block. Its parent is the current span, unless another is given."""
    span = tracer.start_span(name, parent, kind)
    try:
        yield span
    except Exception as error:
        mark_failed(span, type(error).__name__)
        raise
    finally:
        span.end()


def as_current(span: Span) -> AbstractContextManager[Span]:
    """Make the span the parent of those that start in the block. A generator must not yield inside the block."""
    return trace.use_span(span, record_exception=False, set_status_on_exception=False)


def mark_failed(span: Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)


def parent_from(traceparent: str) -> Context | None:
    """Return the caller's span, or None if the header is not valid. `tracestate` is ignored, since it is any text."""
    parent = _PROPAGATOR.extract({TRACE_HEADER: traceparent})
    return parent if trace.get_current_span(parent).get_span_context().is_valid else None


def current_traceparent() -> str:
    headers: dict[str, str] = {}
    _PROPAGATOR.inject(headers)
    return headers[TRACE_HEADER]
