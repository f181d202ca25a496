"""The MCP server keeps no session, so an assistant's calls may go to any replica."""

import asyncio

import httpx2
import pytest

from tests.harness.assistant import how_to_wait, over_http
from tests.harness.waiting import PATIENCE_SECONDS


@pytest.mark.manual
def test_an_assistants_calls_are_spread_over_the_replicas(cluster):
    starts = {pod: len(pod.log) for pod in cluster.replicas}

    async def work():
        # The balancer alternates connections, so each request gets a new one.
        transport = httpx2.AsyncHTTPTransport(verify=False, limits=httpx2.Limits(max_keepalive_connections=0))
        async with over_http(cluster.url, cluster.key, mode="legacy", transport=transport) as assistant:
            box = await assistant.create()
            command = "until cat go 2>/dev/null; do sleep 0.2; done"
            started = await assistant.call("run_command", sandbox=box, command=command, wait_seconds=1)
            await assistant.call("create_checkpoint", sandbox=box, name="waiting")
            for word in ("first", "second"):
                await assistant.call("rollback", sandbox=box, checkpoint="waiting")
                await assistant.call("write_file", sandbox=box, path="word", content=word)
                await assistant.call("run_command", sandbox=box, command="mv word go")
                waiting = {"sandbox": box, "wait_seconds": PATIENCE_SECONDS} | how_to_wait(started)
                assert await assistant.call("wait_for_command", **waiting) == f"Exit code 0.\n[stdout]\n{word}"

    asyncio.run(work())
    assert ['"route": "/v1/mcp"' in pod.log[start:] for pod, start in starts.items()] == [True, True]
