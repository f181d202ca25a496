"""Checks what both VMM drivers must do, and runs the worker's contract tests on real VMs.

`tests/run` runs these tests on QEMU. It runs those of the drivers again on Firecracker, in the lab.
"""

import asyncio
import os
import re
import signal
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest

from hullbox.agent_client.client import Agent
from hullbox.agent_client.connection import AgentError, Dialer
from hullbox.agent_client.processes import Command, Ended, Output
from hullbox.config.layout import Layout
from hullbox.config.settings import load_settings
from hullbox.domain.errors import HostError, VmError
from hullbox.domain.sandboxes.machine import BASE_DISK, GuestIdentity, Machine, Size
from hullbox.host import checksums, files
from hullbox.worker.daemon import assemble
from hullbox.worker.sandboxes.lifespan import manage_sandboxes
from hullbox.worker.sandboxes.manager import SandboxManager
from hullbox.worker.snapshots.built_in import BuiltInSnapshots
from hullbox.worker.snapshots.manifest import Manifest
from hullbox.worker.storage.filesystem import Storage, allocated_bytes
from hullbox.worker.vm import console
from hullbox.worker.vm.cgroups import MEMORY_MARGIN_BYTES, Cgroups
from hullbox.worker.vm.network import FIRST_VM_UID
from hullbox.worker.vmm.driver import DISK, KEPT, DiskLimits
from tests.contract.worker_contract import MAX_SANDBOXES, WorkerContract, WorkerUnderTest, serve_real_worker
from tests.harness.asynchronous import entered
from tests.harness.marks import in_the_lab_by_hand
from tests.harness.server import purge
from tests.harness.waiting import PATIENCE_SECONDS, wait_until

SIZE = Size(vcpus=2, memory_mib=256)


class Rig:
    """Holds a VM manager, and the snapshot of a booted VM with a secret that only its memory has."""

    def __init__(self, data_dir, runner):
        data_dir.mkdir()
        self.settings = load_settings(data_dir=data_dir)
        self.layout = Layout(data_dir)
        self.storage = Storage(self.layout)
        self.storage.attach(None)
        self.vm_manager, self.templates = assemble(self.settings)
        self.cgroups = Cgroups(self.layout.name)
        self.wait = runner.run
        self.vms = []
        booted = self.wait(self.templates.boot("booted", Machine(BASE_DISK, SIZE), GuestIdentity("booted")))
        self.secret = self.sh(booted, "head -c 1000000 /dev/urandom | tee /dev/shm/secret | cksum")
        self.snapshot = self.save(booted, "first")
        self.wait(self.vm_manager.kill(booted))

    def restore(self, name, snapshot=None):
        vm = self.wait(self.vm_manager.restore(name, snapshot or self.snapshot, GuestIdentity(name)))
        self.vms.append(vm)
        return vm

    def save(self, vm, name):
        self.wait(self.vm_manager.pause(vm))
        self.wait(self.vm_manager.save(vm, self.storage.root / name))
        return self.storage.root / name

    def sh(self, vm, script, **options):
        async def run():
            return [event async for event in vm.agent.processes.spawn(Command(["sh", "-c", script], **options))]

        events = self.wait(run())
        chunks = [event.data for event in events if isinstance(event, Output)]
        output = b"".join(chunks).decode()
        assert events[-1] == Ended(code=0, timed_out=False, chunks=len(chunks)), output
        return output.strip()

    def assert_empty(self):
        assert list(self.storage.vms.iterdir()) == []
        assert self.cgroups.names() == set()


@pytest.fixture(scope="module")
def runner():
    with asyncio.Runner() as runner:
        yield runner


@pytest.fixture(scope="module")
def _rig(new_data_dir, runner):
    return Rig(new_data_dir(), runner)


@pytest.fixture
def rig(_rig):
    yield _rig
    while _rig.vms:
        _rig.wait(_rig.vm_manager.kill(_rig.vms.pop()))
    _rig.assert_empty()


@pytest.mark.lab
def test_other_kernel_arguments_outdate_the_templates_memory(rig, tmp_path):
    def lineage():
        return BuiltInSnapshots(rig.vm_manager, tmp_path, rig.templates.disks).lineage

    with mock.patch.object(rig.vm_manager.driver, "kernel_arguments", "quiet"):
        changed = lineage()
    assert changed != lineage() == rig.templates.lineage


