"""Whatever a guest sends for a command or a cell, the tool's result is bounded, is text, and says how to go on."""

import asyncio
import base64
import json

import pytest

from hullbox.mcp.images import MAX_IMAGE_BYTES
from tests.harness.assistant import MODES, how_to_wait

PNG = b"\x89PNG\r\n\x1a\n"
EXIT = b'id: exit\nevent: exit\ndata: {"code": 3, "signal": null, "timed_out": false}\n\n'
END = b'{"type": "end_of_execution"}\n'
EVENTS = "GET .*/commands/c1/events"


def event(name, number, **data):
    return f"id: {number}\nevent: {name}\ndata: {json.dumps(data, ensure_ascii=False)}\n\n".encode()


def line(kind, **fields):
    return json.dumps({"type": kind} | fields).encode() + b"\n"


def image(size_bytes):
    return line("result", png=base64.b64encode(PNG.ljust(size_bytes)).decode())


@pytest.fixture(autouse=True)
def _commands_start(front_end):
    front_end.script("POST .*/commands", b'{"id": "c1", "pid": 7}', status=201)


@pytest.fixture
def interpreter(assistant, admin, sandbox, runner):
    """A sandbox of a template that may have the interpreter."""
    runner.run(admin.expect(201, f"POST /v1/sandboxes/{sandbox}/snapshots", json={"name": "notebook"}))
    return runner.run(assistant.create(template="notebook", private_ports=True))


async def test_a_flood_of_output_keeps_its_start_and_end_and_does_not_hide_errors(assistant, front_end, sandbox):
    flood = [event("stdout", 3, data="x" * 50_000)] * 100
    first, last = event("stdout", 1, data="first\u2028\n"), event("stdout", 4, data="\x1b[31mlast\x1b[0m\x07\r\n")
    front_end.script(EVENTS, first, b":\n\n", event("stderr", 2, data="warning\n"), *flood, last, EXIT)
    text = await assistant.call("run_command", sandbox=sandbox, command="x")
    assert text.startswith("Exit code 3.\nThe output was cut. For the rest, redirect it to a file")
    assert "[stdout]\nfirst\u2028\nxxx" in text
    assert "x\n[... 4988023 characters were cut here ...]\nx" in text
    assert (text.endswith("xxxlast\ufffd\n[stderr]\nwarning"), len(text) < 12_300) == (True, True)


@pytest.mark.parametrize(
    ("chunks", "then", "status"),
    [
        ([], "hang", "Still running after 30 s."),
        ([], "break", "The output was interrupted"),
        ([], "end", "The output was interrupted"),
        ([b'event: interrupted\ndata: {"message": "It is restarting"}\n\n'], "end", "It is restarting"),
        ([b"x" * 2**20] * 9 + [b"\n"], "hang", "An event was too large to read"),
    ],
)
async def test_an_unfinished_command_says_where_to_go_on(assistant, front_end, sandbox, chunks, then, status):
    gap = event("gap", 4, missed_events=4)
    front_end.script(EVENTS, gap, event("stdout", 5, data="so far"), *chunks, then=then)
    text = await assistant.call("run_command", sandbox=sandbox, command="x")
    assert (status in text, "Some output was lost" in text, text.endswith("so far")) == (True, True, True)
    assert front_end.hang_ups == (then == "hang")
    front_end.script(EVENTS, EXIT)
    assert await assistant.call("wait_for_command", sandbox=sandbox, **how_to_wait(text)) == "Exit code 3."
    assert front_end.requests[-1].query_params["after"] == "5"


@pytest.mark.parametrize(
    "expected_state",
    ["running", pytest.param("deleted", marks=pytest.mark.settings(max_lifetime_seconds=60))],
)
async def test_a_long_wait_extends_a_short_timeout_if_the_server_allows(assistant, front_end, admin, expected_state):
    sandbox = await assistant.create(timeout_seconds=60)
    front_end.script(EVENTS, then="hang")
    assert "Still running" in await assistant.call("run_command", sandbox=sandbox, command="x", wait_seconds=100)
    assert (await admin.request(f"GET /v1/sandboxes/{sandbox}")).json().get("state", "deleted") == expected_state


async def test_a_command_that_linux_would_refuse_is_not_sent(assistant, sandbox):
    assert "Save it with write_file" in await assistant.error("run_command", sandbox=sandbox, command="ä" * 2**16)


async def test_a_cell_gets_the_sandboxs_tokens_and_never_the_api_key(assistant, front_end, admin, interpreter):
    result = line("result", text="2", data={"a": [1]})
    cookie = [(b"set-cookie", b"a=b")]
    front_end.script("POST /execute", line("stdout", text="hi"), line("keepalive"), result, END, headers=cookie)
    assert await assistant.call("run_code", sandbox=interpreter, code="1 + 1") == "hi\n2"
    headers = front_end.requests[-1].headers
    assert [value for value in headers.values() if admin.key in value] == []
    assert (headers["e2b-sandbox-id"], headers["e2b-sandbox-port"]) == (interpreter, "49999")
    assert headers["x-access-token"] == (await admin.expect(200, f"GET /sandboxes/{interpreter}"))["envdAccessToken"]
    native = await admin.expect(200, f"GET /v1/sandboxes/{interpreter}")
    assert headers["e2b-traffic-access-token"] == native["ports_token"]


