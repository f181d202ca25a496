"""Serves the gRPC calls that a cluster's workers make to its replicas."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc

from hullbox.domain.errors import HullboxError
from hullbox.domain.network.credential import RateLimit
from hullbox.domain.sandboxes.machine import MemoryPressure
from hullbox.engine.cluster.registry import WorkerRegistry
from hullbox.rpc import mutual_tls, wire
from hullbox.rpc.generated import cluster_pb2 as pb
from hullbox.rpc.generated import cluster_pb2_grpc
from hullbox.store.cluster.rate_limits import RateLimitStore
from hullbox.store.cluster.workers import WorkerReport

Context = grpc.aio.ServicerContext[Any, Any]


@asynccontextmanager
async def _call_from_worker(context: Context) -> AsyncIterator[None]:
    """Refuse a caller that has no worker's certificate, and report an expected error as UNAVAILABLE."""
    await mutual_tls.require_role(context, mutual_tls.WORKER)
    try:
        yield
    except HullboxError as error:
        await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))


class ClusterService(cluster_pb2_grpc.ClusterServicer):
    """Lets workers join, renew their leases and leave, and lets their gateways spend from shared rate limits."""

    def __init__(self, registry: WorkerRegistry, rate_limits: RateLimitStore, join_reply: pb.JoinReply) -> None:
        self._registry = registry
        self._rate_limits = rate_limits
        self._join_reply = join_reply

    async def Join(self, request: pb.JoinRequest, context: Context) -> pb.JoinReply:
        async with _call_from_worker(context):
            if request.cluster_id not in ("", self._join_reply.cluster_id):
                refusal = "This worker's data directory belongs to another cluster. Give it an empty one."
                await context.abort(grpc.StatusCode.FAILED_PRECONDITION, refusal)
            reply = pb.JoinReply(lease=await self._registry.join(request.name, request.address, request.lease))
            reply.MergeFrom(self._join_reply)
            return reply

    async def Renew(self, request: pb.RenewRequest, context: Context) -> pb.RenewReply:
        async with _call_from_worker(context):
            status = request.status
            has_room = status.has_disk_room and status.memory_pressure < MemoryPressure.SEVERE
            memory_limit_mib = status.memory_limit_mib if has_room else 0
            report = WorkerReport(
                wire.worker_status_from(status),
                request.description.fit,
                request.description.lineage,
                memory_limit_mib,
                status.vm_limit,
                request.is_draining,
                wire.host_features_from(request.description.features),
                wire.worker_measures_from(status),
            )
            renewed = await self._registry.renew(request.lease, report)
            if renewed is None:
                return pb.RenewReply()
            return pb.RenewReply(lease_seconds=self._join_reply.lease_seconds, **vars(renewed))

    async def Leave(self, request: pb.LeaveRequest, context: Context) -> pb.LeaveReply:
        async with _call_from_worker(context):
            await self._registry.leave(request.lease)
            return pb.LeaveReply()

    async def Charge(self, request: pb.ChargeRequest, context: Context) -> pb.ChargeReply:
        async with _call_from_worker(context):
            limits = {owner: RateLimit(limit.requests, limit.seconds) for owner, limit in request.limits.items()}
            return pb.ChargeReply(retry_seconds=await self._rate_limits.charge(limits))
