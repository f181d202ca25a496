"""A trace follows a request through the front end, the engine and the worker."""

import re
import subprocess
import sys
from contextlib import closing

import pytest
from e2b import Sandbox

from tests.harness.traces import Collector, new_trace

WHILE_OFF = """
import sys
import hullbox.engine.local, hullbox.worker.daemon
from hullbox.config.settings import Settings
from hullbox.server import child, cluster_worker, replica, standalone
from hullbox.server.tracing import switch

switch.require_packages(Settings())
with switch.traced(Settings(), "front"), switch.traced(Settings(), "worker"):
    print(*sys.modules)
"""


def test_while_traces_are_off_the_server_imports_nothing_of_the_sdk():
    modules = subprocess.check_output([sys.executable, "-c", WHILE_OFF], text=True)
    assert re.findall(r"hullbox\.server\.tracing\.(\w+)", modules) == ["switch"]
    assert re.findall(r"opentelemetry\.(?:sdk|exporter)", modules) == []


@pytest.mark.manual
def test_a_create_a_command_a_suspend_and_a_wake_are_traced(own_server):
    with closing(Collector()) as collector:
        token = {"OTEL_EXPORTER_OTLP_HEADERS": "authorization=Bearer%20token"}
        own_server.start(tracing_endpoint=collector.url, pool_size=0, pool_max_size=0, variables=token)
        trace_id, header = new_trace()
        with own_server.as_default():
            sandbox = Sandbox.create(headers=header, envs={"NAME": "canary"}, metadata={"canary": "canary"})
            assert sandbox.commands.run("echo canary", cwd="/home").stdout == "canary\n"
            sandbox.files.write("/tmp/canary", "canary")
            own_server.api(f"POST /sandboxes/{sandbox.sandbox_id}/commands", headers=header, command="echo canary")
            for action in ("suspend", "wake"):
                own_server.api(f"POST /sandboxes/{sandbox.sandbox_id}/{action}", headers=header, memory=True)

        native = "api:POST /v1/sandboxes/{id}"
        create, command = "api:POST /sandboxes > api:sandbox.create", f"{native}/commands > api:command.launch"
        suspend, wake = f"{native}/suspend > api:sandbox.suspend", f"{native}/wake > api:sandbox.wake"
        collector.await_chains(
            trace_id,
            f"{create} > api:database.write",
            f"{create} > api:Worker/Start > worker:Worker/Start > worker:vm.restore",
            f"{create} > api:Gateway/Attach",
            f"{command} > api:agent.launch > api:guest.dial",
            f"{suspend} > api:Worker/Suspend > worker:Worker/Suspend > worker:vm.save",
            f"{wake} > api:Worker/Wake > worker:Worker/Wake > worker:vm.restore",
        )
        assert {"command.run", "agent.spawn"} <= {span.name for span in collector.spans}
        for secret in ("canary", "/home", own_server.key, sandbox._envd_access_token):
            assert secret.encode() not in b"".join(collector.bodies)
        assert {headers["authorization"] for headers in collector.headers} == {"Bearer token"}
        for process in (own_server.child("gateway"), own_server.vmm(sandbox.sandbox_id)):
            assert "OTEL_EXPORTER_OTLP_HEADERS" not in process.environ()

        collector.answers.clear()
        with own_server.as_default():
            assert sandbox.commands.run("echo up").stdout == "up\n"
            assert sandbox.kill()
        assert own_server.stop() == 0
    assert "Traceback" not in own_server.log
