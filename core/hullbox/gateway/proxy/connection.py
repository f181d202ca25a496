"""Defines what the HTTP handlers need from the TCP connection that they serve."""

from typing import Protocol

from hullbox.gateway.outcome import Outcome
from hullbox.gateway.policy.enforcer import Approval, PolicyEnforcer
from hullbox.gateway.policy.http_requests import Request
from hullbox.gateway.policy.refusal import EgressRefusalError
from hullbox.gateway.proxy.sockets import Stream

MAX_HEADER_BYTES = 128 * 1024


class ProxiedConnection(Protocol):
    """Connects an HTTP handler to the policy and the server of one guest connection.

    For each request, call `begin_request`, `check_request`, `charge_cluster_limits` and `approve_request`, in that
    order.
    """

    enforcer: PolicyEnforcer
    refusal: EgressRefusalError | None
    """If this is set, every request on the connection is refused with it."""

    @property
    def host(self) -> str:
        """This is the name or address that the guest connected to."""

    @property
    def authority(self) -> bytes:
        """This is the canonical host, with its port if that is not the default."""

    async def upstream(self) -> Stream:
        """Return the one connection to the server, and dial again if it has ended. A failure is a refusal."""

    def close_upstream(self) -> None: ...

    def begin_request(self, request: Request) -> Outcome:
        """Return the request's outcome, which the caller must end whatever becomes of the request."""

    def check_request(self, request: Request) -> None:
        """Refuse the request at once if the policy forbids it, so that a refused request dials nothing."""

    async def charge_cluster_limits(self, request: Request) -> None:
        """In a cluster, charge the request to its credentials' rate limits."""

    def approve_request(self, request: Request, outcome: Outcome) -> Approval:
        """Approve the request. Await nothing between this and sending it, so that the policy cannot change."""

    def record_refusal(self, refusal: EgressRefusalError, *, is_answered: bool = True) -> None:
        """Record a refusal. `is_answered` is false if the guest gets no HTTP response."""
