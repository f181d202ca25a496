"""Stands in for the worker, with VMs and snapshots that are plain objects.

`tests/contract` holds it to the real worker's behaviour.
"""

# ruff: noqa: N802  # gRPC chooses the names of the handlers.

import asyncio
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace

import grpc

from hullbox.agent_client.history import Recording, Sample
from hullbox.domain.errors import (
    NoCapacityError,
    NotFoundError,
    SandboxNotFoundError,
    UnavailableError,
    UnusableSnapshotError,
    VmError,
)
from hullbox.domain.ids import UUID, checked
from hullbox.domain.sandboxes.sandbox import SANDBOX_ID
from hullbox.domain.templates.built_in import BUILT_IN_TEMPLATES
from hullbox.rpc.generated import worker_pb2 as pb
from tests.harness.in_memory.process import Process, unary

DISK_MIB = 8192
ITEM_BYTES = 1 << 20
NO_GUEST = "An in-memory VM has no guest"
_FENCED = {"Start", "Pause", "Suspend", "Wake", "Stop", "Snapshot", "CopySuspended", "GrowDisk", "Rollback"}
_LOCKED = {*_FENCED, "Inspect"}


def _now():
    return asyncio.get_running_loop().time()


@dataclass(eq=False)
class Vm:
    """One life of a VM. A test may write any text to `memory` and `disk`, to see where that ends up."""

    machine: pb.Machine
    identity: pb.Identity
    memory: str = ""
    disk: str = ""
    was_booted: bool = False
    """It did not start from saved memory."""
    is_warm: bool = False
    is_paused: bool = False
    agent_answers: bool = True
    used_at: float = field(default_factory=_now)
    disk_mib: int = DISK_MIB


@dataclass
class Snapshot:
    """A snapshot, or a suspended sandbox. A test may set `damaged` to "memory" or "disk"."""

    memory: str | None
    disk: str
    loss: str = ""
    damaged: str = ""
    disk_mib: int = DISK_MIB
    machine: pb.Machine | None = None
    """Saved memory runs only at the size of this machine, whatever a request asks for."""


