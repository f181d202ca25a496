"""Offers the fleet over gRPC."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import grpc

from hullbox.domain.errors import HullboxError
from hullbox.rpc import wire
from hullbox.rpc.generated import worker_pb2 as pb
from hullbox.rpc.generated import worker_pb2_grpc
from hullbox.worker.fleet import Fleet

Context = grpc.aio.ServicerContext[Any, Any]


@asynccontextmanager
async def _statuses(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except HullboxError as error:
        await context.abort(wire.status_of(error), str(error)[: wire.MAX_ERROR_CHARACTERS])


class WorkerService(worker_pb2_grpc.WorkerServicer):
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    async def Prepare(self, request: pb.PrepareRequest, context: Context) -> pb.PrepareReply:
        async with _statuses(context):
            return pb.PrepareReply(disk_mib=await self._fleet.prepare(wire.machine_from(request.machine)))

    async def Start(self, request: pb.StartRequest, context: Context) -> pb.StartReply:
        async with _statuses(context):
            machine, identity = wire.machine_from(request.machine), wire.identity_from(request.identity)
            await self._fleet.start(request.sandbox_id, machine, identity)
            return pb.StartReply()

    async def Stop(self, request: pb.StopRequest, context: Context) -> pb.StopReply:
        async with _statuses(context):
            await self._fleet.stop(request.sandbox_id)
            return pb.StopReply()

    async def List(self, request: pb.ListRequest, context: Context) -> pb.ListReply:
        return pb.ListReply(sandbox_ids=self._fleet.sandbox_ids())

    async def Watch(self, request: pb.WatchRequest, context: Context) -> AsyncIterator[pb.WatchReply]:
        async for _ in self._fleet.losses():
            yield pb.WatchReply()
