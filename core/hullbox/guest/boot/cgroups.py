"""Reserves memory, CPU time and threads for the agent, by putting everything else in a cgroup with limits."""

import contextlib
import os
from collections.abc import Iterator

from hullbox.guest import libc
from hullbox.guest.boot import kernel
from hullbox.guest.boot.kernel import try_write

_ROOT = "/sys/fs/cgroup"
_AGENT_CGROUP = f"{_ROOT}/agent"
_USER_CGROUP = f"{_ROOT}/user"
_AGENT_RESERVE_BYTES = 16 * 1024 * 1024
_AGENT_RESERVE_THREADS = 1024


def create() -> int:
    """Move this process to the agent's cgroup, and return a descriptor of the limited cgroup for commands."""
    with open(f"{_ROOT}/cgroup.controllers") as controllers:
        try_write(f"{_ROOT}/cgroup.subtree_control", " ".join(f"+{name}" for name in controllers.read().split()))
    os.mkdir(_AGENT_CGROUP)
    try_write(f"{_AGENT_CGROUP}/cpu.weight", "10000")
    try_write(f"{_AGENT_CGROUP}/cgroup.procs", "0")

    with open("/proc/meminfo") as meminfo:
        available_bytes = next(int(line.split()[1]) * 1024 for line in meminfo if line.startswith("MemAvailable:"))
    with open("/proc/sys/kernel/threads-max") as file:
        max_threads = int(file.read())
    os.mkdir(_USER_CGROUP)
    try_write(f"{_USER_CGROUP}/memory.max", str(available_bytes - _AGENT_RESERVE_BYTES))
    try_write(f"{_USER_CGROUP}/pids.max", str(max(max_threads // 2, max_threads - _AGENT_RESERVE_THREADS)))
    return os.open(_USER_CGROUP, os.O_RDONLY | os.O_DIRECTORY)


@contextlib.contextmanager
def as_root_cgroup() -> Iterator[None]:
    """Make the limited cgroup the root that programs see, so that services and containers are under its limits too.

    A process that is forked in the block stays in that cgroup. This process returns to the agent's cgroup afterwards.
    """
    # The agent's cgroup has no path after the new mount, so its file is opened first.
    with open(f"{_AGENT_CGROUP}/cgroup.procs", "wb", buffering=0) as agent_processes:
        try_write(f"{_USER_CGROUP}/cgroup.procs", "0")
        libc.call("unshare", libc.CLONE_NEWCGROUP)
        libc.call("umount2", _ROOT.encode(), libc.MNT_DETACH)
        kernel.mount("cgroup2", _ROOT, kernel.RESTRICTED_MOUNT)
        yield
        agent_processes.write(b"0")


def create_under_systemd() -> int:
    """Return a descriptor of a cgroup for commands, beside those that systemd makes. Call it after `as_root_cgroup`."""
    os.mkdir(_USER_CGROUP)
    return os.open(_USER_CGROUP, os.O_RDONLY | os.O_DIRECTORY)
