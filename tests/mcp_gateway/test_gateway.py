"""The preinstalled servers work with no network, through the official MCP client, and across a suspend."""

import asyncio
import json
import re
import sys
import uuid

import pytest
from e2b import CommandExitException, Sandbox
from mcp import MCPError

from tests.harness.conformance import run_suite
from tests.harness.example import ROOT, run_program
from tests.harness.work import sh
from tests.mcp_gateway.clients import ask, call, http_client, tools

pytestmark = [pytest.mark.manual, pytest.mark.timeout(1500)]
LOG = "/var/log/mcp-gateway/gateway.log"
KEY = "key-4711"
PAGE = "<html><body><h1>Title</h1><p>A page in the sandbox.</p></body></html>"


def status_with(sandbox, token):
    async def post():
        async with http_client(token) as http:
            return (
                await http.post(sandbox.get_mcp_url(), json={"jsonrpc": "2.0", "id": 1, "method": "ping"})
            ).status_code

    return asyncio.run(post())


def fail_to_start(sandbox):
    with pytest.raises(CommandExitException, match="--config is not JSON"):
        sh(sandbox, "mcp-gateway --config '{'", user="root", envs={"GATEWAY_ACCESS_TOKEN": str(uuid.uuid4())})


def test_the_preinstalled_servers_answer_before_and_after_a_suspend(server, world):
    files = {"paths": ["/srv/new földer"]}
    chosen = {"noSuchServer": {"apiKey": KEY}, "time": {}, "fetch": {}, "git": {}, "filesystem": files, "memory": {}}
    sandbox = Sandbox.create(mcp=chosen, allow_internet_access=False, timeout=1200)
    listed = tools(sandbox)
    assert {name.partition("-")[0] for name in listed} == chosen.keys() - {"noSuchServer"}
    assert tools(sandbox, "legacy") == listed

    assert json.loads(call(sandbox, "time-get_current_time", timezone="Asia/Tokyo"))["datetime"].endswith("+09:00")
    call(sandbox, "filesystem-write_file", path="/srv/new földer/index.html", content=PAGE)
    serve = "setsid -f python -m http.server 8000 &>/dev/null; until curl -so /dev/null localhost:8000; do :; done"
    sh(sandbox, f"git init -q; {serve}", cwd="/srv/new földer")
    assert "index.html" in call(sandbox, "git-git_status", repo_path="/srv/new földer")
    assert "A page in the sandbox." in call(sandbox, "fetch", url="http://127.0.0.1:8000/")
    call(sandbox, "memory-create_entities", entities=[{"name": "Ada", "entityType": "person", "observations": []}])
    assert [prompt.name for prompt in ask(sandbox, lambda client: client.list_prompts()).prompts] == ["fetch-fetch"]
    (graph,) = ask(sandbox, lambda client: client.list_resources()).resources
    assert "Ada" in ask(sandbox, lambda client: client.read_resource(graph.uri)).contents[0].text
    with pytest.raises(MCPError, match="None of the gateway's tools is named 'time-travel'"):
        call(sandbox, "time-travel")

    warning = "The MCP server 'noSuchServer' is not in the catalogue."
    assert warning in sandbox.files.read(LOG)
    assert [message for message in server.messages(sandbox.sandbox_id) if message.startswith(warning)]
    assert [status_with(sandbox, token) for token in (uuid.uuid4(), sandbox.get_mcp_token()[:-1])] == [401, 401]

    sandbox.pause()
    assert server.state(sandbox.sandbox_id) == "suspended"
    log = server.request("GET", f"/v2/sandboxes/{sandbox.sandbox_id}/logs").text
    assert ("mcp-gateway --config" in log, KEY in log) == (True, False)
    woken = Sandbox.connect(sandbox.sandbox_id)
    assert woken.get_mcp_token() == sandbox.get_mcp_token()
    assert "Ada" in call(woken, "memory-read_graph")
    assert "UTC" in call(woken, "time-get_current_time", timezone="UTC")
    assert world.connections == []


def test_a_sandbox_from_a_snapshot_gets_its_own_servers_and_token(server):
    first = Sandbox.create(mcp={"time": {}})
    second = Sandbox.create(first.create_snapshot().snapshot_id, mcp={"git": {}})
    assert {name.partition("-")[0] for name in tools(second)} == {"git"}
    assert status_with(second, first.get_mcp_token()) == 401


def test_a_failed_start_in_a_create_leaves_no_sandbox(server):
    sandbox = server.create(templateID="mcp-gateway", mcp={"time": {}})
    sh(sandbox, "true")  # A create that boots runs the template's start command first.
    fail_to_start(sandbox)
    assert server.sandbox_ids() == []


def test_a_sandbox_whose_id_is_known_outlives_a_failed_start(server):
    for sandbox in (Sandbox.create("mcp-gateway"), Sandbox.create(mcp={"noSuchServer": {}})):
        fail_to_start(sandbox)
        assert {"time", "exa", "fromNpm"} < set(sh(sandbox, "mcp-gateway list").split())
    with pytest.raises(CommandExitException, match=r"'tme' is not in the catalogue\. Did you mean 'time'"):
        sh(sandbox, "mcp-gateway pull time tme", user="root")


def test_the_gateway_starts_without_its_preloaded_process(server):
    sandbox = Sandbox.create("mcp-gateway")
    sh(sandbox, "rm /run/mcp-gateway/preload.sock", user="root")
    sh(sandbox, """mcp-gateway --config '{"time": {}}'""", user="root", envs={"GATEWAY_ACCESS_TOKEN": "token"})
    assert "UTC" in call(sandbox, "time-get_current_time", timezone="UTC")


def test_the_manuals_example_works(server):
    example = re.search(r"^```python\n(.*?)^```", (ROOT / "docs/mcp.md").read_text(), re.DOTALL | re.MULTILINE)[1]
    output = run_program([sys.executable, "-c", example], server.env)
    assert "time-get_current_time" in output
    assert "Europe/Paris" in output


@pytest.mark.parametrize(
    ("client", "feature"),
    [
        pytest.param("python-pinned", "mcp", marks=pytest.mark.manual),
        ("python-latest", "mcp"),
        ("js", "mcp"),
        pytest.param("python-pinned", "mcp-templates", marks=pytest.mark.manual),
        pytest.param("python-latest", "mcp-templates", marks=pytest.mark.manual),
        pytest.param("js", "mcp-templates", marks=pytest.mark.manual),
    ],
)
def test_the_conformance_cases_pass(server, client, feature):
    outcome = run_suite(server, client, feature)
    assert (outcome.status, outcome.failed) == (0, []), outcome.output[-20_000:]
    assert outcome.passed
    assert server.sandbox_ids() == []
    print(outcome.table)
