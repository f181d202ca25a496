"""Answers MCP's requests for tools, prompts and resources by passing each to the server that has the item.

The tools and prompts of a catalogue's server are listed as `<server>-<name>`, and those of a custom server under their
own names, unless an earlier server has taken the name. A request may use either form.
"""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.shared.exceptions import ConnectionClosedError

from hullbox.mcp_gateway import paths
from hullbox.mcp_gateway.backend import Backend

log = logging.getLogger(__name__)

MAX_PAGES = 100
"""The gateway reads at most this many pages of one of a server's lists."""
LIST_TIMEOUT_SECONDS = 60
"""A server that has started has this long to send one of its lists."""
# Each list has the name of a field of its reply, and the capability of the servers that have it.
_CAPABILITY_BY_LIST = {
    "tools": "tools",
    "prompts": "prompts",
    "resources": "resources",
    "resource_templates": "resources",
}

_Context = ServerRequestContext[Any]
_Route = tuple[Backend, str]
"""This is a server, and its own name for one of its tools or prompts."""


class _Names:
    """Names the tools, or the prompts, of all servers.

    A listed name is never taken back, so a call cannot reach another server while its own is down.
    """

    def __init__(self) -> None:
        self._listed: dict[str, _Route] = {}
        self._other_forms: dict[str, _Route] = {}

    def route_of(self, name: str) -> _Route | None:
        return self._listed.get(name) or self._other_forms.get(name)

    def assign(self, backend: Backend, own_name: str) -> str | None:
        """Return the name under which the item is listed, or None if other items have the names that it could take."""
        route = (backend, own_name)
        prefixed = f"{backend.server.name}-{own_name}"
        for name in (own_name, prefixed) if backend.server.source.repository else (prefixed,):
            if self._listed.setdefault(name, route) == route:
                self._other_forms.setdefault(own_name if name == prefixed else prefixed, route)
                return name
        log.warning("%r of the MCP server %r is left out, since its name is taken", prefixed, backend.server.key)
        return None


class Router:
    """Presents several servers as one. A list waits for the servers that are still starting."""

    def __init__(self, backends: Sequence[Backend]) -> None:
        self._backends = backends
        self._names_by_list = {"tools": _Names(), "prompts": _Names()}

    def as_server(self) -> Server[Any]:
        return Server(
            "mcp-gateway",
            version="1",
            get_tool_input_schema=lambda name: None,  # The library would otherwise list every tool before each call.
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_prompts=self._list_prompts,
            on_get_prompt=self._get_prompt,
            on_list_resources=self._list_resources,
            on_list_resource_templates=self._list_resource_templates,
            on_read_resource=self._read_resource,
        )

    async def _list_tools(self, context: _Context, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=await self._list_and_name("tools"))

    async def _call_tool(self, context: _Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        backend, name = await self._find("tools", params.name)
        client = await backend.client()
        on_progress = context.session.report_progress
        try:
            return await client.call_tool(name, params.arguments or {}, progress_callback=on_progress)
        except ConnectionClosedError:
            # The client would take the library's own error for the end of its connection to the gateway.
            message = f"The MCP server {backend.server.key!r} ended during the call. Its output is in {paths.LOG}."
            raise MCPError(types.INTERNAL_ERROR, message) from None

    async def _list_prompts(self, context: _Context, params: object) -> types.ListPromptsResult:
        return types.ListPromptsResult(prompts=await self._list_and_name("prompts"))

    async def _get_prompt(self, context: _Context, params: types.GetPromptRequestParams) -> types.GetPromptResult:
        backend, name = await self._find("prompts", params.name)
        client = await backend.client()
        return await client.get_prompt(name, params.arguments)

    async def _list_resources(self, context: _Context, params: object) -> types.ListResourcesResult:
        return types.ListResourcesResult(resources=[item for _, item in await self._list("resources")])

    async def _list_resource_templates(self, context: _Context, params: object) -> types.ListResourceTemplatesResult:
        listed = await self._list("resource_templates")
        return types.ListResourceTemplatesResult(resource_templates=[item for _, item in listed])

    async def _read_resource(
        self, context: _Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        """Ask each server that has resources in turn, because a server can have more of them than it lists."""
        refusal = MCPError(types.INVALID_PARAMS, f"No server has the resource {params.uri[:200]!r}")
        for backend in self._backends:
            try:
                client = await backend.client()
                if client.server_capabilities.resources is not None:
                    return await client.read_resource(params.uri)
            except MCPError as error:
                refusal = error
        raise refusal

    async def _find(self, kind: str, name: str) -> _Route:
        names = self._names_by_list[kind]
        # A name that has its server's prefix need not wait for other servers, which may still be installing.
        for backend in self._backends:
            has_prefix = not backend.server.source.repository and name.startswith(f"{backend.server.name}-")
            if has_prefix and not names.route_of(name):
                for item in await _list_of(backend, kind):
                    names.assign(backend, item.name)
        if not names.route_of(name):
            await self._list_and_name(kind)
        route = names.route_of(name)
        if not route:
            raise MCPError(types.INVALID_PARAMS, f"None of the gateway's {kind} is named {name[:200]!r}")
        return route

    async def _list_and_name(self, kind: str) -> list[Any]:
        """Return every server's tools or prompts under the gateway's names for them."""
        named = []
        for backend, item in await self._list(kind):
            name = self._names_by_list[kind].assign(backend, item.name)
            if name:
                named.append(item.model_copy(update={"name": name}))
        return named

    async def _list(self, kind: str) -> list[tuple[Backend, Any]]:
        lists = await asyncio.gather(*(_list_of(backend, kind) for backend in self._backends))
        return [(backend, item) for backend, items in zip(self._backends, lists, strict=True) for item in items]


async def _list_of(backend: Backend, kind: str) -> list[Any]:
    """Return one server's whole list. A server that fails has an empty one, so that the others stay usable."""
    try:
        client = await backend.client()
    except MCPError:
        return []  # The backend has logged why.
    if getattr(client.server_capabilities, _CAPABILITY_BY_LIST[kind]) is None:
        return []
    items = []
    cursor = None
    try:
        async with asyncio.timeout(LIST_TIMEOUT_SECONDS):
            for _ in range(MAX_PAGES):
                page = await getattr(client, f"list_{kind}")(cursor=cursor)
                items += getattr(page, kind)
                cursor = page.next_cursor
                if not cursor:
                    break
    except TimeoutError:
        log.warning("The MCP server %r did not list its %s in %s s", backend.server.key, kind, LIST_TIMEOUT_SECONDS)
    except (MCPError, ValueError) as error:
        if not (isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND):
            log.warning("The MCP server %r did not list its %s: %s", backend.server.key, kind, error)
    return items
