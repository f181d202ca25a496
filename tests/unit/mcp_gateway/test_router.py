"""The gateway keeps its other servers usable, and its names unchanged, while one server is slow or down."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager

import pytest
from mcp import Client, MCPError

from hullbox.mcp_gateway import backend, paths, router
from hullbox.mcp_gateway.config import Server, Source
from tests.harness.example import ROOT

pytestmark = pytest.mark.anyio
OWN_SERVER = f"exec {sys.executable} -IS {ROOT}/tests/mcp_gateway/own_server.py"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    """The servers run in the test's directory, and need no installing."""
    monkeypatch.setattr(paths, "DATA", tmp_path)
    monkeypatch.setattr(backend.install, "directory_of", lambda source: tmp_path)
    monkeypatch.setattr(backend.install, "install", lambda *arguments: None)


@asynccontextmanager
async def gateway(source, **commands):
    earlier_tasks = asyncio.all_tasks()
    servers = [Server(name, name, source, ["sh", "-c", command], {}) for name, command in commands.items()]
    joined = router.Router([*map(backend.Backend, servers)]).as_server()
    async with Client(joined, cache=None, validate_tool_results=False) as client:
        yield client
    tasks = asyncio.all_tasks() - earlier_tasks
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def names(client):
    return [tool.name for tool in (await client.list_tools()).tools]


async def who_answers(client, tool):
    return json.loads((await client.call_tool(tool)).content[0].text)["arguments"][0]


async def test_a_name_stays_with_a_server_that_is_down_and_the_server_is_started_again(tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "RETRY_SECONDS", 0)
    commands = {"one": f"test -e broken || {OWN_SERVER} one", "two": f"{OWN_SERVER} two"}
    async with gateway(Source(repository="acme/tools"), **commands) as client:
        assert await names(client) == ["describe", "crash", "two-describe", "two-crash"]
        (tmp_path / "broken").touch()
        with pytest.raises(MCPError, match="ended during the call"):
            await client.call_tool("crash")
        assert await names(client) == ["two-describe", "two-crash"]
        with pytest.raises(MCPError, match="'one' did not start"):
            await client.call_tool("describe")

        (tmp_path / "broken").unlink()
        while "describe" not in await names(client):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        assert [await who_answers(client, tool) for tool in ("describe", "two-describe")] == ["one", "two"]


async def test_a_call_does_not_wait_for_another_server_that_is_starting(tmp_path):
    slow = f"until test -e ready; do kill -0 $PPID || exit; sleep 0.01; done; {OWN_SERVER} slow"
    async with gateway(Source(), slow=slow, quick=f"{OWN_SERVER} quick") as client:
        listing = asyncio.create_task(names(client))
        assert (await who_answers(client, "quick-describe"), listing.done()) == ("quick", False)
        (tmp_path / "ready").touch()
        assert await listing == ["slow-describe", "slow-crash", "quick-describe", "quick-crash"]


async def test_a_list_leaves_out_a_server_that_does_not_send_its_own(monkeypatch, caplog):
    monkeypatch.setattr(router, "LIST_TIMEOUT_SECONDS", 0.01)
    async with gateway(Source(), mute=f"grep --line-buffered -v tools/list | {OWN_SERVER}") as client:
        assert await names(client) == []
    assert "'mute' did not list its tools in 0.01 s" in caplog.text
