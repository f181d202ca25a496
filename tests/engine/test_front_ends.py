"""A standalone server with several front-end processes."""

import json
import re
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import httpx
import pytest
from e2b import Sandbox, TimeoutException

from hullbox.rpc.gateway_group import process_for
from tests.harness.leftovers import assert_returns_to, holdings
from tests.harness.monitoring import values_in
from tests.harness.waiting import PATIENCE_SECONDS, wait_until
from tests.harness.work import sh, start_counter, visit


@contextmanager
def client_of(server, front_end):
    """Yield a function that calls the API through that process, which accepts alone while the others are stopped."""

    def call(method, path, body=None):
        connection.request(method, path, body, headers={"X-API-Key": server.key, "Content-Type": "application/json"})
        with connection.getresponse() as reply:
            content = reply.read()
        assert reply.status < 300, content
        return content

    others = [process for process in server.children("front") if process != front_end]
    with closing(HTTPConnection("localhost", server.port, timeout=PATIENCE_SECONDS)) as connection:
        try:
            for process in others:
                process.suspend()
            call("GET", "/readyz")
        finally:
            for process in others:
                process.resume()
        yield call


def test_each_serves_any_sandbox_and_all_restart_and_stop_together(own_server):
    with own_server.start(front_end_processes=3, metrics_listen="127.0.0.1:0").as_default():
        sandbox = Sandbox.create(timeout=1200)
        word = start_counter(sandbox)
        route = f"/v1/sandboxes/{sandbox.sandbox_id}"
        front_ends = own_server.children("front")
        for front_end, action in zip(front_ends, ("pause", "suspend", "wake"), strict=True):
            with client_of(own_server, front_end) as call:
                call("POST", f"{route}/{action}")
        assert visit(own_server, sandbox.sandbox_id).text == f"{word} 1"
        metrics_url = re.search(r"Metrics are at (\S+)", own_server.log)[1]
        values = values_in(httpx.get(metrics_url, trust_env=False).text)
        assert values["hullbox_requests_total", "GET", "/readyz", "200"] == 3

        front_ends[-1].kill()

        def are_all_new():
            return len(set(own_server.children("front")) - set(front_ends)) == 3

        wait_until(lambda: are_all_new() and own_server.is_healthy(), "they are back")
        assert not any(process.is_running() for process in front_ends)
        assert sh(sandbox, "echo alive") == "alive"
        entries = own_server.api(f"GET /sandboxes/{sandbox.sandbox_id}/timeline")["entries"]
        assert [entry["action"] for entry in entries].count("crash") == 1

        command = sandbox.commands.run("sleep 1000", background=True, timeout=0)
        assert own_server.stop() == 0
        with pytest.raises(TimeoutException, match="server is stopping"):
            command.wait()
        assert "Traceback" not in own_server.log


def test_sandboxes_leave_nothing_behind_in_any_front_end_or_gateway(own_server):
    def use_each_gateway(call):
        unused = {0, 1}
        while unused:
            sandbox_id = json.loads(call("POST", "/v1/sandboxes", "{}"))["id"]
            unused.discard(process_for(sandbox_id, 2))
            route = f"/v1/sandboxes/{sandbox_id}"
            call("PUT", f"{route}/files?path=note", sandbox_id)
            assert call("GET", f"{route}/files?path=note").decode() == sandbox_id
            call("DELETE", route)

    def use_each_process():
        for front_end in own_server.children("front"):
            with client_of(own_server, front_end) as call:
                use_each_gateway(call)

    own_server.start(front_end_processes=2, gateway_processes=2, pool_size=0)
    use_each_process()  # The processes connect to each other when they first need to, and keep those connections.
    before = holdings(own_server)
    for _ in range(3):
        use_each_process()
    assert_returns_to(own_server, before)
