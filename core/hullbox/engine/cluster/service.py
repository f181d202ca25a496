"""What workers call."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc

from hullbox.domain.egress import RateLimit
from hullbox.domain.errors import HullboxError
from hullbox.engine.cluster.registry import WorkerRegistry
from hullbox.rpc import mutual_tls, wire
from hullbox.rpc.generated import cluster_pb2 as pb
from hullbox.rpc.generated import cluster_pb2_grpc
from hullbox.store.cluster.rate_limits import RateLimitStore
from hullbox.store.cluster.workers import Report

Context = grpc.aio.ServicerContext[Any, Any]


@asynccontextmanager
async def _from_worker(context: Context) -> AsyncIterator[None]:
    await mutual_tls.require_role(context, mutual_tls.WORKER)
    try:
        yield
    except HullboxError as error:
        await context.abort(grpc.StatusCode.UNAVAILABLE, str(error))


class ClusterService(cluster_pb2_grpc.ClusterServicer):
    def __init__(self, roster: WorkerRegistry, windows: RateLimitStore, welcome: pb.JoinReply) -> None:
        self._roster = roster
        self._windows = windows
        self._welcome = welcome

    async def Join(self, request: pb.JoinRequest, context: Context) -> pb.JoinReply:
        async with _from_worker(context):
            if request.cluster_id not in ("", self._welcome.cluster_id):
                refusal = "This worker's data directory belongs to another cluster. Give it an empty one."
                await context.abort(grpc.StatusCode.FAILED_PRECONDITION, refusal)
            reply = pb.JoinReply(lease=await self._roster.join(request.name, request.address, request.lease))
            reply.MergeFrom(self._welcome)
            return reply

    async def Renew(self, request: pb.RenewRequest, context: Context) -> pb.RenewReply:
        async with _from_worker(context):
            status, description = request.status, request.description
            limits = (status.memory_limit_mib if status.has_disk_room else 0, status.vm_limit)
            report = Report(
                wire.status_from(status), description.fit, description.lineage, *limits, request.is_draining
            )
            renewed = await self._roster.renew(request.lease, report)
            return (
                pb.RenewReply(lease_seconds=self._welcome.lease_seconds, **vars(renewed))
                if renewed
                else pb.RenewReply()
            )

    async def Leave(self, request: pb.LeaveRequest, context: Context) -> pb.LeaveReply:
        async with _from_worker(context):
            await self._roster.leave(request.lease)
            return pb.LeaveReply()

    async def Charge(self, request: pb.ChargeRequest, context: Context) -> pb.ChargeReply:
        async with _from_worker(context):
            limits = {owner: RateLimit(limit.requests, limit.seconds) for owner, limit in request.limits.items()}
            return pb.ChargeReply(retry_seconds=await self._windows.charge(limits))
