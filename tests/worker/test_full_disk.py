"""Guests' disks are sparse, and the disk under them can run out."""

import os

import pytest
from e2b import RateLimitException, Sandbox, SandboxException

from hullbox.host import files, programs
from hullbox.worker.storage import Storage
from tests.harness.server import Server, purge
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.extended


@pytest.fixture
def cramped(tmp_path):
    """A server on a disk of 3 GiB without reflinks, and a way to leave only so many MiB free."""
    (disk := tmp_path / "disk").mkdir()
    programs.run("mount", "-t", "tmpfs", "-o", "size=3g", "cramped", disk)

    def leave_free(mib):
        (disk / "filler").unlink(missing_ok=True)
        os.sync()
        with (disk / "filler").open("wb") as filler:
            os.posix_fallocate(filler.fileno(), 0, max(files.free_bytes(disk) - mib * files.MIB, 1))

    server = Server(disk / "data")
    server.log_file = tmp_path / "log"
    try:
        with server.start().as_default():
            yield server, leave_free
    finally:
        server.stop()
        purge(server.layout.root)
        programs.run("umount", "--lazy", disk)


def test_a_guest_that_fills_the_disk_is_held_and_harms_nothing(cramped):
    server, leave_free = cramped
    writer, bystander = Sandbox.create(timeout=1200), Sandbox.create(timeout=1200)
    leave_free(600)
    writer.commands.run("(head -c 400M /dev/zero >big && sync && touch done) >/dev/null 2>&1 &")
    wait_until(lambda: f"Paused sandbox {writer.sandbox_id}" in server.log, "the writer is held")

    with pytest.raises(SandboxException, match="disk is nearly full"):
        writer.files.read("done")
    with pytest.raises(RateLimitException, match="Not enough disk space"):
        Sandbox.create()
    assert bystander.commands.run("echo fine >note && sync && cat note").stdout == "fine\n"

    leave_free(10**6)
    token = {"X-Access-Token": writer._envd_access_token}
    wait_until(lambda: server.request("GET", "/files?path=done", headers=token).status_code == 200, "it has gone on")
    assert writer.files.get_info("big").size == 400 * files.MIB


def test_storage_that_turned_read_only_is_mounted_again_at_the_next_start(cramped):
    server, leave_free = cramped
    lost, storage = Sandbox.create(timeout=1200), Storage(server.layout)
    server.stop()
    leave_free(1)

    def fail_a_write():
        with pytest.raises(OSError, match=r"Read-only|Input/output|No space"):
            files.write_atomically(storage.root / "straw", "x" * 64 * files.MIB)
        os.sync()
        return storage.has_failed

    wait_until(fail_a_write, "btrfs has given up")
    leave_free(10**6)
    server.start()

    assert not lost.is_running()
    assert Sandbox.create().commands.run("echo again").stdout == "again\n"
