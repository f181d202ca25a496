"""Runs the worker's real code without root and without VMs.

The managers, the directories and the snapshots are real. A VMM is a `sleep` process, and cgroups, network namespaces
and guests' agents are stand-ins.
"""

import asyncio
import os
from contextlib import AsyncExitStack, nullcontext, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from hullbox.agent_client import scripts
from hullbox.agent_client.connection import AgentError
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.sandboxes.machine import BASE_DISK, GuestIdentity, Machine, Size
from hullbox.guest import protocol
from hullbox.host import checksums
from hullbox.worker import capacity
from hullbox.worker.sandboxes import liveness
from hullbox.worker.sandboxes.lifespan import manage_sandboxes
from hullbox.worker.sandboxes.manager import SandboxManager
from hullbox.worker.sandboxes.operations.start import start_sandbox
from hullbox.worker.sandboxes.operations.suspend import suspend_sandbox
from hullbox.worker.sandboxes.operations.wake import wake_sandbox
from hullbox.worker.snapshots.built_in import BuiltInSnapshots
from hullbox.worker.snapshots.checksum_cache import ChecksumCache
from hullbox.worker.snapshots.transfer import SnapshotTransfer
from hullbox.worker.storage.filesystem import Storage
from hullbox.worker.vm.manager import BootFiles, VmManager
from hullbox.worker.vmm.driver import DISK, MEMORY, STATE

SANDBOX = "i" + "a" * 20
OTHER_SANDBOX = "i" + "b" * 20
MACHINE = Machine(BASE_DISK, Size(vcpus=1, memory_mib=1))
IDENTITY = GuestIdentity("guest")


async def eventually(condition):
    async with asyncio.timeout(20):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


def failing_once(function, error):
    """Wrap a function so that its first call raises the error."""
    errors = [error]

    def wrapper(*arguments, **options):
        if errors:
            raise errors.pop()
        return function(*arguments, **options)

    return wrapper


class FakeNamespace:
    uid = os.geteuid()

    @classmethod
    def create(cls):
        return cls()

    @classmethod
    def of_process(cls, pid):
        return cls()

    def entered(self):
        return nullcontext()

    def tcp_socket(self):
        return mock.Mock()

    def close(self):
        pass


class FakeCgroups:
    def __init__(self):
        self.pids_by_name = {}

    def create(self, name, limits):
        self.pids_by_name[name] = set()

    def remove(self, name):
        self.pids_by_name.pop(name, None)

    def names(self):
        return set(self.pids_by_name)

    def pids(self, name):
        return self.pids_by_name.get(name, set())

    def memory_in_use_bytes(self):
        return 0

    def procs_files(self, name):
        return []

    def set_priority(self, name, *, low):
        pass


class FakeDriver:
    name = "fake"
    version = "1.0"
    kernel_arguments = ""
    overhead_mib = 0
    maps_memory_read_only = False
    calibrates_timer = False
    has_balloon = True

    def __init__(self, cgroups):
        self.programs = {}
        self.frozen = set()
        self.launches = []
        """This has the name of each VM that was started, and either "boot" or "restore"."""
        self.all_resources = []
        self.balloons = {}
        """This says whether each VM that was restored has a balloon, by its name."""
        self.disk_limits = {}
        self._cgroups = cgroups

    def can_restore(self, version):
        return True

    def home(self, resources):
        return resources.directory / "root"

    async def boot(self, resources, size):
        await self._launch(resources, "boot")

    async def restore(self, resources, size, version, *, has_balloon):
        self.balloons[resources.name] = has_balloon
        await self._launch(resources, "restore")

    async def limit_disk(self, resources, limits):
        self.disk_limits[resources.name] = limits

    def most_saved_bytes(self, resources, size, *, has_balloon):
        return 0

    async def pause(self, resources):
        self.frozen.add(resources.name)

    async def resume(self, resources):
        self.frozen.discard(resources.name)

    async def save(self, resources, size, target):
        assert resources.name in self.frozen
        (target / STATE).write_bytes(b"state")
        (target / MEMORY).write_bytes(b"memory")

    async def _launch(self, resources, action):
        self.launches.append((resources.name, action))
        self.all_resources.append(resources)
        self.frozen.discard(resources.name)
        # A worker adopts no process of root's.
        drop_root = ["/usr/bin/setpriv", "--reuid=65534"] if os.geteuid() == 0 else []
        resources.launch([*drop_root, "/bin/sleep", "600"], cwd="/")
        self._cgroups.pids(resources.name).add(resources.pid)
        await eventually(lambda: Path(f"/proc/{resources.pid}/comm").read_text() == "sleep\n")


