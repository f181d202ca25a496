"""Offers the worker's operations over gRPC. `proto/worker.proto` says what each call promises."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, closing
from dataclasses import asdict
from typing import Any

import grpc

from hullbox.domain.errors import HullboxError
from hullbox.domain.sandboxes.changes import ChangesPart
from hullbox.domain.sandboxes.lifecycle import VmStatus
from hullbox.domain.storage import Kind
from hullbox.domain.templates.image import ImageReference
from hullbox.rpc import changes, wire
from hullbox.rpc.generated import worker_pb2 as pb
from hullbox.rpc.generated import worker_pb2_grpc
from hullbox.worker.changes.service import DiskComparer
from hullbox.worker.errors import translate_host_errors
from hullbox.worker.oci.loading import ImageLoader
from hullbox.worker.sandboxes import queries
from hullbox.worker.sandboxes.manager import SandboxManager
from hullbox.worker.sandboxes.operations.claim import claim_warm_vm
from hullbox.worker.sandboxes.operations.grow_disk import grow_disk
from hullbox.worker.sandboxes.operations.pause import pause_sandbox
from hullbox.worker.sandboxes.operations.rollback import roll_back_sandbox
from hullbox.worker.sandboxes.operations.snapshot import copy_suspended, delete_snapshot, snapshot_sandbox
from hullbox.worker.sandboxes.operations.start import prepare_template, start_sandbox
from hullbox.worker.sandboxes.operations.stop import stop_sandbox
from hullbox.worker.sandboxes.operations.suspend import suspend_sandbox
from hullbox.worker.sandboxes.operations.wake import wake_sandbox
from hullbox.worker.storage.inventory import Inventory

Context = grpc.aio.ServicerContext[Any, Any]
_FencedRequest = (
    pb.StartRequest | pb.SandboxRequest | pb.SuspendRequest | pb.WakeRequest | pb.SnapshotRequest | pb.GrowDiskRequest
)


@asynccontextmanager
async def _errors_as_statuses(context: Context) -> AsyncIterator[None]:
    """End the call with the gRPC status of any expected error that the block raises."""
    try:
        yield
    except HullboxError as error:
        await context.abort(wire.status_of(error), str(error)[: wire.MAX_ERROR_CHARACTERS])


class WorkerService(worker_pb2_grpc.WorkerServicer):
    """Translates each gRPC call into an operation, and its result or error into a reply."""

    def __init__(self, manager: SandboxManager, images: ImageLoader, inventory: Inventory) -> None:
        self._manager = manager
        self._images = images
        self._inventory = inventory
        self._comparer = DiskComparer(manager)

    async def _run_fenced(
        self, request: _FencedRequest, context: Context, operation: Coroutine[Any, Any, VmStatus]
    ) -> pb.Condition:
        """Run the operation, unless a request with a higher epoch has come for the same sandbox.

        Nothing may be awaited between that check and the moment at which the operation queues for the sandbox's lock.
        """
        with closing(operation):
            async with _errors_as_statuses(context):
                self._manager.fencing_tokens.admit(request.sandbox_id, request.epoch)
                return wire.vm_status_message(await operation)

    async def Describe(self, request: pb.DescribeRequest, context: Context) -> pb.DescribeReply:
        templates = self._manager.templates
        return pb.DescribeReply(
            lineage=templates.lineage,
            disks=templates.disks.built(),
            vmm=templates.vmm,
            fit=templates.fit,
            features=pb.HostFeatures(**asdict(self._manager.vm_manager.platform.features())),
        )

    async def Prepare(self, request: pb.PrepareRequest, context: Context) -> pb.PrepareReply:
        async with _errors_as_statuses(context):
            disk = await prepare_template(self._manager, wire.machine_from(request.machine), memory=request.memory)
            return pb.PrepareReply(disk_mib=disk.size_mib, disk_version=disk.version)

    async def FindImage(self, request: pb.Image, context: Context) -> pb.FindImageReply:
        async with _errors_as_statuses(context):
            imported = self._images.find_imported(ImageReference.parse(request.reference))
            return pb.FindImageReply(import_id=imported.id if imported else "")

    async def LoadImage(self, request: pb.LoadImageRequest, context: Context) -> None:  # type: ignore[override]
        async def send_progress(line: str) -> None:
            await context.write(pb.LoadImageReply(line=line))

        async with _errors_as_statuses(context):
            with translate_host_errors():
                agent = queries.agent_of(self._manager, request.sandbox_id)
                reference = ImageReference.parse(request.image.reference)
                config = await self._images.load(agent, reference, wire.login_from(request.login), send_progress)
            await context.write(pb.LoadImageReply(**asdict(config)))

    async def Start(self, request: pb.StartRequest, context: Context) -> pb.Condition:
        operation = start_sandbox(
            self._manager,
            request.sandbox_id,
            wire.machine_from(request.machine),
            wire.identity_from(request.identity),
            snapshot_id=request.snapshot_id,
            memory=request.memory,
            warm=request.spare,
            resized=request.resized,
        )
        return await self._run_fenced(request, context, operation)

    async def Claim(self, request: pb.ClaimRequest, context: Context) -> pb.Condition:
        async with _errors_as_statuses(context):
            status = await claim_warm_vm(self._manager, request.sandbox_id, wire.identity_from(request.identity))
            return wire.vm_status_message(status)

    async def Pause(self, request: pb.SandboxRequest, context: Context) -> pb.Condition:
        return await self._run_fenced(request, context, pause_sandbox(self._manager, request.sandbox_id))

    async def Suspend(self, request: pb.SuspendRequest, context: Context) -> pb.Condition:
        operation = suspend_sandbox(
            self._manager,
            request.sandbox_id,
            memory=request.memory,
            require_agent=request.require_agent,
            if_idle_seconds=request.if_idle_seconds,
            snapshot_id=request.saved_id,
            parent_id=request.parent_id,
        )
        return await self._run_fenced(request, context, operation)

    async def Wake(self, request: pb.WakeRequest, context: Context) -> pb.Condition:
        operation = wake_sandbox(
            self._manager,
            request.sandbox_id,
            wire.machine_from(request.machine).size,
            wire.identity_from(request.identity),
            snapshot_id=request.saved_id,
            memory=request.memory,
        )
        return await self._run_fenced(request, context, operation)

    async def Rollback(self, request: pb.WakeRequest, context: Context) -> pb.Condition:
        operation = roll_back_sandbox(
            self._manager,
            request.sandbox_id,
            wire.machine_from(request.machine).size,
            wire.identity_from(request.identity),
            snapshot_id=request.saved_id,
            memory=request.memory,
        )
        return await self._run_fenced(request, context, operation)

    async def GrowDisk(self, request: pb.GrowDiskRequest, context: Context) -> pb.Condition:
        return await self._run_fenced(request, context, grow_disk(self._manager, request.sandbox_id, request.disk_mib))

    async def Stop(self, request: pb.SandboxRequest, context: Context) -> pb.Condition:
        return await self._run_fenced(request, context, stop_sandbox(self._manager, request.sandbox_id))

    async def Inspect(self, request: pb.SandboxRequest, context: Context) -> pb.Condition:
        async with _errors_as_statuses(context):
            return wire.vm_status_message(await self._manager.inspect(request.sandbox_id))

    async def Snapshot(self, request: pb.SnapshotRequest, context: Context) -> pb.Condition:
        operation = snapshot_sandbox(
            self._manager,
            request.sandbox_id,
            snapshot_id=request.snapshot_id,
            parent_id=request.parent_id,
            memory=request.memory,
            flush=request.flush,
            background=request.background,
        )
        return await self._run_fenced(request, context, operation)

    async def CopySuspended(self, request: pb.SnapshotRequest, context: Context) -> pb.Condition:
        operation = copy_suspended(self._manager, request.sandbox_id, request.snapshot_id, memory=request.memory)
        return await self._run_fenced(request, context, operation)

    async def DeleteSnapshot(self, request: pb.DeleteSnapshotRequest, context: Context) -> pb.DeleteSnapshotReply:
        async with _errors_as_statuses(context):
            await delete_snapshot(self._manager, request.snapshot_id)
            return pb.DeleteSnapshotReply()

    async def Compare(self, request: pb.CompareRequest, context: Context) -> None:  # type: ignore[override]
        async def send(part: ChangesPart) -> None:
            await context.write(changes.part_message(part))

        async with _errors_as_statuses(context):
            machine = wire.machine_from(request.machine)
            disks = changes.disks_from(request)
            await self._comparer.compare(request.sandbox_id, machine, disks, changes.filter_from(request), send)

    async def List(self, request: pb.ListRequest, context: Context) -> pb.ListReply:
        states = {sandbox_id: state.value for sandbox_id, state in queries.sandbox_states(self._manager).items()}
        status = queries.status_if_readable(self._manager) if request.with_status else None
        return pb.ListReply(states=states, snapshot_ids=self._manager.snapshots.names(), status=status)

    async def Idleness(self, request: pb.IdlenessRequest, context: Context) -> pb.IdlenessReply:
        return pb.IdlenessReply(idle_seconds=await queries.idle_seconds(self._manager, request.sandbox_ids))

    async def ReadHistory(self, request: pb.SandboxRequest, context: Context) -> pb.HistoryReply:
        async with _errors_as_statuses(context):
            return pb.HistoryReply(history=await queries.read_history(self._manager, request.sandbox_id))

    async def Status(self, request: pb.StatusRequest, context: Context) -> pb.StatusReply:
        return queries.worker_status(self._manager)

    async def Inventory(self, request: pb.InventoryRequest, context: Context) -> AsyncIterator[pb.Item]:
        async with _errors_as_statuses(context):
            for item in await asyncio.to_thread(self._inventory.items):
                yield wire.storage_item_message(item)

    async def Discard(self, request: pb.Item, context: Context) -> pb.DiscardReply:
        async with _errors_as_statuses(context):
            with translate_host_errors():
                await asyncio.to_thread(self._inventory.discard, Kind(request.kind), request.name)
            return pb.DiscardReply()

    async def Watch(self, request: pb.WatchRequest, context: Context) -> AsyncIterator[pb.WatchReply]:
        async for _ in self._manager.notifications.subscribe():
            yield pb.WatchReply()
