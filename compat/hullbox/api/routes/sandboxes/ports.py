"""Lists the ports on which a sandbox listens, and makes links that open them in a browser."""

from datetime import UTC, datetime
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import APIRouter, Path, Request, Response

from hullbox.agent_client.listeners import list_listeners
from hullbox.api.base_models import Reply, Time
from hullbox.api.dependencies import CallerDep, EngineDep, SandboxId
from hullbox.api.request_checks import ApiRoute
from hullbox.config.endpoint import port_url
from hullbox.domain.access.port_passes import LINK_PATH, TICKET_PARAMETER, PassKind, PortSigner
from hullbox.domain.errors import ConflictError, InvalidError, SandboxNotFoundError
from hullbox.domain.sandboxes.lifecycle import State
from hullbox.guest import protocol

router = APIRouter(tags=["Access"], route_class=ApiRoute)

# These belong to the templates' sshd, which is closed to the outside, the agent, the interpreter and the MCP gateway.
_OWN_PORTS = (protocol.SSH_PORT, protocol.PORT, 49999, 50005)


class ListeningPort(Reply):
    """Describes a TCP port on which a program in the sandbox listens."""

    port: int
    addresses: list[str]
    """The sockets are bound to these addresses, of IPv4 first."""
    process: str | None
    """This is the kernel's short name for the process, or null if it is not known."""
    url: str
    """This reaches the port over HTTP. A private port also needs the traffic token, or a link."""


class ListeningPorts(Reply):
    """Lists a sandbox's listening ports, in the order of their numbers."""

    ports: list[ListeningPort]


class PortLink(Reply):
    """Holds a URL that opens a port in a browser."""

    url: str
    expires_at: Time | None
    """The link has to be opened before this time. It is null for a public port."""


@router.get("/v1/sandboxes/{id}/ports")
async def list_ports(sandbox_id: SandboxId, request: Request, engine: EngineDep, caller: CallerDep) -> ListeningPorts:
    """List the TCP ports on which the sandbox's programs listen, apart from Hullbox's own. This never wakes it."""
    sandbox = await engine.sandboxes.get(caller.team_id, sandbox_id)
    not_running = ConflictError(f"Sandbox {sandbox_id!r} is not running. Wake it first.")
    if sandbox.state != State.RUNNING:
        raise not_running
    try:
        listeners = await list_listeners(engine.guests.agent(sandbox_id, wake=False), _OWN_PORTS)
    except SandboxNotFoundError:
        raise not_running from None  # Its VM has ended since it was looked up.
    return ListeningPorts(
        ports=[
            ListeningPort(
                port=listener.port,
                addresses=listener.addresses,
                process=listener.process,
                url=_url_of(request, sandbox_id, listener.port),
            )
            for listener in listeners
        ]
    )


@router.post("/v1/sandboxes/{id}/ports/{port}/link")
async def create_port_link(
    sandbox_id: SandboxId,
    port: Annotated[int, Path(ge=1, le=65535)],
    request: Request,
    response: Response,
    engine: EngineDep,
    caller: CallerDep,
) -> PortLink:
    """Make a URL that opens a port in a browser, also a private port. Nothing has to listen there yet."""
    sandbox = await engine.sandboxes.get(caller.team_id, sandbox_id)
    if port == protocol.PORT:
        raise InvalidError(f"Port {port} is the guest agent's, and has no page")
    url = _url_of(request, sandbox.id, port)
    if not sandbox.ingress.token:
        return PortLink(url=url, expires_at=None)
    ticket, expires_at = PortSigner(sandbox.id, port, sandbox.ingress.token).issue(PassKind.TICKET, datetime.now(UTC))
    response.headers["cache-control"] = "no-store"
    return PortLink(url=f"{url}{LINK_PATH}?{TICKET_PARAMETER}={ticket}", expires_at=expires_at)


def _url_of(request: Request, sandbox_id: str, port: int) -> str:
    """Return a port's URL. Without `public_url`, it has the scheme that the caller is known to be able to use."""
    public_url = request.app.state.public_url
    scheme = urlsplit(public_url).scheme if public_url else request.scope["scheme"]
    return port_url(scheme, request.app.state.domain, sandbox_id, port)
