"""Keeps memory, CPU time and threads back for the agent, by putting everything else in a cgroup with limits."""

import contextlib
import os
from collections.abc import Iterator

from hullbox.guest import libc
from hullbox.guest.boot import kernel
from hullbox.guest.boot.kernel import try_write

_ROOT = "/sys/fs/cgroup"
_AGENT, _USER = f"{_ROOT}/agent", f"{_ROOT}/user"
_AGENT_RESERVE_BYTES = 16 * 1024 * 1024
_AGENT_RESERVE_THREADS = 1024
_NEW_CGROUP_NAMESPACE = 0x02000000
_DETACH = 2


def create() -> int:
    """Move this process to the agent's cgroup, and return a descriptor of the limited one."""
    with open(f"{_ROOT}/cgroup.controllers") as controllers:
        try_write(f"{_ROOT}/cgroup.subtree_control", " ".join(f"+{name}" for name in controllers.read().split()))
    os.mkdir(_AGENT)
    try_write(f"{_AGENT}/cpu.weight", "10000")
    try_write(f"{_AGENT}/cgroup.procs", "0")

    with open("/proc/meminfo") as meminfo:
        available = next(int(line.split()[1]) * 1024 for line in meminfo if line.startswith("MemAvailable:"))
    with open("/proc/sys/kernel/threads-max") as threads_max:
        threads = int(threads_max.read())
    os.mkdir(_USER)
    try_write(f"{_USER}/memory.max", str(available - _AGENT_RESERVE_BYTES))
    try_write(f"{_USER}/pids.max", str(max(threads // 2, threads - _AGENT_RESERVE_THREADS)))
    return os.open(_USER, os.O_RDONLY | os.O_DIRECTORY)


@contextlib.contextmanager
def as_root_cgroup() -> Iterator[None]:
    """Make the limited cgroup the root that programs see, so that services and containers are under its limits too.

    A process that is forked in the block stays in that cgroup.
    """
    with open(f"{_AGENT}/cgroup.procs", "wb", buffering=0) as way_back:
        try_write(f"{_USER}/cgroup.procs", "0")
        libc.call("unshare", _NEW_CGROUP_NAMESPACE)
        libc.call("umount2", _ROOT.encode(), _DETACH)
        kernel.mount("cgroup2", _ROOT, kernel.NOSUID | kernel.NODEV | kernel.NOEXEC)
        yield
        way_back.write(b"0")


def create_under_systemd() -> int:
    """Return a descriptor of a cgroup for commands, beside those that systemd makes."""
    os.mkdir(_USER)
    return os.open(_USER, os.O_RDONLY | os.O_DIRECTORY)
