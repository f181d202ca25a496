"""Serves the MCP server, whose tools are in `hullbox.mcp`."""

import asyncio
import importlib
from functools import cache

from fastapi import APIRouter, Request, Response

from hullbox.api.openapi import Responses
from hullbox.api.request_checks import ApiRoute, secret_of
from hullbox.web.bodies import read_body
from hullbox.web.log_fields import request_log_fields

router = APIRouter(tags=["MCP"], route_class=ApiRoute)

_MESSAGE = {"schema": {"type": "object", "description": "This is one JSON-RPC message, as MCP defines it."}}
_PROTOCOL_ERROR = {"description": "A JSON-RPC error, or the API's own", "content": {"application/json": _MESSAGE}}
_RESPONSES: Responses = {
    200: {
        "description": "The response to a request, by itself or as the data of an event",
        "content": {"application/json": _MESSAGE, "text/event-stream": {"schema": {"type": "string"}}},
    },
    202: {"description": "A notification was accepted"},
    400: _PROTOCOL_ERROR,
    404: _PROTOCOL_ERROR,
}


@router.post(
    "/v1/mcp",
    response_class=Response,
    responses=_RESPONSES,
    openapi_extra={"requestBody": {"required": True, "content": {"application/json": _MESSAGE}}},
)
async def send_mcp_message(request: Request) -> Response:
    """Speak the Model Context Protocol, over Streamable HTTP without sessions. Its tools act with the request's key."""
    body = await read_body(request)
    if _import_server.cache_info().currsize == 0:
        await asyncio.to_thread(_import_server)
    from hullbox.mcp.streamable_http import McpResponse

    headers = {"X-API-Key": secret_of(request) or ""}
    if team := request.headers.get("hullbox-team"):
        headers["Hullbox-Team"] = team
    if log_fields := request_log_fields.get():  # The tools' own requests are logged under this one's id.
        headers["X-Request-Id"] = log_fields["request_id"]
    return McpResponse(body, request.app.state.front_end, headers)


@cache
def _import_server() -> None:
    """Import the MCP library, which takes most of a second and which most servers never need."""
    importlib.import_module("hullbox.mcp.streamable_http")
