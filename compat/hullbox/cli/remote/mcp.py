"""Defines `hullbox mcp`."""

import asyncio
import signal

import click

from hullbox.cli.connection import with_client
from hullbox.client.api import ApiClient


@click.command()
@with_client
def mcp(client: ApiClient) -> None:
    """Give a coding assistant tools for sandboxes, as an MCP server on standard input and output.

    The assistant starts this command itself. For example: claude mcp add hullbox -- hullbox mcp
    """
    # Python would first wait for the thread that reads the input, and there is nothing to undo.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    asyncio.run(_serve(client))


async def _serve(client: ApiClient) -> None:
    # The library is slow to import, and `--help` does not need it.
    from hullbox.mcp.api import Api
    from hullbox.mcp.server import serve_stdio

    async with client.async_http() as http:
        await serve_stdio(Api(http, client.auth_headers))
