"""Forwards requests to a server that listens on a port inside a sandbox."""

import hmac

from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope, Send

from hullbox.agent_client import ports
from hullbox.domain.access.port_passes import PortSigner
from hullbox.domain.errors import ForbiddenError, SandboxNotFoundError, UnavailableError, UnusableSnapshotError, VmError
from hullbox.domain.sandboxes.sandbox import Ingress, Sandbox
from hullbox.e2b.cells import is_cell, recording_cell
from hullbox.e2b.dispatch import ToPort
from hullbox.e2b.port_links import BrowserRequest, for_own_origin_only, without_cookie
from hullbox.e2b.port_request import PortRequest
from hullbox.engine.engine import Engine
from hullbox.http_proxy.headers import Headers as RawHeaders
from hullbox.web.proxy import forwarded_headers

TOKEN_HEADER = "e2b-traffic-access-token"


class Ports:
    """Checks a request's access to a sandbox's port, wakes the sandbox if need be, and forwards the request."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def __call__(self, target: ToPort, scope: Scope, receive: Receive, send: Send) -> None:
        sandbox = await self._engine.sandboxes.get_for_traffic(target.sandbox_id)
        if not sandbox.wakes_on_use and not sandbox.intent:
            raise SandboxNotFoundError(sandbox.id)
        ingress = sandbox.ingress
        if ingress.token:
            browser = BrowserRequest(scope, PortSigner(sandbox.id, target.port, ingress.token))
            if browser.follows_link:
                await browser.exchange_ticket()(scope, receive, send)
                return
            if browser.has_cookie and TOKEN_HEADER not in Headers(scope=scope):
                browser.require_cookie()
                send = for_own_origin_only(send)
            else:
                _require_token(scope, ingress.token)
        try:
            if is_cell(target.port, scope) and sandbox.policy.checkpoints.before_commands:
                await self._checkpoint_before_cell(sandbox, target.port)
            with recording_cell(self._engine.recorder, sandbox, target.port, scope, receive, send) as channels:
                await self._forward(ingress, target, scope, *channels)
        except (VmError, UnusableSnapshotError):
            # The cause quotes the guest's console or describes the host, and a visitor may be anyone.
            raise UnavailableError("The sandbox did not wake. Connect to it to learn why.") from None

    async def _checkpoint_before_cell(self, sandbox: Sandbox, port: int) -> None:
        """Take a checkpoint, or raise PortClosedError if there is no interpreter.

        Otherwise a visitor who can run no code could still push out the sandbox's automatic checkpoints.
        """
        dialer = self._engine.guests.agent(sandbox.id, wake=True).dialer
        async with ports.connect(dialer, port, loopback=sandbox.ingress.loopback):
            pass
        await self._engine.checkpoints.before_command(sandbox)

    async def _forward(self, ingress: Ingress, target: ToPort, scope: Scope, receive: Receive, send: Send) -> None:
        if "e2b-sandbox-port" in Headers(scope=scope):
            send = _with_isolation_headers(send)
        headers = _headers_for_guest(scope, ingress, target.port)
        await PortRequest(self._engine.guests, ingress, target, scope, headers).forward(receive, send)


def _require_token(scope: Scope, expected: str) -> None:
    given = Headers(scope=scope).get(TOKEN_HEADER)
    if not given:
        raise ForbiddenError(f"This sandbox is private, and the header {TOKEN_HEADER} is missing")
    if not hmac.compare_digest(given.encode(), expected.encode()):
        raise ForbiddenError(f"This sandbox is private, and the header {TOKEN_HEADER} is invalid")


def _with_isolation_headers(send: Send) -> Send:
    """Mark the response to a request that was routed by headers, and so has one of the API's own URLs.

    No cache may replay the response as the API's, and no browser may run a script in it.
    """

    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] += [
                (b"vary", b"E2b-Sandbox-Id, E2b-Sandbox-Port"),
                (b"content-security-policy", b"sandbox"),
            ]
        await send(message)

    return send_with_headers


def _headers_for_guest(scope: Scope, ingress: Ingress, port: int) -> RawHeaders:
    received = Headers(scope=scope)
    host = received.get("host", f"localhost:{port}")
    added = {"host": host, "x-forwarded-proto": received.get("x-forwarded-proto", scope["scheme"])}
    if ingress.host_mask:
        added["host"] = ingress.host_mask.replace("${PORT}", str(port))
        added["x-forwarded-host"] = host
    # Our server has answered any Expect already. The token is for us, not for code in the guest.
    dropped = [name.encode() for name in (*added, "expect", TOKEN_HEADER)]
    encoded = [(name.encode(), value.encode("latin-1")) for name, value in added.items()]
    forwarded = forwarded_headers(scope["headers"], *dropped)
    return encoded + (without_cookie(forwarded) if ingress.token else forwarded)
