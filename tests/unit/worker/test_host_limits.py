"""What a worker does as its host runs short of memory, and what a VM keeps from the host that saved it."""

import asyncio
import itertools
import json

import pytest

from hullbox.domain.cluster import HostFeatures
from hullbox.domain.errors import NoCapacityError, UnavailableError, UnusableSnapshotError
from hullbox.domain.sandboxes.machine import MemoryPressure
from hullbox.host.files import MIB
from hullbox.worker.sandboxes import memory_guard, queries
from hullbox.worker.snapshots.manifest import Manifest, Platform, VmRun
from hullbox.worker.vmm.driver import DiskLimits
from tests.unit.worker.fake_host import MACHINE, OTHER_SANDBOX, SANDBOX, eventually


@pytest.fixture(autouse=True)
def _quick_guard(monkeypatch):
    monkeypatch.setattr(memory_guard, "_LONGEST_INTERVAL_SECONDS", 0.01)


async def test_warm_vms_go_first_then_the_engine_is_asked_to_suspend_and_then_creates_are_refused(host):
    manager = await host.start_worker(min_free_memory_mib=1000)
    await host.start()
    await host.start(OTHER_SANDBOX, warm=True)

    host.available_memory_mib = 1999
    assert queries.worker_status(manager).memory_pressure == MemoryPressure.NONE
    await eventually(lambda: queries.worker_status(manager).memory_pressure == MemoryPressure.MODERATE)
    assert list(manager.running) == [SANDBOX]
    with pytest.raises(NoCapacityError, match="short of memory"):
        await host.start("i" + "c" * 20, warm=True)
    await host.start("i" + "d" * 20)

    notifications = manager.notifications.subscribe()
    await anext(notifications)
    host.available_memory_mib = 999
    await asyncio.wait_for(anext(notifications), 20)
    assert queries.worker_status(manager).memory_pressure == MemoryPressure.SEVERE
    with pytest.raises(NoCapacityError, match="999 MiB is available, and no sandbox starts or wakes below 1000 MiB"):
        await host.start("i" + "e" * 20)


async def test_only_a_vm_that_grows_is_frozen_while_nearly_no_memory_is_left(host, monkeypatch):
    growing = itertools.count(step=5 * MIB)
    monkeypatch.setattr(memory_guard, "changed_bytes", lambda vm: next(growing) if vm.name == SANDBOX else 0)
    manager = await host.start_worker(min_free_memory_mib=1000)
    await host.start()
    await host.start(OTHER_SANDBOX)

    host.available_memory_mib = 499
    await eventually(lambda: manager.running[SANDBOX].freeze_reasons)
    assert (SANDBOX in host.driver.frozen, OTHER_SANDBOX in host.driver.frozen) == (True, False)
    with pytest.raises(UnavailableError, match="nearly no memory left"):
        queries.new_tcp_socket(manager, SANDBOX)
    host.available_memory_mib = 1000
    await eventually(lambda: SANDBOX not in host.driver.frozen)


async def test_a_vm_that_is_adopted_or_restored_gets_todays_disk_limits(host):
    await host.start_worker()
    await host.start()
    await host.start_worker(disk_mib_per_second=7, disk_operations_per_second=9)
    await eventually(lambda: host.driver.disk_limits[SANDBOX] == DiskLimits(7 * MIB, 9))
    await host.suspend()
    await host.start_worker(disk_mib_per_second=1, disk_operations_per_second=2)
    await host.wake()
    assert host.driver.disk_limits[SANDBOX] == DiskLimits(MIB, 2)


async def test_memory_that_was_saved_without_a_balloon_never_gets_one(host):
    manager = await host.start_worker()
    await host.start()
    assert host.driver.balloons[SANDBOX]
    await host.suspend()
    path = manager.suspended.path_of(SANDBOX) / "manifest.json"
    of_earlier_release = json.loads(path.read_text())
    del of_earlier_release["run"]["has_balloon"]
    path.write_text(json.dumps(of_earlier_release))
    for _ in range(2):
        await host.wake()
        assert not host.driver.balloons[SANDBOX]
        await host.suspend()


def test_saved_memory_needs_the_cpu_flags_that_its_guest_could_see(host):
    def platform(flags, vmm="firecracker"):
        return Platform(vmm=vmm, vmm_version="1", cpu="one", cpu_flags=flags, host_kernel="6.12.9-amd64")

    def saved_on(origin):
        run = VmRun(id="1", size=MACHINE.size, platform=origin, guest_kernel="", agent_version=1)
        return Manifest(run=run, checksums={})

    origin = platform("fpu avx2 rtm md_clear")
    assert origin.features(4) == HostFeatures(6012, ("avx2", "rtm"), 4)
    assert saved_on(origin).require_fit(host.driver, platform("avx2 rtm amx_tile"))
    with pytest.raises(UnusableSnapshotError, match="a CPU with rtm, which this host lacks"):
        saved_on(origin).require_fit(host.driver, platform("fpu avx2 md_clear"))
    assert saved_on(platform("avx2 rtm", "qemu")).require_fit(host.driver, platform("", "qemu"))
