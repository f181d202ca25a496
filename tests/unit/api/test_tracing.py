"""Requests are traced through the real front end, engine and gRPC to a collector on loopback."""

from contextlib import ExitStack, aclosing, closing
from importlib.metadata import PackageNotFoundError
from pkgutil import resolve_name

import pytest

from hullbox.agent_client.connection import Dialer
from hullbox.config.settings import Settings, load_settings
from hullbox.domain.errors import HostError, VmError
from hullbox.e2b.app import E2bApp
from hullbox.rpc import interceptors
from hullbox.server.tracing import export, instrumentation, rpc, spans, switch
from tests.harness.example import ROOT
from tests.harness.traces import Collector, new_trace
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.settings(pool_size=0, pool_max_size=0)


@pytest.fixture
def collector():
    with closing(Collector()) as collector:
        yield collector


@pytest.fixture
def sample_ratio():
    return 1


@pytest.fixture
def finish(collector, sample_ratio):
    """Turn traces on, as a front end and a worker do. Calling the result sends the spans and turns them off."""
    with ExitStack() as undo:
        undo.enter_context(
            switch.traced(Settings(tracing_endpoint=collector.url, tracing_sample_ratio=sample_ratio), "front")
        )
        interceptors.for_servers.append(
            rpc.ServerSpans(undo.enter_context(export.exporting(collector.url, "hullbox-worker", 0)))
        )
        undo.callback(interceptors.for_servers.pop)
        yield undo.close


async def test_a_clients_trace_is_continued_through_the_engine_to_the_worker(finish, collector, admin):
    trace_id, header = new_trace()
    sandbox_id = (await admin.expect(201, "POST /v1/sandboxes", headers=header))["id"]
    for action in ("suspend", "wake"):
        await admin.expect(200, f"POST /v1/sandboxes/{sandbox_id}/{action}", headers=header)
    finish()

    create = "api:POST /v1/sandboxes > api:sandbox.create"
    assert collector.chains(trace_id) >= {
        f"{create} > api:database.write",
        f"{create} > api:Worker/Start > worker:Worker/Start",
        "api:POST /v1/sandboxes/{id}/suspend > api:sandbox.suspend > api:Worker/Suspend > worker:Worker/Suspend",
        "api:POST /v1/sandboxes/{id}/wake > api:sandbox.wake > api:Worker/Wake > worker:Worker/Wake",
    }
    assert collector.trace(trace_id) == collector.spans
    (wake,) = (span.attributes for span in collector.spans if span.name.endswith("/wake"))
    assert (wake["http.response.status_code"], wake["hullbox.sandbox.id"]) == (200, sandbox_id)


async def test_a_span_has_an_errors_class_and_nothing_that_a_user_wrote(finish, collector, admin, worker):
    headers = new_trace()[1] | {"tracestate": "canary=1", "baggage": "canary=1", "x-request-id": "canary"}
    body = {"env": {"canary": "canary"}, "metadata": {"canary": "canary"}, "name": "canary"}
    await admin.expect(201, "POST /v1/sandboxes", headers=headers, json=body)
    await admin.expect(200, "GET /v1/sandboxes/canary", headers=headers)
    for route in ("GET /canary?canary=1", "GET /v1/sandboxes/canary-2", "CANARY /sandboxes"):
        assert (await admin.request(route, headers=headers)).is_client_error
    worker.fail("Suspend", VmError("canary"))
    assert (await admin.request("POST /v1/sandboxes/canary/suspend")).is_server_error
    finish()

    sent = b"".join(collector.bodies).lower()
    assert (b"canary" in sent, admin.key.encode() in sent) == (False, False)
    failed = {span.name: span.attributes["error.type"] for span in collector.spans if span.has_failed}
    assert (failed["sandbox.suspend"], failed["hullbox.worker.v1.Worker/Suspend"]) == ("VmError", "ABORTED")


async def test_a_request_without_a_valid_parent_starts_a_trace_unless_it_is_a_probe(finish, collector, admin):
    for traceparent in ("", "nonsense", f"00-{'0' * 32}-{'1' * 16}-01", "00-" + "f" * 9999):
        await admin.expect(200, "GET /v1/me", headers={"traceparent": traceparent})
    await admin.request("GET /health")
    finish()
    assert [(span.name, span.parent_id) for span in collector.spans] == [("GET /v1/me", "")] * 4


@pytest.mark.parametrize("sample_ratio", [0])
async def test_the_clients_choice_to_sample_comes_before_the_ratio(finish, collector, admin):
    trace_id, sampled = new_trace()
    for header in ({}, new_trace(flags="00")[1], sampled):
        await admin.expect(201, "POST /v1/sandboxes", headers=header)
    finish()
    assert {span.trace_id for span in collector.spans} == {trace_id}


