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
    sandbox.files.write("/dev/shm/note", "kept")
    with pytest.raises(CommandExitException):
        sh(sandbox, "mount -t tmpfs -o size=4g none /mnt && exec dd if=/dev/zero of=/mnt/fill bs=64k", user="root")
    with pytest.raises(SandboxException, match="out of memory: files in a tmpfs"):
        sh(sandbox, "true")
    with pytest.raises(NotEnoughSpaceException):
        sandbox.files.write("/dev/shm/note", "refused")
    sandbox.files.remove("/mnt/fill")
    assert sh(sandbox, "cat /dev/shm/note") == "kept"


@pytest.mark.manual
def test_a_vm_gives_back_what_a_program_has_used(server, sandbox):
    """This needs QEMU, or Firecracker 1.14 or later."""

    def held_mib():
        return proc_field(f"{server.vmm(sandbox.sandbox_id).pid}/status", "VmRSS") // 1024

    sh(sandbox, "python -c pass")
    before = held_mib()
    holding = sandbox.commands.run("python -c 'held = b\"x\" * (250 << 20); input()'", background=True, stdin=True)
    wait_until(lambda: held_mib() > before + 200, "the memory is in use")
    sandbox.commands.send_stdin(holding.pid, "\n")
    holding.wait()
    wait_until(lambda: held_mib() < before + 60, "the memory is back", 60)
    print(f"The VMM held {before} MiB before, and {held_mib()} afterwards.")
