"""Serves the WebSocket that attaches a client to a command's terminal."""

from contextlib import nullcontext
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import Field

from hullbox.agent_client.processes import ById
from hullbox.api.base_models import QueryParameters, Reply
from hullbox.api.dependencies import CallerDep, EngineDep, SandboxId
from hullbox.api.errors import Error
from hullbox.api.openapi import websocket_response
from hullbox.api.request_checks import ApiRoute
from hullbox.api.routes.sandboxes.commands import CommandExit, CommandGap, CommandOutput
from hullbox.api.terminal.messages import TerminalAttached, TerminalWritten
from hullbox.api.terminal.session import serve_terminal
from hullbox.api.websockets import MessagesResponse

router = APIRouter(tags=["Commands"], route_class=ApiRoute)

_EVENTS: dict[str, type[Reply]] = {
    "attached": TerminalAttached,
    "replay": CommandOutput,
    "stdout": CommandOutput,
    "gap": CommandGap,
    "written": TerminalWritten,
    "exit": CommandExit,
    "interrupted": Error,
}
_DESCRIPTION = (
    "The connection is now a WebSocket. The server's text messages are JSON objects with the `id`, the `event` and the "
    "`data` of one event, and output is in base64. The client sends input as binary messages, and the text messages "
    '`{"type": "resize", "columns": 80, "rows": 24}` and `{"type": "ack", "bytes": OUTPUT_SO_FAR}`.'
)


class TerminalQuery(QueryParameters):
    """Says where a connection to a terminal goes on from."""

    after: Annotated[int | None, Field(ge=0, lt=2**63)] = None
    """The output goes on after the event with this id. Without it, the output that is kept comes first, as `replay`."""
    replaces: Annotated[str | None, Field(pattern="^[0-9a-f]{32}$")] = None
    """This connection is ended first, so that none of its input arrives late."""


@router.get(
    "/v1/sandboxes/{id}/commands/{command_id}/terminal",
    status_code=101,
    responses=websocket_response(_DESCRIPTION, _EVENTS),
    openapi_extra={"x-websocket": True},
)
async def attach_terminal(
    sandbox_id: SandboxId,
    command_id: str,
    query: Annotated[TerminalQuery, Query()],
    request: Request,
    engine: EngineDep,
    caller: CallerDep,
) -> MessagesResponse:
    """Open a WebSocket to a command's terminal. It does not wake the sandbox, and closing it ends nothing."""
    get_sandbox = partial(engine.sandboxes.get, caller.team_id, sandbox_id)
    serve = partial(serve_terminal, engine, await get_sandbox(), ById(command_id[:100]), query.after, query.replaces)
    return MessagesResponse(request, nullcontext(serve), get_sandbox)
