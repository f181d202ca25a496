"""Hullbox passes the conformance suite, and the suite can fail."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

import pytest

from conformance.runner.catalog import CLIENTS
from tests.harness.conformance import NEED_OTHER_TEMPLATES, run_suite

pytestmark = pytest.mark.timeout(1500)
QUICKER_FEATURES = ("auth", "fork", "volumes", "network", "secrets", "iam", "commands", "stdin", "files", "watch")


def assert_passes(server, client, *features, without=()):
    before = server.sandbox_ids()
    outcome = run_suite(server, client, *features, without=without)
    assert (outcome.status, outcome.failed) == (0, []), outcome.output[-20_000:]
    assert outcome.passed
    assert (server.sandbox_ids(), server.snapshot_ids()) == (before, [])
    assert server.request("GET", "/templates").json() + server.request("GET", "/volumes").json() == []
    print(outcome.table)


@pytest.mark.parametrize(
    "client", ["python-pinned", *(pytest.param(name, marks=pytest.mark.manual) for name in ("js", "cli"))]
)
def test_every_case_passes(server, client):
    assert_passes(server, client, without=NEED_OTHER_TEMPLATES)
    assert "from the pool" in server.log


@pytest.mark.manual
def test_the_javascript_cases_that_build_nothing_pass(server):
    assert_passes(server, "js", without=[*NEED_OTHER_TEMPLATES, "templates", "sizes"])


@pytest.mark.manual
def test_the_latest_clients_quicker_features_pass_without_pools(own_server):
    assert_passes(own_server.start(pool_size=0), "python-latest", *QUICKER_FEATURES)
    assert "Traceback" not in own_server.log


@pytest.mark.manual
@pytest.mark.parametrize("client", ["python-latest", "python-pinned"])
def test_every_case_passes_without_pools(own_server, client):
    assert_passes(own_server.start(pool_size=0), client, without=NEED_OTHER_TEMPLATES)
    assert "Traceback" not in own_server.log


@pytest.mark.parametrize(
    "client", ["python-pinned", *(pytest.param(name, marks=pytest.mark.manual) for name in ("python-latest", "js"))]
)
@pytest.mark.timeout(3000)  # The first of these also waits for the code interpreter to be built.
def test_the_code_interpreter_passes(interpreter_server, client):
    assert_passes(interpreter_server, client, "code-interpreter")


@pytest.mark.lab
def test_the_subset_for_the_lab_passes(server):
    assert_passes(server, "python-pinned", "signed-urls", "envd")


@pytest.mark.lab
@pytest.mark.manual
@pytest.mark.parametrize(
    "feature", [name for name in CLIENTS["python-pinned"].cases() if name not in NEED_OTHER_TEMPLATES]
)
def test_each_feature_passes_by_itself(server, feature):
    """The lab is slow, and ends a run that reports nothing for long."""
    assert_passes(server, "python-pinned", feature)


@contextmanager
def tampering_with(port, right, wrong):
    """A relay in front of a real server, which changes one word in its replies."""

    def copy(source, target, change):
        with suppress(OSError):
            while data := source.recv(1 << 20):
                target.sendall(change(data))
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("localhost", port)) as upstream:
                threading.Thread(target=copy, args=(self.request, upstream, bytes), daemon=True).start()
                copy(upstream, self.request, lambda data: data.replace(right, wrong))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{relay.server_address[1]}"
        finally:
            relay.shutdown()


def test_a_server_that_is_subtly_wrong_fails_that_row_only(server):
    before = server.sandbox_ids()
    with tampering_with(server.port, b"signature is already expired", b"signature has already lapsed") as url:
        outcome = run_suite(server, "python-pinned", "signed-urls", "file-metadata", url=url)
    assert outcome.status == 1
    assert outcome.failed
    assert [case for case in outcome.failed if "signed" not in case or "expir" not in case] == []
    assert any("metadata" in case for case in outcome.passed)
    assert server.sandbox_ids() == before
