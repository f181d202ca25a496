"""Compares the size that a sandbox's record gives with what its guest sees."""

from tests.harness.work import sh

BASE_DISK_MIB = 12 * 1024
_BUSYBOX = "/.hullbox/usr/bin/busybox"


def assert_has_size(server, sandbox, vcpus, memory_mib, disk_mib):
    """The guest sees a little less than it has, since its kernel and its filesystem take their shares."""
    record = server.native(sandbox.sandbox_id)
    assert (record["vcpus"], record["memory_mib"], record["disk_mib"]) == (vcpus, memory_mib, disk_mib)
    script = f"{_BUSYBOX} nproc; {_BUSYBOX} grep MemTotal /proc/meminfo; {_BUSYBOX} df -Pm /"
    cpus, memory, _, disk = sh(sandbox, script).splitlines()
    assert int(cpus) == vcpus
    assert memory_mib - 100 < int(memory.split()[1]) / 1024 < memory_mib
    assert 0.97 * disk_mib < int(disk.split()[1]) < disk_mib
