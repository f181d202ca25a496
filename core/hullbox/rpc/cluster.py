"""A worker's handle on the API's replicas."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

import grpc

from hullbox.domain.egress import RateLimit
from hullbox.domain.errors import HostError, UnavailableError
from hullbox.rpc.generated import cluster_pb2 as pb
from hullbox.rpc.generated import cluster_pb2_grpc

T = TypeVar("T")
_TIMEOUT_SECONDS = 10


async def _ask(method: Callable[..., Awaitable[T]], request: object, seconds: float = _TIMEOUT_SECONDS) -> T:
    try:
        return await method(request, timeout=seconds)
    except grpc.aio.AioRpcError as failure:
        is_refusal = failure.code() in (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.FAILED_PRECONDITION)
        raise (HostError if is_refusal else UnavailableError)(failure.details()) from None


class ClusterClient:
    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._stub = cluster_pb2_grpc.ClusterStub(channel)

    async def join(self, request: pb.JoinRequest) -> pb.JoinReply:
        return await _ask(self._stub.Join, request)

    async def renew(self, request: pb.RenewRequest, seconds: float) -> pb.RenewReply:
        return await _ask(self._stub.Renew, request, seconds)

    async def leave(self, lease: int) -> None:
        await _ask(self._stub.Leave, pb.LeaveRequest(lease=lease))

    async def charge(self, limits: Mapping[str, RateLimit]) -> int:
        """Returns the seconds to wait, or 0 if they were charged."""
        given = {owner: pb.Limit(requests=limit.requests, seconds=limit.seconds) for owner, limit in limits.items()}
        return (await _ask(self._stub.Charge, pb.ChargeRequest(limits=given))).retry_seconds
