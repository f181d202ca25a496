"""`POST /v1/mcp` speaks MCP without sessions, and its tools have exactly the rights of the request's key."""

import asyncio
import json
import re
import subprocess
import sys

import pytest
from jsonschema import Draft202012Validator
from mcp import MCPError

from hullbox.mcp.server import TOOLS
from tests.harness.assistant import MODES
from tests.harness.example import ROOT

# Assistants' permission rules and prompts depend on these, so none may be removed or renamed.
RELEASED_TOOLS = {
    "create_sandbox": "template name if_exists timeout_seconds env allowed_hosts private_ports memory_mib",
    "list_sandboxes": "sandbox",
    "delete_sandbox": "sandbox",
    "run_command": "sandbox command cwd env wait_seconds",
    "wait_for_command": "sandbox command_id after wait_seconds signal",
    "run_code": "sandbox code language timeout_seconds",
    "read_file": "sandbox path start_line max_lines",
    "write_file": "sandbox path content",
    "get_port_url": "sandbox port",
    "create_checkpoint": "sandbox name",
    "rollback": "sandbox checkpoint",
    "show_changes": "sandbox since paths diff",
}
OTHER_ARGUMENTS = {"command": "x", "command_id": "x", "code": "x", "path": "x", "content": "x", "checkpoint": "x"}
OTHER_ARGUMENTS["port"] = 80
LIST_CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "list_sandboxes"}}


@pytest.mark.parametrize("mode", MODES)
async def test_the_tools_are_listed_with_plain_schemas_descriptions_and_annotations(connect, admin, mode):
    async with connect(admin.key, mode=mode) as assistant:
        tools = (await assistant.client.list_tools()).tools
        assert "create_sandbox" in assistant.client.instructions
        assert await assistant.call("list_sandboxes") == "There are no sandboxes. create_sandbox makes one."
    assert {tool.name: " ".join(tool.input_schema["properties"]) for tool in tools} == RELEASED_TOOLS
    for tool in tools:
        Draft202012Validator.check_schema(tool.input_schema)
        assert not re.search(r"anyOf|\$ref", json.dumps(tool.input_schema)), tool.name
        assert tool.description.endswith("."), tool.name
        assert all(argument["description"] for argument in tool.input_schema["properties"].values())
    read_only = {tool.name for tool in tools if tool.annotations.read_only_hint}
    assert read_only == {"list_sandboxes", "read_file", "get_port_url", "show_changes"}
    harmless = {tool.name for tool in tools if not tool.annotations.destructive_hint}
    assert harmless - read_only == {"create_sandbox", "create_checkpoint"}


def test_the_manual_has_every_tool_and_argument():
    rows = dict(re.findall(r"^\| `(\w+)` \|(.*)$", (ROOT / "docs/mcp-server.md").read_text(), re.MULTILINE))
    for name, tool in TOOLS.items():
        assert set(tool.model_fields) - {"sandbox"} - set(re.findall(r"`(\w+)`", rows[name])) == set()


@pytest.mark.usefixtures("front_end")
async def test_a_request_needs_no_session_and_gets_events_only_if_it_accepts_them(admin):
    reply = await admin.request("POST /v1/mcp", content=json.dumps(LIST_CALL))
    assert (reply.json()["result"]["isError"], "mcp-session-id" in reply.headers) == (False, False)
    headers = {"X-API-Key": admin.key, "Accept": "application/json, text/event-stream"}
    events = await admin.http.post("/v1/mcp", json=LIST_CALL, headers=headers)
    assert json.loads(re.search(r"^data: (.*)$", events.text, re.MULTILINE)[1]) == reply.json()
    for method in ("GET", "DELETE"):
        refusal = await admin.request(f"{method} /v1/mcp")
        assert (refusal.status_code, refusal.headers["allow"]) == (405, "POST")


@pytest.mark.parametrize("version", ["2025-06-18", "2026-07-28"])
@pytest.mark.parametrize("body", [b"", b"{", b"[]", b'{"id": 1}', b"[" * 100_000, b'"\xff"'], ids=lambda body: body[:9])
async def test_a_malformed_message_gets_a_json_rpc_error(admin, body, version):
    reply = await admin.expect(400, "POST /v1/mcp", content=body, headers={"MCP-Protocol-Version": version})
    assert reply["error"]["code"] in (-32700, -32600)


