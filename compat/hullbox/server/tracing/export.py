"""Sets up OpenTelemetry's SDK, and sends finished spans to the collector from a thread of their own."""

import logging
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.sampling import ParentBased, TraceIdRatioBased
from opentelemetry.trace import Tracer

log = logging.getLogger(__name__)
MAX_QUEUED_SPANS = 8192
MAX_BATCH_SPANS = 512
EXPORT_INTERVAL_MILLISECONDS = 1000
EXPORT_TIMEOUT_SECONDS = 10
SHUTDOWN_SECONDS = 2
_PATH = "/v1/traces"


@contextmanager
def exporting(endpoint: str, service_name: str, sample_ratio: float) -> Iterator[Tracer]:
    """Yield a tracer whose spans go to the collector at that URL, over OTLP/HTTP."""
    exporter = _Exporter(endpoint.removesuffix(_PATH) + _PATH)
    _remove_header_variables()
    attributes = {"service.name": service_name, "service.version": version("hullbox"), "host.name": os.uname().nodename}
    provider = TracerProvider(
        sampler=ParentBased(TraceIdRatioBased(sample_ratio)),
        resource=Resource.create(attributes),
        shutdown_on_exit=False,
    )
    # A full queue drops its oldest span, and never makes a request wait.
    queue = BatchSpanProcessor(
        exporter,
        max_queue_size=MAX_QUEUED_SPANS,
        schedule_delay_millis=EXPORT_INTERVAL_MILLISECONDS,
        max_export_batch_size=MAX_BATCH_SPANS,
    )
    provider.add_span_processor(queue)
    exporter_log = logging.getLogger(OTLPSpanExporter.__module__)
    exporter_log.addFilter(exporter.keep_out_of_log)
    try:
        yield provider.get_tracer("hullbox")
    finally:
        # The SDK would wait 30 s for a dead collector.
        sending_the_rest = threading.Thread(target=provider.shutdown, name="send the last spans", daemon=True)
        sending_the_rest.start()
        sending_the_rest.join(SHUTDOWN_SECONDS)
        exporter_log.removeFilter(exporter.keep_out_of_log)


def _remove_header_variables() -> None:
    """Hide the collector's token, which the exporter has read by now, from the programs that we start."""
    for name in ("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"):
        os.environ.pop(name, None)


class _Exporter(OTLPSpanExporter):
    """Logs one line when the collector stops taking spans, instead of one for each attempt."""

    def __init__(self, url: str) -> None:
        super().__init__(url, timeout=EXPORT_TIMEOUT_SECONDS)
        self._first_complaint = ""
        self._is_failing = False

    def keep_out_of_log(self, record: logging.LogRecord) -> bool:
        """Filter the base class's log, and remember the first message of each export as its cause."""
        self._first_complaint = self._first_complaint or record.getMessage()
        return False

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self._first_complaint = ""
        result = super().export(spans)
        has_failed = result != SpanExportResult.SUCCESS
        if has_failed and not self._is_failing:
            log.warning("Traces are dropped until the collector takes them again: %s", self._first_complaint)
        elif self._is_failing and not has_failed:
            log.info("The collector takes traces again")
        self._is_failing = has_failed
        return result
