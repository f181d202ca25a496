"""What an HTTP handler needs of the connection that it serves."""

from typing import Protocol

from hullbox.gateway.policy.enforcer import Approval, PolicyEnforcer
from hullbox.gateway.policy.http_requests import Request
from hullbox.gateway.policy.refusal import RefusalError
from hullbox.gateway.proxy.streams import Stream

MAX_HEADER_BYTES = 128 * 1024


class ProxiedConnection(Protocol):
    checkpoint: PolicyEnforcer
    failure: RefusalError | None
    """Why no request on this connection can be served."""

    @property
    def host(self) -> str:
        """The name or address that the guest connected to."""

    @property
    def authority(self) -> bytes:
        """The canonical host, with its port if that is not the default."""

    async def upstream(self) -> Stream:
        """The one connection to the server, made again if it has ended. It raises what the guest is told."""

    def drop_upstream(self) -> None: ...

    async def charge(self, request: Request) -> None:
        """Comes before `screen`."""

    def screen(self, request: Request) -> Approval:
        """Send the request without awaiting anything after this, so that no change of policy comes between."""

    def precheck(self, request: Request) -> None:
        """Raise now if `screen` is sure to, so that a refused request dials nothing."""

    def record_refusal(self, refusal: RefusalError) -> None: ...
