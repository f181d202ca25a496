"""Lets the engine call a worker. `proto/worker.proto` defines the calls."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import aclosing
from dataclasses import replace

import grpc

from hullbox.domain.cluster import LAST_EPOCH
from hullbox.domain.errors import ConflictError, HullboxError
from hullbox.domain.sandboxes.changes import ChangesFilter, ChangesPart, ComparedDisks
from hullbox.domain.sandboxes.checkpoint import Checkpoint
from hullbox.domain.sandboxes.lifecycle import State, VmStatus
from hullbox.domain.sandboxes.machine import BuiltInDisk, GuestIdentity, Machine
from hullbox.domain.sandboxes.sandbox import Sandbox
from hullbox.domain.storage import Kind, StorageItem, WorkerStatus
from hullbox.domain.templates.image import ImageConfig, ImageReference
from hullbox.domain.templates.recipe import RegistryLogin
from hullbox.rpc import changes, wire
from hullbox.rpc.generated import worker_pb2 as pb
from hullbox.rpc.generated import worker_pb2_grpc

# The worker bounds each of its own steps. These timeouts catch a worker that hangs.
_CHANGE_TIMEOUT_SECONDS = 3600
_QUERY_TIMEOUT_SECONDS = 60


async def _request_change(method: Callable[..., Awaitable[pb.Condition]], request: object) -> VmStatus:
    with wire.translate_errors():
        reply = await method(request, timeout=_CHANGE_TIMEOUT_SECONDS)
    return wire.vm_status_from(reply)


def _rollback_error(failure: grpc.aio.AioRpcError) -> HullboxError:
    if failure.code() == grpc.StatusCode.UNIMPLEMENTED:
        return ConflictError("The sandbox's worker has to be upgraded before it can roll a sandbox back.")
    return wire.error_from(failure)


class WorkerClient:
    """Calls one worker, and raises the domain error that the worker raised, or `UnavailableError` if it is down.

    Every call may be repeated. A change to a sandbox runs to its end even if its caller goes away. It returns the
    sandbox's status, which is not the one that was asked for if the VM died in the meantime. The worker refuses a
    change whose epoch is lower than that of an earlier one for the same sandbox.
    """

    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._stub = worker_pb2_grpc.WorkerStub(channel)

    async def describe(self) -> pb.DescribeReply:
        """Return what saved memory depends on at this worker, and which built-in disks it has built."""
        with wire.translate_errors():
            return await self._stub.Describe(pb.DescribeRequest(), timeout=_QUERY_TIMEOUT_SECONDS)

    async def prepare(self, machine: Machine, memory: bool) -> BuiltInDisk:
        """Make the machine's disk ready, and with `memory` its snapshot too.

        If the disk has to be built first, this starts the build and raises `UnavailableError`.
        """
        request = pb.PrepareRequest(machine=wire.machine_message(machine), memory=memory)
        with wire.translate_errors():
            reply = await self._stub.Prepare(request, timeout=_CHANGE_TIMEOUT_SECONDS)
        return BuiltInDisk(reply.disk_version, reply.disk_mib)

    async def import_id(self, image: ImageReference) -> str:
        """Return the id of the worker's import of this image, or an empty string if it has none."""
        with wire.translate_errors():
            reply = await self._stub.FindImage(pb.Image(reference=str(image)), timeout=_QUERY_TIMEOUT_SECONDS)
        return reply.import_id

    async def load_image(
        self, sandbox_id: str, image: ImageReference, login: RegistryLogin | None, on_progress: Callable[[str], None]
    ) -> ImageConfig:
        """Make an image a sandbox's root filesystem, and return the image's settings.

        `on_progress` is called with each line of progress. There is no timeout, so the caller has to bound the time.
        """
        request = pb.LoadImageRequest(
            sandbox_id=sandbox_id, image=pb.Image(reference=str(image)), login=wire.login_message(login)
        )
        last_reply = pb.LoadImageReply()
        with wire.translate_errors():
            async with aclosing(wire.stream_replies(self._stub.LoadImage(request))) as replies:
                async for reply in replies:
                    last_reply = reply
                    if reply.line:
                        on_progress(reply.line)
        return ImageConfig(
            env=dict(last_reply.env),
            user=last_reply.user,
            workdir=last_reply.workdir,
            shell=tuple(last_reply.shell),
            triggers=tuple(last_reply.triggers),
        )

    async def start(
        self,
        sandbox_id: str,
        machine: Machine,
        identity: GuestIdentity,
        snapshot_id: str | None,
        memory: bool,
        *,
        warm: bool = False,
        resized: bool = False,
        epoch: int = 0,
    ) -> VmStatus:
        """Start a sandbox from a snapshot, or else from the machine's built-in template. A failure leaves nothing.

        Without `memory` it boots from the disk. With `warm` it becomes a warm VM, which is frozen until it is claimed,
        and which the worker ends whenever a sandbox needs its room. `resized` says that the size is not the template's
        own.
        """
        request = pb.StartRequest(
            sandbox_id=sandbox_id,
            machine=wire.machine_message(machine),
            identity=wire.identity_message(identity),
            snapshot_id=snapshot_id or "",
            memory=memory,
            spare=warm,
            resized=resized,
            epoch=epoch,
        )
        return await _request_change(self._stub.Start, request)

    async def claim(self, sandbox_id: str, identity: GuestIdentity) -> VmStatus:
        """Turn a warm VM into a sandbox, or raise `NotFoundError` if it is gone.

        This returns at once, unless there are volumes to mount. The guest takes its identity afterwards. Until then it
        accepts no connection, and `inspect` waits.
        """
        request = pb.ClaimRequest(sandbox_id=sandbox_id, identity=wire.identity_message(identity))
        return await _request_change(self._stub.Claim, request)

    async def pause(self, sandbox: Sandbox) -> VmStatus:
        """Freeze the sandbox's VM, which stays in memory."""
        return await _request_change(
            self._stub.Pause, pb.SandboxRequest(sandbox_id=sandbox.id, epoch=sandbox.placement.epoch)
        )

    async def suspend(
        self, sandbox: Sandbox, memory: bool, require_agent: bool = False, if_idle_seconds: int = 0
    ) -> VmStatus:
        """Save the sandbox and end its VM, provided that it has been idle for `if_idle_seconds`.

        With `require_agent` this fails unless the guest confirms that it has written out its cached data. After a
        failure the sandbox is as it was. In a cluster it is uploaded as its placement's pending snapshot.
        """
        request = pb.SuspendRequest(
            sandbox_id=sandbox.id,
            memory=memory,
            require_agent=require_agent,
            if_idle_seconds=if_idle_seconds,
            epoch=sandbox.placement.epoch,
            saved_id=sandbox.placement.pending_snapshot_id or "",
            parent_id=sandbox.placement.snapshot_id or "",
        )
        return await _request_change(self._stub.Suspend, request)

    async def wake(self, sandbox: Sandbox, identity: GuestIdentity, memory: bool) -> VmStatus:
        """Make a paused or suspended sandbox run again. After a failure it is as it was.

        Without `memory` a suspended sandbox boots from its disk. If `memory` is asked for and has been lost, nothing is
        done. In a cluster it wakes from the bucket, if its placement's snapshot is current.
        """
        placement = sandbox.placement
        current_snapshot_id = placement.snapshot_id if placement.is_snapshot_current else None
        request = pb.WakeRequest(
            sandbox_id=sandbox.id,
            machine=wire.machine_message(sandbox.machine),
            identity=wire.identity_message(identity),
            memory=memory,
            epoch=placement.epoch,
            saved_id=current_snapshot_id or "",
        )
        return await _request_change(self._stub.Wake, request)

    async def roll_back(self, sandbox: Sandbox, checkpoint: Checkpoint, identity: GuestIdentity) -> VmStatus:
        """Replace whatever the worker holds of the sandbox with a VM that starts from the checkpoint.

        After any failure but `NoAnswerError` the sandbox is as it was. If the old state is gone and the new VM does not
        start, the status says that the sandbox is suspended at the checkpoint, or that nothing is left of it.
        """
        request = pb.WakeRequest(
            sandbox_id=sandbox.id,
            machine=wire.machine_message(replace(sandbox.machine, size=checkpoint.size)),
            identity=wire.identity_message(identity),
            memory=checkpoint.has_memory,
            epoch=sandbox.placement.epoch,
            saved_id=checkpoint.snapshot_id,
        )
        with wire.translate_errors(_rollback_error):
            reply = await self._stub.Rollback(request, timeout=_CHANGE_TIMEOUT_SECONDS)
        return wire.vm_status_from(reply)

    async def grow_disk(self, sandbox: Sandbox, disk_mib: int) -> VmStatus:
        """Grow a running sandbox's disk and its filesystem to at least this size. Any other is left as it is."""
        request = pb.GrowDiskRequest(sandbox_id=sandbox.id, disk_mib=disk_mib, epoch=sandbox.placement.epoch)
        return await _request_change(self._stub.GrowDisk, request)

    async def stop(self, sandbox_id: str, epoch: int = LAST_EPOCH) -> VmStatus:
        """Delete all that the worker holds of the sandbox. With the default epoch, it can never return there."""
        return await _request_change(self._stub.Stop, pb.SandboxRequest(sandbox_id=sandbox_id, epoch=epoch))

    async def inspect(self, sandbox_id: str) -> VmStatus:
        """Return the sandbox's status, once any change that is under way has ended."""
        return await _request_change(self._stub.Inspect, pb.SandboxRequest(sandbox_id=sandbox_id))

    async def snapshot(
        self, sandbox: Sandbox, snapshot_id: str, memory: bool, flush: bool, *, background: bool = False
    ) -> VmStatus:
        """Take a snapshot of a sandbox, which keeps running.

        With `flush`, or without `memory`, the guest is first asked to write out its cached data. A snapshot in the
        `background` does not count as a use of the sandbox.
        """
        request = pb.SnapshotRequest(
            sandbox_id=sandbox.id,
            snapshot_id=snapshot_id,
            memory=memory,
            flush=flush,
            background=background,
            epoch=sandbox.placement.epoch,
            parent_id=sandbox.placement.snapshot_id or "",
        )
        return await _request_change(self._stub.Snapshot, request)

    async def copy_suspended(self, sandbox: Sandbox, snapshot_id: str, memory: bool) -> VmStatus:
        """Make a snapshot from the files of a sandbox that is suspended on the worker's disk."""
        request = pb.SnapshotRequest(
            sandbox_id=sandbox.id, snapshot_id=snapshot_id, memory=memory, epoch=sandbox.placement.epoch
        )
        return await _request_change(self._stub.CopySuspended, request)

    async def delete_snapshot(self, snapshot_id: str) -> None:
        """Delete a snapshot from the worker's disk. A copy in the bucket stays."""
        request = pb.DeleteSnapshotRequest(snapshot_id=snapshot_id)
        with wire.translate_errors():
            await self._stub.DeleteSnapshot(request, timeout=_CHANGE_TIMEOUT_SECONDS)

    async def compare(
        self, sandbox: Sandbox, disks: ComparedDisks, wanted: ChangesFilter
    ) -> AsyncGenerator[ChangesPart]:
        """Yield the parts of a comparison of two disks. Closing the generator ends the comparison."""
        request = changes.request_message(sandbox, disks, wanted)
        with wire.translate_errors(changes.error_from):
            call = self._stub.Compare(request, timeout=_CHANGE_TIMEOUT_SECONDS)
            async with aclosing(wire.stream_replies(call)) as replies:
                async for reply in replies:
                    yield changes.part_from(reply)

    async def states(self) -> dict[str, State]:
        """Return the state of every sandbox on the worker. One that is still starting counts as running."""
        reply = await self._list()
        return {sandbox_id: State(state) for sandbox_id, state in reply.states.items()}

    async def states_and_status(self) -> tuple[dict[str, State], WorkerStatus | None]:
        """Return `states`, and from the same call the worker's status, unless the worker is of an earlier release."""
        reply = await self._list(with_status=True)
        status = wire.worker_status_from(reply.status) if reply.HasField("status") else None
        return {sandbox_id: State(state) for sandbox_id, state in reply.states.items()}, status

    async def snapshot_ids(self) -> set[str]:
        """Return the snapshots that are on the worker's disk."""
        reply = await self._list()
        return set(reply.snapshot_ids)

    async def _list(self, *, with_status: bool = False) -> pb.ListReply:
        with wire.translate_errors():
            return await self._stub.List(pb.ListRequest(with_status=with_status), timeout=_QUERY_TIMEOUT_SECONDS)

    async def idle_seconds(self, sandbox_ids: Iterable[str]) -> dict[str, float]:
        """Return how long each of these sandboxes has gone unused. Use of the CPU is averaged since the last call."""
        request = pb.IdlenessRequest(sandbox_ids=sandbox_ids)
        with wire.translate_errors():
            reply = await self._stub.Idleness(request, timeout=_QUERY_TIMEOUT_SECONDS)
        return dict(reply.idle_seconds)

    async def read_history(self, sandbox_id: str) -> bytes:
        """Return the JSON of a running guest's `Recording`, without that counting as a use of the sandbox."""
        with wire.translate_errors():
            reply = await self._stub.ReadHistory(
                pb.SandboxRequest(sandbox_id=sandbox_id), timeout=_QUERY_TIMEOUT_SECONDS
            )
        return reply.history

    async def status(self) -> pb.StatusReply:
        """Return the host's resources, and how much of them is in use."""
        with wire.translate_errors():
            return await self._stub.Status(pb.StatusRequest(), timeout=_QUERY_TIMEOUT_SECONDS)

    async def inventory(self) -> list[StorageItem]:
        """List what takes up the worker's disk."""
        with wire.translate_errors():
            replies = self._stub.Inventory(pb.InventoryRequest(), timeout=_CHANGE_TIMEOUT_SECONDS)
            return [wire.storage_item_from(reply) async for reply in replies]

    async def discard(self, kind: Kind, name: str) -> None:
        """Delete an item of the inventory whose kind is IMAGES or KERNELS."""
        with wire.translate_errors():
            await self._stub.Discard(pb.Item(kind=kind, name=name), timeout=_CHANGE_TIMEOUT_SECONDS)

    async def watch(self) -> AsyncIterator[None]:
        """Yield when the worker is up, and whenever something has changed there unasked. Raise when it goes down."""
        with wire.translate_errors():
            async for _ in wire.stream_replies(self._stub.Watch(pb.WatchRequest(), wait_for_ready=True)):
                yield
