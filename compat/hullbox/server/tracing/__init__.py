"""Sends OpenTelemetry traces of requests to the collector that the setting `tracing_endpoint` names.

The traced code knows nothing of this package. `switch` is the only module here that a server always imports. If traces
are on, it loads the others, which need the extra `tracing`:

- `export` sets up the SDK, and queues the spans for the collector.
- `spans` starts spans, and decides what they may hold.
- `http` starts a trace for each request, and `rpc` carries it to a worker.
- `instrumentation` lists the methods that are a request's main steps, and wraps them in spans.

The SDK's global provider is never set, so the instrumentation that some libraries have built in stays off. It would
record paths and error messages.
"""