async def test_a_message_over_the_limit_is_refused(admin):
    assert (await admin.expect(413, "POST /v1/mcp", content=b" " * (4 * 2**20 + 1)))["code"] == "too_large"


async def test_bad_arguments_are_named_and_change_nothing(assistant):
    error = await assistant.error("create_sandbox", allow_hosts=[], timeout_seconds=0)
    assert error.startswith("timeout_seconds: Input should be greater than or equal to 60; allow_hosts: Extra inputs")
    assert "create_sandbox takes: template, " in error
    assert (await assistant.error("rollback", sandbox="x")).startswith("checkpoint: Field required.")
    for name in ("..", "", "a/../../me"):
        assert await assistant.error("delete_sandbox", sandbox=name) == f"{name!r} is not a name or an id."
    assert "'a?b#c%2F' was not found" in await assistant.error("delete_sandbox", sandbox="a?b#c%2F")
    with pytest.raises(MCPError, match=r"There is no tool 'exec'\. There are: create_sandbox, "):
        await assistant.client.call_tool("exec", {})
    assert (await assistant.call("list_sandboxes", sandbox=None)).startswith("There are no sandboxes")


async def test_no_tool_finds_another_teams_sandbox(connect, admin, other_team, sandbox):
    before = await admin.expect(200, f"GET /v1/sandboxes/{sandbox}")
    async with connect(other_team.key) as outsider:
        for name, tool in TOOLS.items():
            if "sandbox" in tool.model_fields:
                arguments = {key: value for key, value in OTHER_ARGUMENTS.items() if key in tool.model_fields}
                error = await outsider.error(name, sandbox=sandbox, **arguments)
                assert error.startswith(f"Sandbox {sandbox!r} was not found. It may have reached its timeout."), name
        assert sandbox not in await outsider.call("list_sandboxes")
    assert await admin.expect(200, f"GET /v1/sandboxes/{sandbox}") == before


async def test_only_an_admin_may_act_as_another_team(connect, admin, other_team):
    async with connect(admin.key, headers={"Hullbox-Team": "other"}) as assistant:
        sandbox = await assistant.create()
    await other_team.expect(200, f"GET /v1/sandboxes/{sandbox}")
    await other_team.expect(403, "POST /v1/mcp", json=LIST_CALL, headers={"Hullbox-Team": "default"})


async def test_callers_at_the_same_time_each_keep_their_own_key(connect, admin, other_team):
    async def create_and_list(key):
        async with connect(key, mode="legacy") as assistant:
            created = await asyncio.gather(*(assistant.create() for _ in range(3)))
            listed = [json.loads(line)["id"] for line in (await assistant.call("list_sandboxes")).splitlines()]
        return sorted(created), sorted(listed)

    for created, listed in await asyncio.gather(create_and_list(admin.key), create_and_list(other_team.key)):
        assert (len(created), created) == (3, listed)


async def test_the_tools_requests_are_counted_and_share_the_requests_id(admin, front_end, observed):
    await admin.expect(200, "POST /v1/mcp", json=LIST_CALL, headers={"X-Request-Id": "mine"})
    assert observed == [("GET", "/v1/sandboxes", 200), ("POST", "/v1/mcp", 200)]
    assert [request.headers["x-request-id"] for request in front_end.requests] == ["mine"]


@pytest.mark.parametrize("mode", MODES)
async def test_a_request_leaves_no_task_behind(connect, admin, clock, mode):
    async with connect(admin.key, mode=mode) as assistant:
        await clock.settle()
        before = asyncio.all_tasks()
        await assistant.call("list_sandboxes")
        await clock.settle()
        assert asyncio.all_tasks() - before == set()


def test_the_server_and_the_commands_help_do_not_import_the_library():
    script = "import sys, hullbox.server.front_end, hullbox.cli.remote.mcp; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "hullbox.api.routes.mcp" in modules
    assert [name for name in modules if name.startswith(("mcp", "hullbox.mcp."))] == []