async def test_a_cell_of_an_admin_who_acts_as_another_team_gets_its_variables(connect, admin, other_team, front_end):
    source = (await other_team.expect(201, "POST /v1/sandboxes"))["id"]
    await other_team.expect(201, f"POST /v1/sandboxes/{source}/snapshots", json={"name": "notebook"})
    front_end.script("POST /execute", END)
    async with connect(admin.key, headers={"Hullbox-Team": "other"}) as assistant:
        sandbox = await assistant.create(template="notebook")
        await assistant.call("run_code", sandbox=sandbox, code="1")
        assert front_end.requests[-1].headers["x-access-token"]
        front_end.script(f"GET /sandboxes/{sandbox}", b"{}", status=404)  # An earlier release answers so.
        text = await assistant.call("run_code", sandbox=sandbox, code="1")
    assert text.startswith("The cell may lack the sandbox's environment variables.")


async def test_a_cells_nonsense_is_reported_and_the_rest_is_kept(assistant, front_end, interpreter):
    nonsense = [b"<html>\n", b"[1]\n", b"[" * 1_000_000 + b"\n", b"\xff\n"]
    odd_fields = [line("stdout", text=5), line("result", png="no image"), line("result", png="ä"), line(["x"])]
    error = line("error", name="Bad\ud800", value="v", traceback="\x1b[0;31mline 1")
    front_end.script("POST /execute", *nonsense, *odd_fields, *[b"x" * 2**20] * 9, b"\n", error, END)
    assert (await assistant.call("run_code", sandbox=interpreter, code="x")).splitlines() == [
        "The code raised Bad?.",
        *["[The interpreter sent a line that is not a JSON object.]"] * 4,
        *["[An image was left out, because it is damaged.]"] * 2,
        "[An output was too large to read. Print a smaller part of it.]",
        "line 1",
    ]


@pytest.mark.parametrize("mode", MODES)
async def test_the_largest_result_fits_the_official_clients_limit(connect, admin, front_end, interpreter, mode):
    text = line("stdout", text="😀" * 100_000)
    front_end.script("POST /execute", text, image(MAX_IMAGE_BYTES - 70), image(71), *[image(10)] * 8, then="hang")
    async with connect(admin.key, mode=mode) as assistant:
        text, *images = (await assistant.result("run_code", sandbox=interpreter, code="x")).content
    assert [len(base64.b64decode(one.data)) for one in images] == [MAX_IMAGE_BYTES - 70, *[10] * 7]
    assert {one.mime_type for one in images} == {"image/png"}
    assert text.text.count("was left out. A result holds 8 images") == 2
    assert text.text.startswith("The code was interrupted after 30 s.")
    assert front_end.hang_ups == 1


async def test_code_runs_as_a_program_only_if_the_interpreter_never_got_it(assistant, front_end, interpreter):
    front_end.script(EVENTS, EXIT)
    front_end.script("POST /execute", b'{"message": "The server on this port hung up"}', status=502)
    assert await assistant.error("run_code", sandbox=interpreter, code="x") == "The server on this port hung up"
    front_end.script("POST /execute", line("stdout", text="half"), then="break")
    assert "broke before the code ended.\nhalf" in await assistant.call("run_code", sandbox=interpreter, code="x")
    front_end.script("POST /execute", *[b"no" * 2**20] * 3, status=400, then="hang")
    assert await assistant.error("run_code", sandbox=interpreter, code="x") == "no" * 2048
    assert [request for request in front_end.requests if request.url.path.endswith("/commands")] == []

    front_end.script("POST /execute", b'{"message": "The sandbox is running but port is not open"}', status=502)
    assert "ran as a program of its own" in await assistant.call("run_code", sandbox=interpreter, code="x")
    assert "use write_file and run_command" in await assistant.error(
        "run_code", sandbox=interpreter, code="x", language="r"
    )


@pytest.mark.parametrize("is_legacy", [True, False])
async def test_a_client_that_hangs_up_ends_the_tools_request(admin, front_end, interpreter, clock, is_legacy):
    front_end.script("POST /execute", then="hang")
    params = {"name": "run_code", "arguments": {"sandbox": interpreter, "code": "x", "timeout_seconds": 500}}
    headers = {"x-api-key": admin.key, "accept": "application/json, text/event-stream"}
    if not is_legacy:
        headers |= {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": "run_code"}
        prefix = "io.modelcontextprotocol"
        params["_meta"] = {f"{prefix}/protocolVersion": "2026-07-28", f"{prefix}/clientCapabilities": {}}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).encode()
    scope = {"type": "http", "method": "POST", "path": "/v1/mcp", "query_string": b""}
    scope["headers"] = [(name.encode(), value.encode()) for name, value in headers.items()]
    incoming, outgoing = asyncio.Queue(), asyncio.Queue()
    incoming.put_nowait({"type": "http.request", "body": body})
    serving = asyncio.create_task(admin.app(scope, incoming.get, outgoing.put))
    await clock.advance(20)
    assert (serving.done(), front_end.requests[-1].url.path, outgoing.qsize() > 0) == (False, "/execute", True)
    incoming.put_nowait({"type": "http.disconnect"})
    await clock.advance(1)
    assert (serving.done(), front_end.hang_ups) == (True, 1)
    await serving