def test_a_task_that_outlives_its_request_leaves_the_trace(collector):
    with export.exporting(collector.url, "test", 1) as tracer:
        span = tracer.start_span("request")
        with spans.as_current(span):
            assert spans.is_in_trace()
            span.end(end_time=1)
            assert not spans.is_in_trace()


def test_a_silent_collector_holds_up_neither_spans_nor_a_stop_and_the_queue_is_bounded(monkeypatch, collector):
    monkeypatch.setattr(export, "MAX_QUEUED_SPANS", 20)
    monkeypatch.setattr(export, "MAX_BATCH_SPANS", 5)
    monkeypatch.setattr(export, "SHUTDOWN_SECONDS", 0.01)
    collector.answers.clear()
    with export.exporting(collector.url, "test", 1) as tracer:
        for number in range(1000):
            tracer.start_span(str(number)).end()
            if number == 4:
                wait_until(lambda: collector.headers, "the first batch is on its way")
    assert collector.spans == []
    collector.answers.set()
    wait_until(lambda: len(collector.spans) >= 25, "the rest has arrived")
    assert [int(span.name) for span in collector.spans] == [*range(5), *range(980, 1000)]


def test_a_collector_that_refuses_is_logged_once(monkeypatch, collector, caplog):
    monkeypatch.setattr(export, "MAX_BATCH_SPANS", 1)
    collector.status = 401
    with export.exporting(collector.url + "/v1/traces", "test", 1) as tracer:
        for _ in range(5):
            tracer.start_span("one").end()
    (message,) = caplog.messages
    assert (len(collector.headers), "Traces are dropped" in message, "401" in message) == (5, True, True)


@pytest.mark.parametrize("role", ["front", "api", "worker"])
def test_without_the_setting_nothing_is_wrapped_whatever_the_environment_says(monkeypatch, collector, role):
    def methods():
        paths = [*instrumentation.ENGINE_STEPS, *instrumentation.WORKER_STEPS]
        return [E2bApp.__call__, Dialer.open, *(resolve_name(f"hullbox.{path}") for path in paths)]

    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    before = methods()
    with switch.traced(Settings(), role):
        assert (methods(), interceptors.for_channels, interceptors.for_servers) == (before, [], [])


async def test_a_streams_span_lasts_until_it_is_closed_and_is_not_its_readers_parent(runner, collector):
    async def numbers():
        try:
            tracer.start_span("inside").end()
            yield 1
            yield 2
        finally:
            closed.append(True)

    closed = []
    trace_id, header = new_trace()
    with export.exporting(collector.url, "hullbox-api", 1) as tracer:
        stream = instrumentation._traced_step(tracer, lambda: "stream", numbers)
        parent = spans.parent_from(header["traceparent"])
        with spans.started(tracer, "request", parent=parent) as span, spans.as_current(span):
            async with aclosing(stream()) as items:
                assert await anext(items) == 1
                tracer.start_span("reader").end()
            assert closed
    below = {"api:stream", "api:stream > api:inside", "api:reader"}
    assert collector.chains(trace_id) == {"api:request", *(f"api:request > {chain}" for chain in below)}
    assert [span.name for span in collector.spans if span.has_failed] == []


@pytest.mark.parametrize("role", ["front", "worker"])
def test_every_step_exists_and_is_unwrapped_afterwards(collector, role):
    call = E2bApp.__call__
    with switch.traced(Settings(tracing_endpoint=collector.url), role):
        assert (E2bApp.__call__ is call) == (role == "worker")
    assert (E2bApp.__call__, interceptors.for_channels, interceptors.for_servers) == (call, [], [])


def test_the_manual_names_every_step():
    page = (ROOT / "docs/tracing.md").read_text()
    steps = instrumentation.ENGINE_STEPS | instrumentation.WORKER_STEPS
    assert [name for name in steps.values() if f"`{name}`" not in page] == []


def test_an_endpoint_without_the_extra_is_refused_with_the_fix(monkeypatch):
    def missing(name):
        raise PackageNotFoundError(name)

    monkeypatch.setattr(switch, "distribution", missing)
    with pytest.raises(HostError, match=r"tracing_endpoint needs the package opentelemetry-sdk.*\[tracing\]"):
        switch.require_packages(Settings(tracing_endpoint="http://localhost:4318"))


@pytest.mark.parametrize("url", ["localhost:4318", "grpc://localhost", "http://me:secret@localhost", "http://"])
def test_a_wrong_endpoint_is_refused_without_being_quoted(url):
    with pytest.raises(HostError, match=r"tracing_endpoint .* such as http://localhost:4318\.$") as raised:
        load_settings(tracing_endpoint=url)
    assert "secret" not in str(raised.value)
