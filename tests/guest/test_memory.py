"""Files that are kept in memory cannot take what the guest's kernel, its agent or its processes need."""

import pytest
from e2b import CommandExitException, NotEnoughSpaceException, SandboxException

from hullbox.host.files import MIB
from hullbox.host.linux import proc_field
from tests.harness.waiting import wait_until
from tests.harness.work import sh, start_counter, visit


def test_an_upload_that_does_not_fit_in_memory_gets_no_space_and_harms_no_process(server, sandbox):
    word = start_counter(sandbox)
    sandbox.files.write("/dev/shm/z", bytes(220 * MIB))
    with pytest.raises(NotEnoughSpaceException, match="in the sandbox's memory"):
        sandbox.files.write("/dev/z", bytes(220 * MIB))
    assert sh(sandbox, "stat -c %s /dev/shm/z /dev/z").split() == [str(220 * MIB), "0"]
    assert visit(server, sandbox.sandbox_id).text == f"{word} 1"

    # The file counts against the commands' limit, so the kernel kills a command instead of running out itself.
    with pytest.raises(CommandExitException):
        sh(sandbox, "python -c 'b\"x\" * (250 << 20)'")
    assert "Memory cgroup out of memory" in sh(sandbox, "dmesg", user="root")


def test_a_tmpfs_that_fills_the_memory_gives_an_error_until_its_files_are_removed(sandbox):
    with pytest.raises(CommandExitException):
        sh(sandbox, "mount -t tmpfs -o size=4g none /mnt && exec dd if=/dev/zero of=/mnt/fill bs=64k", user="root")
    with pytest.raises(SandboxException, match="out of memory: files in a tmpfs"):
        sh(sandbox, "true")
    sandbox.files.remove("/mnt/fill")
    assert sh(sandbox, "echo back") == "back"


def test_a_vm_gives_back_what_a_program_has_used(server, sandbox):
    def held_mib():
        return proc_field(f"{server.vmm(sandbox.sandbox_id).pid}/status", "VmRSS") // 1024

    sh(sandbox, "python -c pass")
    before = held_mib()
    sh(sandbox, "python -c 'b\"x\" * (250 << 20)'")
    peak = held_mib()
    wait_until(lambda: held_mib() < before + 60, "the memory is back", 60)
    print(f"The VMM held {before} MiB, then {peak}, and then {held_mib()}.")
