"""Serves the two WebSockets that lead into a sandbox: a TCP connection to one of its ports, and SSH."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path, Request

from hullbox.agent_client import ports
from hullbox.api.dependencies import CallerDep, EngineDep, SandboxId
from hullbox.api.openapi import Responses
from hullbox.api.request_checks import ApiRoute
from hullbox.api.ssh.server import serve_ssh
from hullbox.api.websockets import Serve, TunnelResponse
from hullbox.domain.errors import ConflictError
from hullbox.engine.engine import Engine
from hullbox.http_proxy.tunnel import join
from hullbox.http_proxy.websocket import SUBPROTOCOL

router = APIRouter(tags=["Access"], route_class=ApiRoute)

_WEBSOCKET: Responses = {
    101: {
        "description": "The connection is now a WebSocket. Binary messages carry the bytes, and the text message `eof` "
        "ends its sender's data. Closing with any status but 1000 stands for a reset, and the reason says why. A "
        f"browser, which cannot set headers, offers the subprotocols `{SUBPROTOCOL}` and `hullbox.key.KEY`."
    }
}


@router.get(
    "/v1/sandboxes/{id}/ports/{port}/tunnel", status_code=101, responses=_WEBSOCKET, openapi_extra={"x-websocket": True}
)
async def open_port_tunnel(
    sandbox_id: SandboxId,
    port: Annotated[int, Path(ge=1, le=65535)],
    request: Request,
    engine: EngineDep,
    caller: CallerDep,
) -> TunnelResponse:
    """Open a WebSocket that carries one TCP connection to a port. The server there may listen only on loopback."""
    check = partial(engine.sandboxes.get, caller.team_id, sandbox_id)
    await check()
    return TunnelResponse(request, _connect_to_port(engine, caller.team_id, sandbox_id, port), check)


@router.get("/v1/sandboxes/{id}/ssh", status_code=101, responses=_WEBSOCKET, openapi_extra={"x-websocket": True})
async def open_ssh(sandbox_id: SandboxId, request: Request, engine: EngineDep, caller: CallerDep) -> TunnelResponse:
    """Open a WebSocket that carries one SSH connection. SSH asks for no credential, since the API key is checked."""
    sandbox = await engine.sandboxes.get(caller.team_id, sandbox_id)
    service = nullcontext(partial(serve_ssh, engine, sandbox))
    response = TunnelResponse(request, service, partial(engine.sandboxes.get, caller.team_id, sandbox_id))
    await engine.sandboxes.agent_of(sandbox)  # This wakes the sandbox, or says why it cannot be used.
    return response


@asynccontextmanager
async def _connect_to_port(engine: Engine, team_id: str, sandbox_id: str, port: int) -> AsyncIterator[Serve]:
    sandbox = await engine.sandboxes.get(team_id, sandbox_id)
    agent = await engine.sandboxes.agent_of(sandbox)
    try:
        async with ports.connect(agent.dialer, port, loopback=True) as connection:
            with engine.recorder.session(sandbox, "forward", destination=f"localhost:{port}"):
                yield partial(join, reader=connection.reader, writer=connection.writer)
    except ports.PortClosedError as error:
        raise ConflictError(str(error)) from None
