"""Checks what a rollback leaves on the worker when one of its steps fails, and what a later save writes."""

import mmap
import os
import uuid

import pytest

from hullbox.domain.errors import NoCapacityError, UnusableSnapshotError, VmError
from hullbox.domain.sandboxes.lifecycle import State
from hullbox.worker.sandboxes import queries
from hullbox.worker.sandboxes.operations.rollback import roll_back_sandbox
from hullbox.worker.sandboxes.operations.snapshot import snapshot_sandbox
from hullbox.worker.vmm import private_pages
from hullbox.worker.vmm.driver import DISK, KEPT, MEMORY
from tests.unit.worker.fake_host import IDENTITY, MACHINE, OTHER_SANDBOX, SANDBOX, failing_once

SNAPSHOT = str(uuid.UUID(int=1))


def disk_of(host):
    return host.storage.vms / SANDBOX / KEPT / DISK


async def start_and_go_on_from_a_snapshot(host, **settings):
    manager = await host.start_worker(**settings)
    await host.start()
    disk_of(host).write_text("good")
    await snapshot_sandbox(manager, SANDBOX, snapshot_id=SNAPSHOT, parent_id="", memory=True, flush=True)
    disk_of(host).write_text("later")


async def roll_back(host):
    return await roll_back_sandbox(host.manager, SANDBOX, MACHINE.size, IDENTITY, snapshot_id=SNAPSHOT, memory=True)


async def test_a_damaged_snapshot_is_found_before_the_vm_is_touched(host):
    await start_and_go_on_from_a_snapshot(host)
    vmm = host.resources_of(SANDBOX)
    (host.storage.snapshots / SNAPSHOT / DISK).write_text("bad!")
    with pytest.raises(UnusableSnapshotError, match="disk file does not match"):
        await roll_back(host)
    assert (host.resources_of(SANDBOX), vmm.exited.is_set(), disk_of(host).read_text()) == (vmm, False, "later")


async def test_a_suspended_sandbox_that_finds_no_room_keeps_its_state(host):
    await start_and_go_on_from_a_snapshot(host, max_sandboxes=1)
    await host.suspend()
    await host.start(OTHER_SANDBOX)
    with pytest.raises(NoCapacityError, match="limit of 1 sandboxes"):
        await roll_back(host)
    assert (host.storage.suspended / SANDBOX / DISK).read_text() == "later"


async def test_a_vm_that_does_not_start_leaves_the_sandbox_suspended_at_the_snapshot(host):
    await start_and_go_on_from_a_snapshot(host)
    host.driver.restore = failing_once(host.driver.restore, VmError("broken"))
    status = await roll_back(host)
    assert (status.state, status.has_memory) == (State.SUSPENDED, True)
    await host.wake()
    assert disk_of(host).read_text() == "good"


async def test_a_rollback_replaces_the_disk_of_a_vm_that_died_with_its_host(host):
    await start_and_go_on_from_a_snapshot(host)
    await host.shut_down()
    manager = await host.start_worker()
    await roll_back(host)
    assert (queries.sandbox_states(manager), disk_of(host).read_text()) == ({SANDBOX: State.RUNNING}, "good")
    assert list(host.storage.suspended.iterdir()) == []


async def test_a_snapshot_in_the_background_is_no_use_of_the_sandbox(host, monkeypatch):
    monkeypatch.setattr("hullbox.worker.sandboxes.activity._SHORTEST_WINDOW_SECONDS", 0)
    manager = await host.start_worker()
    await host.start()
    await queries.idle_seconds(manager, [SANDBOX])
    for number, background in enumerate((True, False), 1):
        host.counters.packets.return_value = (number, number)
        options = {"parent_id": "", "memory": True, "flush": True, "background": background}
        await snapshot_sandbox(manager, SANDBOX, snapshot_id=str(uuid.uuid4()), **options)
        assert ((await queries.idle_seconds(manager, [SANDBOX]))[SANDBOX] > 0) == background


def test_a_later_save_writes_only_the_pages_that_differ_from_the_earlier_one(tmp_path):
    page = mmap.PAGESIZE
    length = 600 * page
    mapped, earlier, later = tmp_path / MEMORY, tmp_path / "earlier", tmp_path / "later"
    for path in (mapped, earlier, later):
        path.write_bytes(bytes(length))
    with mapped.open("rb") as file, mmap.mmap(file.fileno(), length, access=mmap.ACCESS_COPY) as memory:
        memory[: 500 * page] = b"a" * 500 * page
        private_pages.copy_changed_pages(os.getpid(), MEMORY, length, earlier)
        assert earlier.read_bytes() == memory[:]
        changed = {0, 255, 256, 499, 599}
        for number in changed:
            memory[number * page + 7] = ord("b")
        with earlier.open("rb") as earlier_file:
            private_pages.copy_changed_pages(os.getpid(), MEMORY, length, later, earlier_file.fileno())
        pages = [memory[n * page : (n + 1) * page] if n in changed else bytes(page) for n in range(600)]
    assert later.read_bytes() == b"".join(pages)
