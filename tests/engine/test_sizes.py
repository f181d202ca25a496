"""Sizes in real VMs: the guest has the CPUs, the memory and the disk that its record says, and loses no data."""

import json
import signal
import threading
from contextlib import suppress

import httpx
import pytest
from e2b import Sandbox

from hullbox.host.files import GIB, MIB
from hullbox.worker.storage.filesystem import Storage, allocated_bytes
from hullbox.worker.vmm.driver import DISK, KEPT
from tests.harness.marks import in_the_lab_by_hand
from tests.harness.sizes import BASE_DISK_MIB, assert_has_size
from tests.harness.waiting import wait_until
from tests.harness.work import sh, start_counter, visit

WRITE = "head -c 3M /dev/urandom >data; cksum <data"


def disk_file(server, sandbox):
    return Storage(server.layout).vms / sandbox.sandbox_id / KEPT / DISK


@in_the_lab_by_hand
def test_a_sandbox_has_its_size_grows_its_disk_and_boots_at_another_size(server, where):
    sandbox_id = server.cli("run", "--vcpus", 1, "--memory-mib", 256, "--disk-mib", 14_000).stdout.strip()
    sandbox = Sandbox.connect(sandbox_id)
    assert_has_size(server, sandbox, 1, 256, 14_000)
    word, checksum = start_counter(sandbox), sh(sandbox, WRITE)

    used_bytes = allocated_bytes(disk_file(server, sandbox).stat())
    assert server.cli("grow-disk", sandbox_id, 40_000).stdout == "The disk has 40000 MiB.\n"
    assert_has_size(server, sandbox, 1, 256, 40_000)
    # Zeroing the new inode tables would take 400 MiB of the host's disk.
    sh(sandbox, "sync; fallocate -l 30G large && rm large")
    assert allocated_bytes(disk_file(server, sandbox).stat()) - used_bytes < 100 * MIB
    assert {"discard", "noinit_itable"} <= set(sh(sandbox, "cat /proc/fs/ext4/vda/options").split())

    server.native(sandbox_id, "suspend")
    assert "when the sandbox wakes" in server.cli("grow-disk", sandbox_id, 45_000).stdout
    assert server.native(sandbox_id, "wake")["disk_mib"] == 45_000
    assert_has_size(server, sandbox, 1, 256, 45_000)
    assert visit(server, sandbox_id).text == f"{word} 1"

    server.native(sandbox_id, "suspend", memory=False)
    server.cli("wake", "--vcpus", 2, "--memory-mib", 384, sandbox_id)
    assert_has_size(server, sandbox, 2, 384, 45_000)
    assert sh(sandbox, "cksum <data") == checksum


def test_a_guest_that_cannot_grow_its_filesystem_keeps_its_size_and_can_try_again(server, sandbox):
    route = f"PATCH /sandboxes/{sandbox.sandbox_id}"
    sh(sandbox, "mv /dev/vda /dev/away", user="root")
    assert "could not resize its filesystem" in server.api(route, 500, disk_mib=20_000)["message"]
    assert_has_size(server, sandbox, 2, 512, BASE_DISK_MIB)
    sh(sandbox, "mv /dev/away /dev/vda", user="root")
    server.api(route, disk_mib=15_000)
    assert_has_size(server, sandbox, 2, 512, 15_000)


def test_a_growth_that_a_crash_of_the_host_interrupts_is_finished_and_loses_nothing(own_server):
    server = own_server.start(pool_size=0)
    sandbox = server.create()
    checksum = sh(sandbox, f"{WRITE}; sync")

    def grow():
        with suppress(httpx.TransportError):
            server.request("PATCH", f"/v1/sandboxes/{sandbox.sandbox_id}", json={"disk_mib": 200 * 1024})

    growing = threading.Thread(target=grow)
    growing.start()
    wait_until(lambda: disk_file(server, sandbox).stat().st_size == 200 * GIB, "the growth has begun")
    server.vmm(sandbox.sandbox_id).send_signal(signal.SIGSTOP)
    server.lose_host()
    growing.join()

    server.start(pool_size=0)
    assert sh(sandbox, "cksum <data") == checksum
    wait_until(lambda: not server.native(sandbox.sandbox_id)["pending_disk_mib"], "the growth is finished")
    assert_has_size(server, sandbox, 2, 512, 200 * 1024)


@pytest.mark.manual
def test_the_command_line_builds_a_resizable_template_whose_other_size_has_a_pool(server, tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM e2bdev/base\n")
    flags = ["--memory-mib", 512, "--max-vcpus", 3, "--max-memory-mib", 1024, "--min-free-disk-mib", 20_000]
    build = json.loads(server.cli("templates", "build", "--json", *flags, "sized", tmp_path).stdout)
    server.cli("templates", "pool", "--vcpus", 3, "--memory-mib", 640, "sized", 1)

    def is_ready():
        return any(pool["ready"] for pool in server.api("GET /pools")["pools"] if pool["vcpus"] == 3)

    wait_until(is_ready, "the pool has a warm VM")
    sandbox = server.create(templateID="sized", cpuCount=3, memoryMB=640)
    assert f"Created sandbox {sandbox.sandbox_id} from the pool" in server.log
    assert_has_size(server, sandbox, 3, 640, build["disk_mib"])
    assert 20_000 <= int(sh(sandbox, "df -m --output=avail / | tail -n 1")) < 20_500
