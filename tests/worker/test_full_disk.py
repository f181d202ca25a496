"""Checks that nothing is lost when the host's disk runs out, which it can because guests' disks are sparse."""

import os
from contextlib import suppress

import pytest
from e2b import RateLimitException, Sandbox, SandboxException

from hullbox.host import files, programs
from hullbox.worker.storage.filesystem import Storage, allocated_bytes
from tests.harness.leftovers import assert_settles, warm_vm_ids
from tests.harness.marks import in_the_lab_by_hand
from tests.harness.server import Server, hullbox, purge
from tests.harness.waiting import wait_until
from tests.harness.work import sh, start_counter, visit


@pytest.fixture
def small_disk(tmp_path, request):
    """Yield a server on a disk of 4 GiB without reflinks, and a function that leaves only so many MiB free."""
    disk = tmp_path / "disk"
    disk.mkdir()
    programs.run("mount", "-t", "tmpfs", "-o", "size=4g", "small_disk", disk)

    def leave_free(mib):
        (disk / "filler").unlink(missing_ok=True)
        os.sync()
        with (disk / "filler").open("wb") as filler:
            # The server writes and frees a little meanwhile, so take half of the surplus at a time.
            while (surplus := files.free_bytes(disk) - mib * files.MIB) > 0:
                with suppress(OSError):
                    os.posix_fallocate(filler.fileno(), os.fstat(filler.fileno()).st_size, max(surplus // 2, 4096))

    server = Server(disk / "data")
    server.log_file = tmp_path / "log"
    try:
        with server.start(**getattr(request, "param", {})).as_default():
            yield server, leave_free
    finally:
        server.stop()
        purge(server.layout.root)
        programs.run("umount", "--lazy", disk)


@pytest.mark.parametrize("small_disk", [{"pool_size": 1, "pool_max_size": 1}], indirect=True, ids=["pooled"])
def test_a_guest_that_fills_the_disk_is_frozen_and_harms_nothing(small_disk):
    server, leave_free = small_disk
    writer = Sandbox.create(timeout=1200)
    bystander = Sandbox.create(timeout=1200)
    wait_until(lambda: warm_vm_ids(server), "the pool is full")
    leave_free(600)
    wait_until(lambda: len(os.listdir(server.layout.storage / "vms")) == 2, "the warm VM has been evicted")
    writer.commands.run("(head -c 400M /dev/zero >big && sync && touch done) >/dev/null 2>&1 &")
    wait_until(lambda: f"Paused sandbox {writer.sandbox_id}" in server.log, "the writer is frozen")

    with pytest.raises(SandboxException, match="disk is nearly full"):
        writer.files.read("done")
    with pytest.raises(RateLimitException, match="Not enough disk space"):
        Sandbox.create()
    assert bystander.commands.run("echo fine >note && sync && cat note").stdout == "fine\n"

    leave_free(10**6)
    token = {"X-Access-Token": writer._envd_access_token}
    wait_until(lambda: server.request("GET", "/files?path=done", headers=token).status_code == 200, "it has gone on")
    assert writer.files.get_info("big").size == 400 * files.MIB


def test_a_suspend_without_room_fails_and_the_sandbox_runs_on(small_disk):
    server, leave_free = small_disk
    sandbox = server.create(autoPause=True)
    word = start_counter(sandbox)
    leave_free(530)
    for attempt in (sandbox.pause, sandbox.create_snapshot):
        with pytest.raises(RateLimitException, match="Not enough disk space"):
            attempt()
    drain = hullbox("drain", "--stop", "--data-dir", server.layout.root)
    assert drain.returncode == 1
    assert f"{sandbox.sandbox_id}: Not enough disk space" in drain.stderr
    sandbox.set_timeout(0)
    wait_until(lambda: server.log.count("Cannot suspend") > 2, "its timeout has tried too")
    assert visit(server, sandbox.sandbox_id).text == f"{word} 1"
    assert_settles(server)

    leave_free(10**6)
    wait_until(lambda: server.state(sandbox.sandbox_id) == "suspended", "its timeout has tried again")
    assert visit(server, sandbox.connect().sandbox_id).text == f"{word} 2"


@in_the_lab_by_hand
def test_a_disk_that_fills_in_the_middle_of_a_suspend_harms_nothing(server, sandbox, where):
    """A tiny filesystem stands in for another program that takes the space after the server has looked."""
    word = start_counter(sandbox)
    suspended = server.layout.storage / "suspended"
    sh(sandbox, "echo in memory >/dev/shm/note")
    programs.run("mount", "-t", "tmpfs", "-o", "size=1m", "full", suspended)
    try:
        with pytest.raises(RateLimitException, match="disk is full"):
            sandbox.pause()
        assert list(suspended.iterdir()) == []
    finally:
        programs.run("umount", suspended)
    assert visit(server, sandbox.sandbox_id).text == f"{word} 1"
    sandbox.pause()
    assert sandbox.connect().files.read("/dev/shm/note") == "in memory\n"


def test_deleting_works_on_a_disk_with_nothing_free_and_gives_the_space_back(small_disk):
    server, leave_free = small_disk
    sandbox = server.create()
    other = server.create()
    sh(other, "head -c 100M /dev/zero >big; sync")
    snapshot_id = other.create_snapshot().snapshot_id
    sh(sandbox, "head -c 100M /dev/zero >big; sync")
    sandbox.pause()
    sh(other, "rm big; sync")
    Storage(server.layout).trim()
    for delete in (sandbox.kill, lambda: Sandbox.delete_snapshot(snapshot_id)):
        leave_free(10**6)
        wait_until(server.layout.reserve.exists, "the server has its reserve")
        Storage(server.layout).trim()
        bytes_before = allocated_bytes(server.layout.storage_image.stat())
        # Otherwise the worker may give up its reserve meanwhile, and the filler would take that too.
        worker = server.child("worker")
        worker.suspend()
        try:
            leave_free(0)
        finally:
            worker.resume()
        assert delete() is True
        assert bytes_before - allocated_bytes(server.layout.storage_image.stat()) > 100 * files.MIB
    assert_settles(server)


def test_storage_that_turned_read_only_is_mounted_again_at_the_next_start(small_disk):
    server, leave_free = small_disk
    sandbox = Sandbox.create(timeout=1200)
    storage = Storage(server.layout)
    sh(sandbox, "sync")
    server.stop()
    leave_free(1)

    def fail_a_write():
        with pytest.raises(OSError, match=r"Read-only|Input/output|No space"):
            files.write_atomically(storage.root / "too-large", "x" * 64 * files.MIB)
        os.sync()
        return storage.has_failed

    wait_until(fail_a_write, "btrfs has given up")
    leave_free(10**6)
    server.start()

    assert server.native(sandbox.sandbox_id)["memory"] == "lost"
    assert Sandbox.create().commands.run("echo again").stdout == "again\n"
