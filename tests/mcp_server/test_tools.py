"""A coding assistant works in real sandboxes, through the official client on both transports."""

import asyncio
import json
import signal
import subprocess

import httpx
import pytest

from tests.harness.assistant import how_to_wait, over_http, over_stdio
from tests.harness.marks import in_the_lab_by_hand
from tests.harness.server import HULLBOX, environment
from tests.harness.waiting import PATIENCE_SECONDS


async def succeed(assistant, sandbox, command):
    text = await assistant.call("run_command", sandbox=sandbox, command=command, wait_seconds=PATIENCE_SECONDS)
    assert text.startswith("Exit code 0."), text
    return text.partition("[stdout]\n")[2]


@in_the_lab_by_hand
def test_an_assistant_serves_a_file_breaks_it_and_rolls_back(server, where):
    def visit(url):
        host = httpx.URL(url).netloc.decode()
        return server.request("GET", "/page.txt", key=False, headers={"Host": host}).text

    async def work():
        async with over_http(server.url, server.key, mode="legacy") as assistant:
            box = await assistant.create(env={"GREETING": "hellö"})
            await assistant.call("write_file", sandbox=box, path="site/page.txt", content="good\n")
            command = "echo $GREETING; exec python3 -u -m http.server 8000"
            started = await assistant.call("run_command", sandbox=box, command=command, cwd="site", wait_seconds=1)
            assert started.startswith("Still running after 1 s.")
            await succeed(assistant, box, "until ss -ltn | grep -q :8000; do sleep 0.2; done")
            url = (await assistant.call("get_port_url", sandbox=box, port=8000)).splitlines()[0]
            assert (url, visit(url)) == (f"http://8000-{box}.hullbox.localhost:{server.port}", "good\n")

            await assistant.call("create_checkpoint", sandbox=box, name="good")
            await succeed(assistant, box, "echo bad >site/page.txt")
            waiting = {"sandbox": box, "wait_seconds": PATIENCE_SECONDS} | how_to_wait(started)
            stopped = await assistant.call("wait_for_command", signal="SIGTERM", **waiting)
            assert stopped.startswith("Exit code 143: it was ended by signal 15.")
            assert ((started + stopped).count("hellö"), "GET /page.txt" in stopped) == (1, True)

            await assistant.call("rollback", sandbox=box, checkpoint="good")
            assert await assistant.call("read_file", sandbox=box, path="site/page.txt") == visit(url) == "good\n"
            assert waiting["command_id"] in await assistant.call("list_sandboxes", sandbox=box)
            await assistant.call("delete_sandbox", sandbox=box)
            assert server.state(box) == "deleted"

    asyncio.run(work())


def test_the_command_serves_a_sandbox_that_e2bs_sdk_made(server, sandbox):
    box = sandbox.sandbox_id
    timeout_at = server.native(box)["timeout_at"]

    async def work():
        async with over_stdio(server.url, server.key) as assistant:
            text = await succeed(assistant, box, "seq 300000; echo problem >&2")
            assert (text[:4], len(text) < 12_200) == ("1\n2\n", True)
            assert text.endswith("\n300000\n[stderr]\nproblem")
            code = "print('it\\'s', \"$HOME\"); raise SystemExit(4)"
            text = await assistant.call("run_code", sandbox=box, code=code, timeout_seconds=PATIENCE_SECONDS)
            assert text.startswith("Exit code 4.\n[stdout]\nit's $HOME\n[This ran as a program of its own.")
            text = await assistant.call("run_code", sandbox=box, code="sleep 999", language="bash", timeout_seconds=1)
            assert "it was killed at its timeout" in text
            await assistant.call("write_file", sandbox=box, path="a.txt", content="ä" * 1_000_000)
            assert "list_sandboxes" in await assistant.error("wait_for_command", sandbox=box, command_id="unknown")

    asyncio.run(work())
    assert sandbox.files.read("a.txt") == "ä" * 1_000_000
    assert server.native(box)["timeout_at"] == timeout_at


def test_an_assistant_sees_what_changed(server):
    async def work():
        async with over_http(server.url, server.key) as assistant:
            box = await assistant.create()
            await succeed(assistant, box, "mkdir app; echo one >app/a; echo two >app/b")
            await assistant.call("create_checkpoint", sandbox=box, name="start")
            await succeed(assistant, box, "echo uno >app/a; rm app/b; echo three >app/c; touch elsewhere")
            selection = {"sandbox": box, "since": "start", "paths": ["/home/user/app"]}
            listed = [line.split()[:2] for line in (await assistant.call("show_changes", **selection)).splitlines()]
            expected = {"a": "changed", "b": "removed", "c": "added"}
            assert listed == [[change, f'"/home/user/app/{name}"'] for name, change in expected.items()]
            assert "\n-one\n+uno\n" in await assistant.call("show_changes", diff=True, **selection)
            assert '"name": "start"' in await assistant.error("show_changes", sandbox=box, since="begin")

    asyncio.run(work())


@pytest.mark.manual
def test_the_command_says_what_is_wrong_with_its_key_or_its_server(server):
    async def error(url, key, *arguments):
        async with over_stdio(url, key, *arguments, mode="legacy") as assistant:
            return await assistant.error("list_sandboxes")

    assert "give this MCP server a valid API key" in asyncio.run(error(server.url, "e2b_" + "0" * 40))
    assert "nobody" in asyncio.run(error(server.url, server.key, "--team", "nobody"))
    assert asyncio.run(error(server.url.replace("http:", "https:"), server.key)).startswith("No server answered at")


@pytest.mark.manual
@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGINT])
def test_the_command_finds_this_hosts_server_and_ends_with_its_input_or_a_signal(server, ending):
    client = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    command = [HULLBOX, "mcp", "--data-dir", server.layout.root]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=environment({}), text=True, **pipes) as process:
        for method, params in (("initialize", client), ("tools/call", {"name": "list_sandboxes"})):
            message = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            print(json.dumps(message), file=process.stdin, flush=True)
            result = json.loads(process.stdout.readline())["result"]
        assert not result["isError"]
        if ending:
            process.send_signal(ending)
        else:
            process.stdin.close()
        assert process.wait(PATIENCE_SECONDS) == (-ending if ending else 0)
        assert process.stdout.read() + process.stderr.read() == ""


@pytest.mark.manual
def test_javascript_runs_without_the_interpreter_in_a_sandbox_of_another_template(server, sandbox):
    template = server.api(f"POST /sandboxes/{sandbox.sandbox_id}/snapshots", name="plain")["template"]

    async def work():
        async with over_http(server.url, server.key) as assistant:
            box = await assistant.create(template=template, private_ports=True)
            code = {"code": "-1; console.log(6 * 7)", "language": "javascript", "timeout_seconds": PATIENCE_SECONDS}
            return await assistant.call("run_code", sandbox=box, **code)

    assert asyncio.run(work()).startswith("Exit code 0.\n[stdout]\n42\n[This ran as a program of its own.")