class FakeHost:
    """Holds what outlasts a worker, and runs one worker at a time as `manager`. Guests share `agent` and `counters`."""

    def __init__(self, data_dir, monkeypatch):
        self.storage = Storage(Layout(data_dir))
        for name in ("artifacts", "templates", "vms", "suspended", "snapshots"):
            (self.storage.root / name).mkdir(parents=True)
        self.cgroups = FakeCgroups()
        self.driver = FakeDriver(self.cgroups)
        self.manager = None
        self._data_dir = data_dir
        self._worker = AsyncExitStack()

        base_disk = self._write_artifact(DISK)
        self.disks = mock.Mock()
        self.disks.built.return_value = {BASE_DISK: base_disk}
        self.disks.needs_building.return_value = False
        self.disks.get_if_prepared.return_value = ChecksumCache(base_disk.parent, {DISK: checksums.of(base_disk)})
        self._boot_files = BootFiles(*map(self._write_artifact, ("kernel", "initrd", "tools")), trusted_certificate="")

        self.agent = mock.AsyncMock()
        self.agent.identify.return_value = SimpleNamespace(kernel="6.1", version=protocol.VERSION)
        for module in ("vm.instance", "vm.manager", "sandboxes.running"):
            monkeypatch.setattr(f"hullbox.worker.{module}.Agent", lambda dialer: self.agent)
        for script in ("start_up", "warm_up", "exercise"):
            monkeypatch.setattr(scripts, script, mock.AsyncMock())
        self.available_memory_mib = 10**6
        monkeypatch.setattr(capacity, "available_memory_mib", lambda: self.available_memory_mib)
        self.counters = mock.Mock()
        self.counters.cpu_seconds.return_value = 0
        self.counters.packets.return_value = (0, 0)
        self.counters.has_open_connection.return_value = False
        self.counters.waits_for_host.return_value = False
        monkeypatch.setattr("hullbox.worker.sandboxes.running.VmmCounters", lambda pid, uid: self.counters)
        for name in ("_SILENCE_SECONDS", "_PROBE_SECONDS", "_LONGEST_SHUTDOWN_SECONDS"):
            monkeypatch.setattr(liveness, name, getattr(liveness, name) / 100)
        monkeypatch.setattr("hullbox.worker.vm.resources.Namespace", FakeNamespace)
        monkeypatch.setattr("hullbox.worker.storage.filesystem.RESERVE_BYTES", 4096)
        for function in ("chown", "fchown"):
            monkeypatch.setattr(os, function, lambda *arguments: None)

    async def start_worker(self, bucket=None, lease=None, **values):
        await self.stop_worker()
        settings = Settings(data_dir=self._data_dir, boot_timeout_seconds=20, **values)
        vm_manager = VmManager(self.driver, self.cgroups, self.storage.vms, self._boot_files, settings)
        self.manager = SandboxManager(
            vm_manager,
            BuiltInSnapshots(vm_manager, self.storage.templates, self.disks),
            self.storage,
            settings,
            SnapshotTransfer(bucket, self.storage) if bucket else None,
            lease,
        )
        await self._worker.enter_async_context(manage_sandboxes(self.manager))
        return self.manager

    async def stop_worker(self):
        await self._worker.aclose()

    async def shut_down(self):
        await self.stop_worker()
        for resources in self.driver.all_resources:
            self.kill_vmm(resources)

    def kill_vmm(self, resources):
        with suppress(ProcessLookupError):
            resources._child.kill()
        resources._child.wait()

    def resources_of(self, sandbox_id):
        return self.manager.running[sandbox_id].vm.resources

    def print_on_console(self, sandbox_id, text):
        self.resources_of(sandbox_id).console.pipe.write_text(text)

    def silence_agent(self):
        self.agent.hello.side_effect = AgentError("no answer")

    async def start(self, sandbox_id=SANDBOX, *, identity=IDENTITY, snapshot_id="", warm=False):
        return await start_sandbox(
            self.manager, sandbox_id, MACHINE, identity, snapshot_id=snapshot_id, memory=True, warm=warm
        )

    async def suspend(self, *, require_agent=False, snapshot_id=""):
        return await suspend_sandbox(
            self.manager,
            SANDBOX,
            memory=True,
            require_agent=require_agent,
            if_idle_seconds=0,
            snapshot_id=snapshot_id,
            parent_id="",
        )

    async def wake(self, *, memory=True, snapshot_id=""):
        return await wake_sandbox(self.manager, SANDBOX, MACHINE.size, IDENTITY, snapshot_id=snapshot_id, memory=memory)

    def _write_artifact(self, name):
        path = self.storage.artifacts / f"{name}1" / name
        path.parent.mkdir()
        path.write_text(name)
        return path
