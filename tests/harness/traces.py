"""Receives traces over OTLP/HTTP, as a collector does, and decodes them with OpenTelemetry's own messages."""

import secrets
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.harness.waiting import wait_until

CLIENT_SPAN_ID = "00f067aa0ba902b7"


def new_trace(flags="01"):
    """Return a trace's id, and the header with which a client would continue it."""
    trace_id = secrets.token_hex(16)
    return trace_id, {"traceparent": f"00-{trace_id}-{CLIENT_SPAN_ID}-{flags}"}


@dataclass(frozen=True)
class Span:
    service: str
    name: str
    trace_id: str
    id: str
    parent_id: str
    attributes: dict
    has_failed: bool


def _values(attributes):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in attributes}


class Collector:
    def __init__(self, host="127.0.0.1"):
        self.spans, self.bodies, self.headers = [], [], []
        self.status = 200
        # While this is clear, the collector takes requests and does not answer them.
        self.answers = threading.Event()
        self.answers.set()
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status = collector.status if self.path == "/v1/traces" else 404
                collector.headers.append(self.headers)
                collector.answers.wait()
                if status == 200:
                    collector._receive(body)
                self.send_response(status)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer((host, 0), Handler)
        self.url = f"http://{host}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.answers.set()
        self._server.shutdown()
        self._server.server_close()

    def trace(self, trace_id):
        return [span for span in self.spans if span.trace_id == trace_id]

    def chains(self, trace_id):
        """Return each span's line of descent from the client's span, as in `api:POST /sandboxes > api:sandbox.create`.

        A span is left out until all of its ancestors have arrived.
        """
        spans = self.trace(trace_id)

        def below(parent_id):
            for span in (one for one in spans if one.parent_id == parent_id):
                label = f"{span.service.removeprefix('hullbox-')}:{span.name.rpartition('.v1.')[2]}"
                yield label
                yield from (f"{label} > {rest}" for rest in below(span.id))

        return set(below(CLIENT_SPAN_ID))

    def await_chains(self, trace_id, *chains):
        try:
            wait_until(lambda: set(chains) <= self.chains(trace_id), "the spans have arrived", 60)
        finally:
            print(*sorted(self.chains(trace_id)), sep="\n")

    def _receive(self, body):
        self.bodies.append(body)
        for process in ExportTraceServiceRequest.FromString(body).resource_spans:
            service = _values(process.resource.attributes)["service.name"]
            for span in (span for scope in process.scope_spans for span in scope.spans):
                ids = (span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex())
                has_failed = span.status.code == span.status.STATUS_CODE_ERROR
                self.spans.append(Span(service, span.name, *ids, _values(span.attributes), has_failed))
