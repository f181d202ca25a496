"""Calls the MCP server's tools through the official client, as a coding assistant would."""

import json
import re
from contextlib import asynccontextmanager

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.harness.server import HULLBOX
from tests.harness.waiting import PATIENCE_SECONDS

MODES = ["legacy", "auto"]
"""In the first, the client starts with a handshake, as most assistants do. In the second, it needs none."""


class Assistant:
    """Has a connected client, and checks that each call succeeds or fails as the test expects."""

    def __init__(self, client):
        self.client = client

    async def result(self, tool, /, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, result.content
        return result

    async def call(self, tool, /, **arguments):
        (text,) = (await self.result(tool, **arguments)).content
        return text.text

    async def error(self, tool, /, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error, result.content
        return result.content[0].text

    async def create(self, **arguments):
        return json.loads(await self.call("create_sandbox", **arguments))["id"]


def how_to_wait(text):
    """Return the arguments for `wait_for_command` that a result gives."""
    command_id, after = re.search(r'command_id="(\w+)" and after=(\d+)', text).groups()
    return {"command_id": command_id, "after": int(after)}


@asynccontextmanager
async def over_http(url, key, *, mode="auto", headers=None, transport=None):
    headers = {"Authorization": f"Bearer {key}"} | (headers or {})
    options = {"headers": headers, "timeout": PATIENCE_SECONDS, "transport": transport}
    async with (
        httpx2.AsyncClient(trust_env=False, verify=False, **options) as http,
        Client(streamable_http_client(f"{url}/v1/mcp", http_client=http), mode=mode) as client,
    ):
        yield Assistant(client)


@asynccontextmanager
async def over_stdio(url, key, *arguments, mode="auto"):
    """Start `hullbox mcp` as on another machine: with only the URL and a key."""
    env = {"HULLBOX_URL": url, "HULLBOX_API_KEY": key, "HULLBOX_DATA_DIR": "/nonexistent"}
    command = StdioServerParameters(command=str(HULLBOX), args=["mcp", *arguments], env=env)
    async with Client(command, mode=mode) as client:
        yield Assistant(client)