@pytest.mark.lab
def test_memory_disk_and_processes_survive_restore_save_and_restore(rig):
    first = rig.restore("first")
    assert rig.sh(first, "cksum </dev/shm/secret") == rig.secret
    rig.sh(first, "mkfifo /run/ask /run/answer; echo on disk >/root/note")
    rig.sh(first, "(word=remembered; read _ </run/ask; echo $word >/run/answer) >/dev/null 2>&1 &")
    early = rig.sh(first, "head -c 1000000 /dev/urandom | tee /dev/shm/early | cksum")
    rig.save(first, "overtaken")
    rig.wait(rig.vm_manager.resume(first))
    late = rig.sh(first, "head -c 1000000 /dev/urandom | tee /dev/shm/late | cksum")
    again = rig.save(first, "again")
    rig.wait(rig.vm_manager.kill(first))

    second = rig.restore("second", again)
    files.remove_tree(again)

    sums = rig.sh(second, "cd /dev/shm; cksum <secret; cksum <early; cksum <late").split("\n")
    assert sums == [rig.secret, early, late]
    assert rig.sh(second, "echo >/run/ask; cat /run/answer /root/note") == "remembered\non disk"


@pytest.mark.lab
def test_clones_get_their_own_name_clock_and_randomness_and_leave_the_snapshot_alone(rig):
    before = time.time()
    describe = "cat /proc/sys/kernel/hostname; date +%s.%N; cat /proc/sys/kernel/random/uuid; cksum </dev/shm/secret"
    first = rig.restore("one")
    output = rig.sh(first, describe + "; echo changed >/dev/shm/secret; touch /root/changed; sync")
    first_name, first_time, first_uuid, first_secret = output.split("\n")
    second = rig.restore("two")
    output = rig.sh(second, describe + "; test ! -e /root/changed")
    second_name, second_time, second_uuid, second_secret = output.split("\n")

    assert (first_name, second_name) == ("one", "two")
    assert before < float(first_time) < float(second_time) < time.time() + 1
    assert first_uuid != second_uuid
    assert first_secret == second_secret == rig.secret
    assert first.resources.uid != second.resources.uid


@pytest.mark.lab
def test_a_paused_vm_does_nothing_until_it_is_resumed(rig):
    vm = rig.restore("paused")
    rig.wait(rig.vm_manager.pause(vm))
    with pytest.raises(AgentError, match="does not accept connections"):
        rig.wait(Agent(Dialer(vm.resources.tcp_socket, timeout_seconds=1)).hello())
    rig.wait(rig.vm_manager.resume(vm))
    assert rig.sh(vm, "echo back") == "back"


