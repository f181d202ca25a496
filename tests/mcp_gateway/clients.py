"""Talks to a sandbox's gateway through the official MCP client."""

import asyncio
import os
import ssl

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.harness.waiting import PATIENCE_SECONDS


def http_client(token):
    trust = ssl.create_default_context(cafile=os.environ["SSL_CERT_FILE"])
    headers = {"Authorization": f"Bearer {token}"}
    return httpx2.AsyncClient(headers=headers, verify=trust, timeout=PATIENCE_SECONDS, trust_env=False)


def ask(sandbox, request, mode="auto"):
    """Connects, and returns the result of `request(client)`."""

    async def connect_and_ask():
        async with http_client(sandbox.get_mcp_token()) as http:
            transport = streamable_http_client(sandbox.get_mcp_url(), http_client=http)
            async with Client(transport, mode=mode, validate_tool_results=False) as client:
                (result,) = await asyncio.gather(request(client), return_exceptions=True)
        if isinstance(result, Exception):  # Inside the block, the client would wrap it in groups.
            raise result
        return result

    return asyncio.run(connect_and_ask())


def tools(sandbox, mode="auto"):
    return [tool.name for tool in ask(sandbox, lambda client: client.list_tools(), mode).tools]


def call(sandbox, tool, /, **arguments):
    result = ask(sandbox, lambda client: client.call_tool(tool, arguments))
    assert not result.is_error, result
    return result.content[0].text
