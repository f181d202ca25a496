"""Presents a worker's several gateway processes to the replicas as one gateway."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

import grpc

from hullbox.relay.lease_guard import Context, LeaseGuard
from hullbox.rpc.gateway_group import GatewayGroup
from hullbox.rpc.generated import gateway_pb2 as pb
from hullbox.rpc.generated import gateway_pb2_grpc


class GatewayGroupService(gateway_pb2_grpc.GatewayServicer):
    """Passes the replicas' calls on to the group. As in `RpcForwarder`, only `Attach` and `Watch` wait for it."""

    def __init__(self, group: GatewayGroup, lease_guard: LeaseGuard) -> None:
        self._group = group
        self._lease_guard = lease_guard

    async def Attach(self, request: pb.AttachRequest, context: Context) -> pb.AttachReply:
        async with self._admitted(context):
            return await self._group.Attach(request, timeout=context.time_remaining(), wait_for_ready=True)

    async def Detach(self, request: pb.DetachRequest, context: Context) -> pb.Empty:
        async with self._admitted(context):
            return await self._group.Detach(request, timeout=context.time_remaining())

    async def List(self, request: pb.Empty, context: Context) -> pb.ListReply:
        async with self._admitted(context):
            return await self._group.List(request, timeout=context.time_remaining())

    async def CheckProxy(self, request: pb.CheckProxyRequest, context: Context) -> pb.CheckProxyReply:
        async with self._admitted(context):
            return await self._group.CheckProxy(request, timeout=context.time_remaining(), wait_for_ready=False)

    async def CheckService(self, request: pb.CheckServiceRequest, context: Context) -> pb.CheckServiceReply:
        async with self._admitted(context):
            return await self._group.CheckService(request, timeout=context.time_remaining(), wait_for_ready=False)

    async def Collect(self, request: pb.CollectRequest, context: Context) -> pb.CollectReply:
        async with self._admitted(context):
            return await self._group.Collect(request, timeout=context.time_remaining())

    async def CollectTraffic(self, request: pb.CollectTrafficRequest, context: Context) -> pb.CollectTrafficReply:
        async with self._admitted(context):
            return await self._group.CollectTraffic(request, timeout=context.time_remaining())

    async def Save(self, request: pb.SaveRequest, context: Context) -> pb.Empty:
        await context.abort(grpc.StatusCode.UNIMPLEMENTED, "Only callers on the gateway's machine use this")

    async def Watch(self, request: pb.Empty, context: Context) -> AsyncIterator[pb.Empty]:
        async with self._admitted(context), aclosing(self._group.notifications()) as notifications:
            async for notification in notifications:
                yield notification

    @asynccontextmanager
    async def _admitted(self, context: Context) -> AsyncIterator[None]:
        """Check the caller's lease, and give it the status of a call that fails in the block."""
        await self._lease_guard.admit(context)
        try:
            yield
        except grpc.aio.AioRpcError as failure:
            await context.abort(failure.code(), failure.details() or "")
