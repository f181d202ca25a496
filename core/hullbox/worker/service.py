"""Offers the fleet over gRPC."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Coroutine
from contextlib import asynccontextmanager, closing
from dataclasses import asdict
from typing import Any

import grpc

from hullbox.domain.errors import HullboxError
from hullbox.domain.image import ImageReference
from hullbox.domain.lifecycle import VmStatus
from hullbox.domain.recipe import RegistryLogin
from hullbox.domain.storage import Kind
from hullbox.rpc import wire
from hullbox.rpc.generated import worker_pb2 as pb
from hullbox.rpc.generated import worker_pb2_grpc
from hullbox.worker.errors import explained
from hullbox.worker.oci.loading import ImageLoader
from hullbox.worker.sandboxes.fencing import FencingTokens
from hullbox.worker.sandboxes.manager import SandboxManager
from hullbox.worker.snapshots.built_in import TemplateSnapshots
from hullbox.worker.storage.inventory import Inventory

Context = grpc.aio.ServicerContext[Any, Any]
_Order = pb.StartRequest | pb.SandboxRequest | pb.SuspendRequest | pb.WakeRequest | pb.SnapshotRequest


@asynccontextmanager
async def _statuses(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except HullboxError as error:
        await context.abort(wire.status_of(error), str(error)[: wire.MAX_ERROR_CHARACTERS])


async def _answer(context: Context, change: Awaitable[VmStatus]) -> pb.Condition:
    async with _statuses(context):
        return wire.condition_message(await change)


class WorkerService(worker_pb2_grpc.WorkerServicer):
    def __init__(
        self, fleet: SandboxManager, templates: TemplateSnapshots, images: ImageLoader, inventory: Inventory
    ) -> None:
        self._inventory = inventory
        self._fleet = fleet
        self._templates = templates
        self._images = images
        self._fences = FencingTokens()

    async def _fenced(self, request: _Order, context: Context, change: Coroutine[Any, Any, VmStatus]) -> pb.Condition:
        """Nothing is awaited between the check and the change's place in the sandbox's queue."""
        with closing(change):
            async with _statuses(context):
                self._fences.admit(request.sandbox_id, request.epoch)
                return wire.condition_message(await change)

    async def Describe(self, request: pb.DescribeRequest, context: Context) -> pb.DescribeReply:
        return pb.DescribeReply(
            lineage=self._templates.lineage,
            disks=self._templates.disks.built(),
            vmm=self._templates.vmm,
            fit=self._templates.fit,
        )

    async def Prepare(self, request: pb.PrepareRequest, context: Context) -> pb.PrepareReply:
        async with _statuses(context):
            disk = await self._fleet.prepare(wire.machine_from(request.machine), memory=request.memory)
            return pb.PrepareReply(disk_mib=disk.size_mib, disk_version=disk.version)

    async def FindImage(self, request: pb.Image, context: Context) -> pb.FindImageReply:
        async with _statuses(context):
            found = self._images.imported(ImageReference.parse(request.reference))
            return pb.FindImageReply(import_id=found.id if found else "")

    async def LoadImage(self, request: pb.LoadImageRequest, context: Context) -> None:  # type: ignore[override]
        async def say(line: str) -> None:
            await context.write(pb.LoadImageReply(line=line))

        given = request.login
        login = RegistryLogin("ecr" if given.kind == "ecr" else "basic", given.name, given.secret, given.region)
        async with _statuses(context):
            with explained():
                agent, image = self._fleet.agent(request.sandbox_id), ImageReference.parse(request.image.reference)
                config = await self._images.load(agent, image, login if given.kind else None, say)
            await context.write(pb.LoadImageReply(**asdict(config)))

    async def Start(self, request: pb.StartRequest, context: Context) -> pb.Condition:
        machine, identity = wire.machine_from(request.machine), wire.identity_from(request.identity)
        starting = self._fleet.start(
            request.sandbox_id, machine, identity, request.snapshot_id, memory=request.memory, spare=request.spare
        )
        return await self._fenced(request, context, starting)

    async def Claim(self, request: pb.ClaimRequest, context: Context) -> pb.Condition:
        return await _answer(context, self._fleet.claim(request.sandbox_id, wire.identity_from(request.identity)))

    async def Pause(self, request: pb.SandboxRequest, context: Context) -> pb.Condition:
        return await self._fenced(request, context, self._fleet.pause(request.sandbox_id))

    async def Suspend(self, request: pb.SuspendRequest, context: Context) -> pb.Condition:
        suspending = self._fleet.suspend(
            request.sandbox_id,
            memory=request.memory,
            require_agent=request.require_agent,
            if_idle_seconds=request.if_idle_seconds,
            saved_id=request.saved_id,
            parent_id=request.parent_id,
        )
        return await self._fenced(request, context, suspending)

    async def Wake(self, request: pb.WakeRequest, context: Context) -> pb.Condition:
        size, identity = wire.machine_from(request.machine).size, wire.identity_from(request.identity)
        waking = self._fleet.wake(request.sandbox_id, size, identity, request.saved_id, memory=request.memory)
        return await self._fenced(request, context, waking)

    async def Stop(self, request: pb.SandboxRequest, context: Context) -> pb.Condition:
        return await self._fenced(request, context, self._fleet.stop(request.sandbox_id))

    async def Inspect(self, request: pb.SandboxRequest, context: Context) -> pb.Condition:
        return await _answer(context, self._fleet.inspect(request.sandbox_id))

    async def Snapshot(self, request: pb.SnapshotRequest, context: Context) -> pb.Condition:
        saving = self._fleet.snapshot(
            request.sandbox_id, request.snapshot_id, request.parent_id, memory=request.memory, flush=request.flush
        )
        return await self._fenced(request, context, saving)

    async def DeleteSnapshot(self, request: pb.DeleteSnapshotRequest, context: Context) -> pb.DeleteSnapshotReply:
        async with _statuses(context):
            await self._fleet.delete_snapshot(request.snapshot_id)
            return pb.DeleteSnapshotReply()

    async def List(self, request: pb.ListRequest, context: Context) -> pb.ListReply:
        states = {name: state.value for name, state in self._fleet.states().items()}
        return pb.ListReply(states=states, snapshot_ids=self._fleet.snapshot_ids())

    async def Idleness(self, request: pb.IdlenessRequest, context: Context) -> pb.IdlenessReply:
        return pb.IdlenessReply(idle_seconds=await self._fleet.idle_seconds(request.sandbox_ids))

    async def Status(self, request: pb.StatusRequest, context: Context) -> pb.StatusReply:
        return self._fleet.status()

    async def Inventory(self, request: pb.InventoryRequest, context: Context) -> AsyncIterator[pb.Item]:
        async with _statuses(context):
            for item in await asyncio.to_thread(self._inventory.items):
                used_at = item.used_at.timestamp()
                yield pb.Item(kind=item.kind, name=item.name, size_bytes=item.size_bytes, used_at_unix_seconds=used_at)

    async def Discard(self, request: pb.Item, context: Context) -> pb.DiscardReply:
        async with _statuses(context):
            with explained():
                await asyncio.to_thread(self._inventory.discard, Kind(request.kind), request.name)
            return pb.DiscardReply()

    async def Watch(self, request: pb.WatchRequest, context: Context) -> AsyncIterator[pb.WatchReply]:
        async for _ in self._fleet.losses():
            yield pb.WatchReply()
