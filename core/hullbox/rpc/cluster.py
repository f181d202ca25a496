"""Lets a worker's processes call the cluster's replicas. `proto/cluster.proto` defines the calls."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

import grpc

from hullbox.domain.errors import HostError, UnavailableError
from hullbox.domain.network.credential import RateLimit
from hullbox.rpc.generated import cluster_pb2 as pb
from hullbox.rpc.generated import cluster_pb2_grpc

Reply = TypeVar("Reply")
_TIMEOUT_SECONDS = 10
_REFUSAL_STATUSES = (grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.FAILED_PRECONDITION)


class ClusterClient:
    """Calls any replica on behalf of a worker.

    A refusal, which the operator has to fix, raises `HostError`. Any other failure raises `UnavailableError`.
    """

    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._stub = cluster_pb2_grpc.ClusterStub(channel)

    async def join(self, request: pb.JoinRequest) -> pb.JoinReply:
        """Renew the lease that the worker had before, or else get a new one."""
        return await _call(self._stub.Join, request)

    async def renew(self, request: pb.RenewRequest, seconds: float) -> pb.RenewReply:
        """Renew the lease and report the worker's status. `seconds` is how long to wait for the reply."""
        return await _call(self._stub.Renew, request, timeout_seconds=seconds)

    async def leave(self, lease: int) -> None:
        """Give up the lease with that number."""
        await _call(self._stub.Leave, pb.LeaveRequest(lease=lease))

    async def charge(self, limits: Mapping[str, RateLimit]) -> int:
        """Count one request against all of these rate limits, and return 0.

        If any of them is used up, count it against none, and return the seconds to wait.
        """
        messages = {owner: pb.Limit(requests=limit.requests, seconds=limit.seconds) for owner, limit in limits.items()}
        reply = await _call(self._stub.Charge, pb.ChargeRequest(limits=messages))
        return reply.retry_seconds


async def _call(
    method: Callable[..., Awaitable[Reply]], request: object, timeout_seconds: float = _TIMEOUT_SECONDS
) -> Reply:
    try:
        return await method(request, timeout=timeout_seconds)
    except grpc.aio.AioRpcError as failure:
        if failure.code() in _REFUSAL_STATUSES:
            raise HostError(failure.details()) from None
        raise UnavailableError(failure.details()) from None
