"""The engine's handle on a worker."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import aclosing
from dataclasses import asdict
from datetime import UTC, datetime

import grpc

from hullbox.domain.cluster import LAST_EPOCH
from hullbox.domain.image import ImageConfig, ImageReference
from hullbox.domain.lifecycle import State, VmStatus
from hullbox.domain.machine import BuiltInDisk, GuestIdentity, Machine
from hullbox.domain.recipe import RegistryLogin
from hullbox.domain.sandbox import Sandbox
from hullbox.domain.storage import Kind, StorageItem
from hullbox.rpc import wire
from hullbox.rpc.generated import worker_pb2 as pb
from hullbox.rpc.generated import worker_pb2_grpc

# The worker bounds each of its own steps. These catch a worker that hangs.
_CHANGE_TIMEOUT_SECONDS = 3600
_QUERY_TIMEOUT_SECONDS = 60


async def _change(method: Callable[..., Awaitable[pb.Condition]], request: object) -> VmStatus:
    with wire.translated():
        return wire.condition_from(await method(request, timeout=_CHANGE_TIMEOUT_SECONDS))


class WorkerClient:
    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._stub = worker_pb2_grpc.WorkerStub(channel)

    async def describe(self) -> pb.DescribeReply:
        with wire.translated():
            return await self._stub.Describe(pb.DescribeRequest(), timeout=_QUERY_TIMEOUT_SECONDS)

    async def prepare(self, machine: Machine, memory: bool) -> BuiltInDisk:
        request = pb.PrepareRequest(machine=wire.machine_message(machine), memory=memory)
        with wire.translated():
            reply = await self._stub.Prepare(request, timeout=_CHANGE_TIMEOUT_SECONDS)
        return BuiltInDisk(reply.disk_version, reply.disk_mib)

    async def import_id(self, image: ImageReference) -> str:
        with wire.translated():
            return (
                await self._stub.FindImage(pb.Image(reference=str(image)), timeout=_QUERY_TIMEOUT_SECONDS)
            ).import_id

    async def load_image(
        self, sandbox_id: str, image: ImageReference, login: RegistryLogin | None, say: Callable[[str], None]
    ) -> ImageConfig:
        """Make an image a sandbox's root filesystem, and return the image's settings. The caller bounds its time."""
        given = pb.Login(**asdict(login)) if login else None
        last = pb.LoadImageReply()
        request = pb.LoadImageRequest(sandbox_id=sandbox_id, image=pb.Image(reference=str(image)), login=given)
        with wire.translated():
            async with aclosing(wire.follow(self._stub.LoadImage(request))) as replies:
                async for reply in replies:
                    last = reply
                    if reply.line:
                        say(reply.line)
        return ImageConfig(dict(last.env), last.user, last.workdir, tuple(last.shell), tuple(last.triggers))

    async def start(
        self,
        sandbox_id: str,
        machine: Machine,
        identity: GuestIdentity,
        snapshot_id: str | None,
        memory: bool,
        *,
        spare: bool = False,
        epoch: int = 0,
    ) -> VmStatus:
        request = pb.StartRequest(
            sandbox_id=sandbox_id,
            machine=wire.machine_message(machine),
            identity=wire.identity_message(identity),
            snapshot_id=snapshot_id or "",
            memory=memory,
            spare=spare,
            epoch=epoch,
        )
        return await _change(self._stub.Start, request)

    async def claim(self, sandbox_id: str, identity: GuestIdentity) -> VmStatus:
        request = pb.ClaimRequest(sandbox_id=sandbox_id, identity=wire.identity_message(identity))
        return await _change(self._stub.Claim, request)

    async def pause(self, sandbox: Sandbox) -> VmStatus:
        return await _change(self._stub.Pause, pb.SandboxRequest(sandbox_id=sandbox.id, epoch=sandbox.placement.epoch))

    async def suspend(
        self, sandbox: Sandbox, memory: bool, require_agent: bool = False, if_idle_seconds: int = 0
    ) -> VmStatus:
        request = pb.SuspendRequest(
            sandbox_id=sandbox.id,
            memory=memory,
            require_agent=require_agent,
            if_idle_seconds=if_idle_seconds,
            epoch=sandbox.placement.epoch,
            saved_id=sandbox.placement.pending_snapshot_id or "",
            parent_id=sandbox.placement.snapshot_id or "",
        )
        return await _change(self._stub.Suspend, request)

    async def wake(self, sandbox: Sandbox, identity: GuestIdentity, memory: bool) -> VmStatus:
        request = pb.WakeRequest(
            sandbox_id=sandbox.id,
            machine=wire.machine_message(sandbox.machine),
            identity=wire.identity_message(identity),
            memory=memory,
            epoch=sandbox.placement.epoch,
            saved_id=(sandbox.placement.is_snapshot_current and sandbox.placement.snapshot_id) or "",
        )
        return await _change(self._stub.Wake, request)

    async def stop(self, sandbox_id: str, epoch: int = LAST_EPOCH) -> VmStatus:
        return await _change(self._stub.Stop, pb.SandboxRequest(sandbox_id=sandbox_id, epoch=epoch))

    async def inspect(self, sandbox_id: str) -> VmStatus:
        return await _change(self._stub.Inspect, pb.SandboxRequest(sandbox_id=sandbox_id))

    async def snapshot(self, sandbox: Sandbox, snapshot_id: str, memory: bool, flush: bool) -> VmStatus:
        request = pb.SnapshotRequest(
            sandbox_id=sandbox.id,
            snapshot_id=snapshot_id,
            memory=memory,
            flush=flush,
            epoch=sandbox.placement.epoch,
            parent_id=sandbox.placement.snapshot_id or "",
        )
        return await _change(self._stub.Snapshot, request)

    async def delete_snapshot(self, snapshot_id: str) -> None:
        request = pb.DeleteSnapshotRequest(snapshot_id=snapshot_id)
        with wire.translated():
            await self._stub.DeleteSnapshot(request, timeout=_CHANGE_TIMEOUT_SECONDS)

    async def states(self) -> dict[str, State]:
        return {sandbox_id: State(state) for sandbox_id, state in (await self._list()).states.items()}

    async def snapshot_ids(self) -> set[str]:
        return set((await self._list()).snapshot_ids)

    async def _list(self) -> pb.ListReply:
        with wire.translated():
            return await self._stub.List(pb.ListRequest(), timeout=_QUERY_TIMEOUT_SECONDS)

    async def idle_seconds(self, sandbox_ids: Iterable[str]) -> dict[str, float]:
        request = pb.IdlenessRequest(sandbox_ids=sandbox_ids)
        with wire.translated():
            return dict((await self._stub.Idleness(request, timeout=_QUERY_TIMEOUT_SECONDS)).idle_seconds)

    async def status(self) -> pb.StatusReply:
        with wire.translated():
            return await self._stub.Status(pb.StatusRequest(), timeout=_QUERY_TIMEOUT_SECONDS)

    async def inventory(self) -> list[StorageItem]:
        with wire.translated():
            return [
                StorageItem(
                    Kind(one.kind), one.name, one.size_bytes, datetime.fromtimestamp(one.used_at_unix_seconds, UTC)
                )
                async for one in self._stub.Inventory(pb.InventoryRequest(), timeout=_CHANGE_TIMEOUT_SECONDS)
            ]

    async def discard(self, kind: Kind, name: str) -> None:
        with wire.translated():
            await self._stub.Discard(pb.Item(kind=kind, name=name), timeout=_CHANGE_TIMEOUT_SECONDS)

    async def watch(self) -> AsyncIterator[None]:
        """Yields when the worker is up, and then whenever it loses a VM. Raises when it goes down."""
        with wire.translated():
            async for _ in wire.follow(self._stub.Watch(pb.WatchRequest(), wait_for_ready=True)):
                yield