class InMemoryWorker(Process):
    """Serves `proto/worker.proto` as the worker of one machine does, except that it loads no image."""

    def __init__(self, tracker, max_sandboxes):
        super().__init__(tracker)
        self.vms = {}
        self.suspended = {}
        self.snapshots = {}
        self.max_sandboxes = max_sandboxes
        self.is_disk_full = False
        self.memory_pressure = lambda: 0
        """A test may replace this function, whose result the worker reports."""
        self.lineage = "first"
        self.built_disks = ["base"]
        sizes = dict.fromkeys(("memory_total", "memory_used", "memory_cache", "disk_total", "disk_used"), 1)
        self.recording = Recording(samples=[Sample(unix_seconds=1, cpu_percent=1, **sizes)], events=[])
        """This is what every guest has recorded, for whoever reads it through the worker."""
        self.comparison = []
        self.compare_requests = []
        self._epochs = {}
        self._locks = defaultdict(asyncio.Lock)

    @property
    def sandbox_vms(self):
        return {sandbox_id: vm for sandbox_id, vm in self.vms.items() if not vm.is_warm}

    @property
    def warm_ids(self):
        return [sandbox_id for sandbox_id, vm in self.vms.items() if vm.is_warm]

    def state_of(self, sandbox_id):
        return self._condition(sandbox_id).state

    def use(self, sandbox_id):
        """Count the VM as used just now, as a packet or a busy CPU would."""
        self.vms[sandbox_id].used_at = _now()

    def kill_vm(self, sandbox_id, loss="its VMM died", *, notify=True):
        """End a VM and keep its disk. Without `notify`, the engine learns of it only when it asks."""
        vm = self.vms.pop(sandbox_id)
        self.suspended[sandbox_id] = Snapshot(None, vm.disk, loss, disk_mib=vm.disk_mib)
        if notify:
            self.notify()

    def lose(self, sandbox_id):
        """Leave nothing of a sandbox, as a power cut soon after its create may."""
        self.vms.pop(sandbox_id, None)
        self.suspended.pop(sandbox_id, None)
        self.notify()

    def reboot_host(self):
        self.kill()
        for sandbox_id in list(self.vms):
            self.kill_vm(sandbox_id, "its host restarted, or its VM ended while the server was down")
        self.start()

    def kill(self):
        super().kill()
        self._epochs.clear()
        for sandbox_id in self.vms:
            self.use(sandbox_id)

    def dial(self, sandbox_id):
        """Refuse a connection to the guest: as for a missing sandbox if a real worker would, or else as unavailable."""
        if not self.is_up:
            raise UnavailableError("The worker is not answering. Try again shortly.")
        vm = self.vms.get(sandbox_id)
        if vm is None or vm.is_paused or vm.is_warm:
            raise SandboxNotFoundError(sandbox_id)
        self.use(sandbox_id)
        raise UnavailableError(NO_GUEST)

    async def perform(self, method, request, effect):
        if method in _FENCED:
            if request.epoch < self._epochs.get(request.sandbox_id, 0):
                raise UnavailableError("The sandbox has left this worker since that request was made. Try again.")
            self._epochs[request.sandbox_id] = request.epoch
        if method not in _LOCKED:
            return await super().perform(method, request, effect)
        async with self._locks[checked(SANDBOX_ID, request.sandbox_id)]:
            return await super().perform(method, request, effect)

    @unary
    def Describe(self, request):
        return pb.DescribeReply(lineage=self.lineage, disks=self.built_disks, vmm="in-memory 1", fit="in-memory")

    @unary
    def Prepare(self, request):
        self._require_built_in_disk(request.machine.disk)
        return pb.PrepareReply(disk_mib=DISK_MIB, disk_version="1")

    @unary
    def FindImage(self, request):
        return pb.FindImageReply()

    async def LoadImage(self, request, context):
        """Refuse, because only a guest can unpack an image."""
        await context.abort(grpc.StatusCode.UNAVAILABLE, NO_GUEST)

    @unary
    def Start(self, request):
        if self.state_of(request.sandbox_id) == "deleted":
            self._require_room(is_warm=request.spare)
            if not request.snapshot_id:
                self._require_built_in_disk(request.machine.disk)
                source = Snapshot(memory="", disk="")
            elif checked(UUID, request.snapshot_id) in self.snapshots:
                source = self.snapshots[request.snapshot_id]
            else:
                raise NotFoundError("The snapshot was not found")
            self._start_vm(request, source).is_warm = request.spare
        return self._condition(request.sandbox_id)

    @unary
    def Claim(self, request):
        if request.sandbox_id not in self.warm_ids:
            raise NotFoundError("That warm VM is gone")
        self._require_disk_space()
        vm = self.vms[request.sandbox_id]
        vm.is_warm = False
        vm.identity = request.identity
        self.use(request.sandbox_id)
        return self._condition(request.sandbox_id)

    @unary
    def Pause(self, request):
        if vm := self.vms.get(request.sandbox_id):
            vm.is_paused = True
        return self._condition(request.sandbox_id)

    @unary
    def Suspend(self, request):
        vm = self.vms.get(request.sandbox_id)
        if vm and _now() - vm.used_at >= request.if_idle_seconds:
            self.suspended[request.sandbox_id] = self._save(vm, request.memory, request.require_agent)
            del self.vms[request.sandbox_id]
        return self._condition(request.sandbox_id)

    @unary
    def Wake(self, request):
        source = self.suspended.get(request.sandbox_id)
        if vm := self.vms.get(request.sandbox_id):
            vm.is_paused = False
            self.use(request.sandbox_id)
        elif source and (source.memory is not None or not request.memory):
            self._require_room(is_warm=False)
            self._start_vm(request, source)
            del self.suspended[request.sandbox_id]
        return self._condition(request.sandbox_id)

    @unary
    def Rollback(self, request):
        source = self.snapshots.get(checked(UUID, request.saved_id))
        if source is None:
            raise NotFoundError("The snapshot was not found")
        if request.sandbox_id not in self.vms:
            self._require_room(is_warm=False)
        self._start_vm(request, source)
        self.suspended.pop(request.sandbox_id, None)
        return self._condition(request.sandbox_id)

    @unary
    def GrowDisk(self, request):
        if self.state_of(request.sandbox_id) == "running":
            self._require_disk_space()
            vm = self.vms[request.sandbox_id]
            vm.disk_mib = max(vm.disk_mib, request.disk_mib)
        return self._condition(request.sandbox_id)

    @unary
    def Stop(self, request):
        self.vms.pop(request.sandbox_id, None)
        self.suspended.pop(request.sandbox_id, None)
        return self._condition(request.sandbox_id)

    @unary
    def Inspect(self, request):
        return self._condition(request.sandbox_id)

    @unary
    def Snapshot(self, request):
        checked(UUID, request.snapshot_id)
        vm = self.vms.get(request.sandbox_id)
        if vm is None:
            raise VmError("The sandbox's VM ended before it could be saved. Its log has the cause.")
        if request.snapshot_id not in self.snapshots:
            if not request.background:
                self.use(request.sandbox_id)
            self.snapshots[request.snapshot_id] = self._save(vm, request.memory, require_agent=not request.memory)
        return self._condition(request.sandbox_id)

    @unary
    def CopySuspended(self, request):
        checked(UUID, request.snapshot_id)
        saved = self.suspended.get(request.sandbox_id)
        if saved is None:
            raise VmError("The sandbox is not saved on its host. Its log has the cause.")
        copy = replace(saved, memory=saved.memory if request.memory else None, loss="")
        self.snapshots.setdefault(request.snapshot_id, copy)
        return self._condition(request.sandbox_id)

    @unary
    def DeleteSnapshot(self, request):
        self.snapshots.pop(checked(UUID, request.snapshot_id), None)
        return pb.DeleteSnapshotReply()

    async def Compare(self, request, context):
        """Answer with what the test has put in `comparison`, because only a guest can read a disk."""
        self.compare_requests.append(request)
        await self.stream(context, self.comparison)

    @unary
    def List(self, request):
        states = {sandbox_id: self.state_of(sandbox_id) for sandbox_id in [*self.vms, *self.suspended]}
        status = self._status() if request.with_status else None
        return pb.ListReply(states=states, snapshot_ids=self.snapshots, status=status)

    @unary
    def Idleness(self, request):
        vms = {sandbox_id: self.vms[sandbox_id] for sandbox_id in request.sandbox_ids if sandbox_id in self.vms}
        return pb.IdlenessReply(idle_seconds={sandbox_id: _now() - vm.used_at for sandbox_id, vm in vms.items()})

    @unary
    def ReadHistory(self, request):
        return pb.HistoryReply(history=self.recording.model_dump_json().encode())

    @unary
    def Status(self, request):
        return self._status()

    def _status(self):
        return pb.StatusReply(
            name="in-memory",
            vmm="in-memory 1",
            vms=len(self.vms),
            promised_memory_mib=sum(vm.machine.memory_mib for vm in self.vms.values()),
            vm_limit=self.max_sandboxes,
            has_disk_room=not self.is_disk_full,
            memory_pressure=self.memory_pressure(),
            measures=pb.Measures(vm_failures={"hung": 0}, process_restarts={"worker": 0}),
        )

    async def Inventory(self, request, context):
        names_by_kind = {"snapshots": list(self.snapshots), "sandboxes": [*self.suspended, *self.vms]}
        items = [
            pb.Item(kind=kind, name=name, size_bytes=ITEM_BYTES, used_at_unix_seconds=time.time())
            for kind, names in names_by_kind.items()
            for name in names
        ]
        await self.stream(context, items)

    @unary
    def Discard(self, request):
        return pb.DiscardReply()

    async def Watch(self, request, context):
        await self.watch(context, pb.WatchReply())

    def _condition(self, sandbox_id):
        if vm := self.vms.get(sandbox_id):
            return pb.Condition(state="paused" if vm.is_paused else "running", has_memory=True)
        if saved := self.suspended.get(sandbox_id):
            return pb.Condition(state="suspended", has_memory=saved.memory is not None, loss=saved.loss)
        return pb.Condition(state="deleted", has_memory=True)

    def _start_vm(self, request, source):
        restores = request.memory and source.memory is not None
        if source.damaged == "disk" or (source.damaged == "memory" and restores):
            raise UnusableSnapshotError(f"its {source.damaged} file does not match its checksum")
        memory = source.memory if restores else ""
        machine = source.machine if restores and source.machine else request.machine
        vm = Vm(machine, request.identity, memory, source.disk, was_booted=not restores, disk_mib=source.disk_mib)
        self.vms[request.sandbox_id] = vm
        return vm

    def _save(self, vm, memory, require_agent):
        if require_agent and not vm.agent_answers:
            raise UnavailableError("The sandbox does not answer, and was left as it is.")
        self._require_disk_space()
        return Snapshot(vm.memory if memory else None, vm.disk, disk_mib=vm.disk_mib, machine=vm.machine)

    def _require_room(self, *, is_warm):
        """Raise unless one more VM fits. Warm VMs are ended to make room for a sandbox."""
        self._require_disk_space()
        if len(self.vms if is_warm else self.sandbox_vms) >= self.max_sandboxes:
            raise NoCapacityError(f"The server already runs its limit of {self.max_sandboxes} sandboxes.")
        while len(self.vms) >= self.max_sandboxes:
            del self.vms[self.warm_ids[0]]
            self.notify()

    def _require_disk_space(self):
        if self.is_disk_full:
            raise NoCapacityError("Not enough disk space.")

    def _require_built_in_disk(self, name):
        if name in self.built_disks:
            return
        if name in BUILT_IN_TEMPLATES:
            raise UnavailableError(f"The template {name} is being built. Try again shortly.")
        raise NotFoundError(f"This worker has no disk {name!r}")