@pytest.mark.lab
def test_the_vmm_is_confined(rig):
    vm = rig.restore("confined")
    process = psutil.Process(vm.resources.pid)
    proc = Path(f"/proc/{vm.resources.pid}")

    assert set(process.uids()) == set(process.gids()) == {vm.resources.uid}
    assert vm.resources.uid >= FIRST_VM_UID
    for thread in process.threads():
        status = (proc / f"task/{thread.id}/status").read_text()
        if f"\nUid:\t{vm.resources.uid}" in status and "kvm-" not in status.split("\n")[0]:
            assert "Seccomp:\t2" in status
            assert "CapEff:\t0000000000000000" in status
    assert os.readlink(proc / "ns/net") != os.readlink("/proc/self/ns/net")
    devices = [line.split(":")[0].strip() for line in (proc / "net/dev").read_text().splitlines()[2:]]
    assert {"lo", "tap0"} <= set(devices)
    assert [line.split()[0] for line in (proc / "net/route").read_text().splitlines()[1:]] == ["tap0"]
    if rig.vm_manager.platform.vmm == "firecracker":
        assert not (proc / "root/etc").exists()
        assert (proc / "root/disk").exists()
    for shared in (rig.snapshot / "memory", rig.snapshot / "state", rig.snapshot / "tools", rig.snapshot / "disk"):
        assert (shared.stat().st_uid, shared.stat().st_mode & 0o022) == (0, 0)

    limits = {}
    for procs_file in rig.cgroups.procs_files("confined"):
        assert str(vm.resources.pid) in procs_file.read_text().split()
        for name in ("cpu.max", "cpu.cfs_quota_us", "memory.max", "memory.limit_in_bytes", "pids.max"):
            if (procs_file.parent / name).exists():
                limits[name.partition(".")[0]] = int((procs_file.parent / name).read_text().split()[0])
    overhead_mib = {"firecracker": 128, "qemu": 384}[rig.vm_manager.platform.vmm]
    memory_bytes = (SIZE.memory_mib + SIZE.memory_mib // 64 + overhead_mib) * files.MIB
    assert limits == {"cpu": 250_000, "memory": memory_bytes + MEMORY_MARGIN_BYTES, "pids": 130}
    for procs_file in rig.cgroups.procs_files("confined"):
        if procs_file.with_name("memory.high").exists():
            assert int(procs_file.with_name("memory.high").read_text()) == memory_bytes


@in_the_lab_by_hand
def test_a_flooded_console_is_bounded(rig, where):
    vm = rig.restore("noisy")
    rig.sh(vm, f"yes 0123456789 | head -c {console.MAX_BYTES + 8000} >/dev/ttyS0; echo the end >/dev/ttyS0")
    log = vm.resources.directory / "console.log"

    def log_has_the_end():
        rig.wait(asyncio.sleep(0.1))  # The console is read only while the event loop runs.
        return b"the end" in log.read_bytes()

    wait_until(log_has_the_end, "the log has the end")
    assert log.stat().st_size == console.MAX_BYTES


@pytest.mark.lab
def test_spawning_the_same_id_twice_runs_it_once(rig):
    vm = rig.restore("idempotent")
    outputs = [rig.sh(vm, "echo ran >>/run/count; cat /run/count", id="same") for _ in range(2)]
    assert [*outputs, rig.sh(vm, "cat /run/count")] == ["ran", "ran", "ran"]


@pytest.mark.lab
def test_another_vm_manager_adopts_a_vm_and_ends_the_rest(rig):
    kept = rig.restore("kept")
    unfinished = rig.restore("unfinished")
    rig.vms.clear()
    rig.sh(kept, "echo mine >/run/note")
    (unfinished.resources.directory / "vm.json").unlink()
    (rig.storage.vms / "bare").mkdir()

    async def release_both():
        kept.resources.release()
        unfinished.resources.release()

    rig.wait(release_both())
    rig.vm_manager, _ = assemble(rig.settings)
    adopted, dead = rig.wait(rig.vm_manager.adopt())
    rig.vms += adopted
    for directory in dead:
        files.remove_tree(directory)

    assert [(vm.resources.name, vm.resources.pid, vm.resources.uid) for vm in rig.vms] == [
        ("kept", kept.resources.pid, kept.resources.uid)
    ]
    assert [directory.name for directory in dead] == ["bare", "unfinished"]
    assert rig.cgroups.names() == {"kept"}
    rig.wait(rig.vm_manager.pause(rig.vms[0]))
    rig.wait(rig.vm_manager.limit_disk(rig.vms[0]))
    rig.wait(rig.vm_manager.resume(rig.vms[0]))
    assert rig.sh(rig.vms[0], "cat /run/note") == "mine"


@pytest.mark.lab
def test_a_vm_of_another_vmm_or_release_is_neither_adopted_nor_harmed(rig):
    vm = rig.restore("foreign")
    record = vm.resources.directory / "vm.json"
    record.write_text(record.read_text().replace(rig.vm_manager.platform.vmm, "other"))
    with pytest.raises(HostError, match="still runs on other"):
        rig.wait(rig.vm_manager.adopt())
    record.write_text('{"format_version": 2}')
    with pytest.raises(HostError, match="another release of Hullbox"):
        rig.wait(rig.vm_manager.adopt())
    assert rig.sh(vm, "echo unharmed") == "unharmed"


@in_the_lab_by_hand
def test_a_full_guest_that_writes_flat_out_survives_that_and_a_save(rig, where):
    vm = rig.restore("heavy")
    fill = "mount -o remount,size=90% /dev/shm; head -c 120M /dev/zero >/dev/shm/fill"
    write = "dd if=/dev/zero of=/root/big bs=1M count=700 status=none"
    rig.sh(vm, f"{fill}; {write}; while :; do {write} conv=notrunc; done >/dev/null 2>&1 &")
    snapshot = rig.save(vm, "heavy")
    assert not vm.resources.exited.is_set()
    assert rig.sh(rig.restore("still-heavy", snapshot), "cksum </dev/shm/secret") == rig.secret
    files.remove_tree(snapshot)


@pytest.fixture
def qemu_rig(rig):
    """The tests' Firecracker may be too old for a balloon and for discard, so these are proved on QEMU."""
    if rig.vm_manager.driver.name == "qemu":
        yield rig
        return
    with mock.patch.dict(os.environ, HULLBOX_VMM="qemu"):
        other = Rig(rig.settings.data_dir.with_name("qemu"), SimpleNamespace(run=rig.wait))
    yield other
    for vm in other.vms:
        other.wait(other.vm_manager.kill(vm))
    purge(other.settings.data_dir)


def test_freed_memory_and_deleted_files_return_to_the_host_and_a_snapshot_stays_right(qemu_rig):
    rig = qemu_rig
    vm = rig.restore("returning")
    disk = vm.resources.directory / KEPT / DISK

    def memory_mib():
        """Return the size of the guest's changed pages. QEMU's own memory grows as it translates code."""
        mappings = psutil.Process(vm.resources.pid).memory_maps()
        return sum(mapping.anonymous for mapping in mappings if mapping.path.endswith("/memory")) // files.MIB

    def disk_mib():
        return allocated_bytes(disk.stat()) // files.MIB

    rig.wait(vm.agent.await_boot(PATIENCE_SECONDS))
    hold = "import time; held = b'x' * (100 << 20); open('/run/held', 'w'); time.sleep(600)"
    rig.sh(vm, f'python -c "{hold}" >/dev/null 2>&1 &')
    rig.sh(vm, "yes | head -c 20M >/root/big; sync; until [ -e /run/held ]; do sleep 0.1; done")
    rig.save(vm, "before-freeing")
    memory_at_peak, disk_at_peak = memory_mib(), disk_mib()
    rig.wait(rig.vm_manager.resume(vm))
    rig.sh(vm, "pkill python; rm /root/big; sync")
    wait_until(lambda: memory_mib() < memory_at_peak - 30, "the memory is returned", 120)
    wait_until(lambda: disk_mib() < disk_at_peak - 15, "the blocks are returned", 120)

    reused = rig.sh(vm, "head -c 30M /dev/urandom | tee /dev/shm/reused | cksum")
    snapshot = rig.save(vm, "after-freeing")
    for name, checksum in Manifest.read(snapshot).checksums.items():
        assert checksums.of(snapshot / name) == checksum
    restored = rig.restore("restored", snapshot)
    assert rig.sh(restored, "cd /dev/shm; cksum <secret; cksum <reused") == f"{rig.secret}\n{reused}"


@pytest.mark.lab
@pytest.mark.parametrize(
    ("limits", "blocks"),
    [(DiskLimits(files.MIB // 2, 10**6), "bs=64k count=48"), (DiskLimits(2**40, 10), "bs=4k count=60")],
)
def test_a_guest_cannot_use_its_disk_faster_than_its_limits(rig, limits, blocks):
    """At its limits this takes six seconds, less a burst. A slow host only makes it take longer."""
    vm = rig.restore("limited")
    rig.sh(vm, "dd --version")
    rig.wait(rig.vm_manager.driver.limit_disk(vm.resources, limits))
    report = rig.sh(vm, f"LC_ALL=C dd if=/dev/vda of=/dev/null iflag=direct {blocks} 2>&1")
    assert float(re.search(r"copied, ([\d.]+) s", report)[1]) > 4


@pytest.mark.lab
def test_a_failed_restore_says_why_and_leaves_nothing(rig):
    broken = rig.storage.root / "broken"
    broken.mkdir()
    for file in rig.snapshot.iterdir():
        files.clone(file, broken / file.name, mode=0o555)
    os.truncate(broken / "state", 100)

    with pytest.raises(VmError, match=r"(?s)The VM did not restore: .*(load|state)"):
        rig.restore("broken", broken)
    rig.assert_empty()


@pytest.fixture(scope="class")
def manager(_rig, runner):
    settings = load_settings(data_dir=_rig.settings.data_dir, max_sandboxes=MAX_SANDBOXES)
    vm_manager, templates = assemble(settings)
    manager = SandboxManager(vm_manager, templates, _rig.storage, settings, transfer=None)
    with entered(runner, manage_sandboxes(manager)):
        yield manager


class TestRealWorker(WorkerContract):
    @pytest.fixture
    def subject(self, manager, rig, runner):
        def kill_vm(sandbox_id):
            os.kill(manager.running[sandbox_id].vm.resources.pid, signal.SIGKILL)

        with entered(runner, serve_real_worker(manager)) as channel:
            subject = WorkerUnderTest(channel, Machine(BASE_DISK, SIZE), kill_vm)
            yield subject
            runner.run(subject.remove_everything())
