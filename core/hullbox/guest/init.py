"""Process 1: prepares what programs expect of a Linux system, then runs the agent."""

import contextlib
import ctypes
import os
import resource
import sys

from hullbox.guest import libc, protocol
from hullbox.guest.identity import set_host_name
from hullbox.guest.protocol import TOOLS
from hullbox.guest.server import Agent

_CGROUPS = "/sys/fs/cgroup"
_RESOLVER_FILE = "/etc/resolv.conf"
_NOSUID, _NODEV, _NOEXEC, _BIND = 2, 4, 8, 4096
_MOUNTS = (
    ("proc", "/proc", _NOSUID | _NODEV | _NOEXEC, ""),
    ("sysfs", "/sys", _NOSUID | _NODEV | _NOEXEC, ""),
    ("cgroup2", _CGROUPS, _NOSUID | _NODEV | _NOEXEC, "favordynmods"),
    ("devpts", "/dev/pts", _NOSUID | _NOEXEC, "gid=5,mode=620,ptmxmode=666"),
    ("tmpfs", "/dev/shm", _NOSUID | _NODEV, "mode=1777"),
    ("mqueue", "/dev/mqueue", _NOSUID | _NODEV | _NOEXEC, ""),
)
_DEVICE_LINKS = {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}
_AGENT_RESERVE_BYTES = 16 * 1024 * 1024
_AGENT_RESERVE_THREADS = 1024
_MOST_ARENAS = -8
_LOCK_PAGES_ONCE_TOUCHED = 1 | 2 | 4


def main() -> None:
    os.umask(0o022)
    resource.setrlimit(resource.RLIMIT_NOFILE, (65536, 1048576))
    _mount_filesystems()
    furnish_root("sandbox")
    _write("/proc/sys/fs/inotify/max_user_instances", "4096")
    _write("/proc/sys/fs/inotify/max_user_watches", "524288")
    _configure_network()
    Agent(_protect_agent()).run()


def furnish_root(host_name: str) -> None:
    os.makedirs("/etc", exist_ok=True)
    # /run stays on the disk, as in a container, since images expect the directories that they have made there.
    with contextlib.suppress(OSError):
        os.makedirs("/run/lock")
        os.chmod("/run/lock", 0o1777)
    _offer_modules()
    if os.path.islink(_RESOLVER_FILE):
        os.unlink(_RESOLVER_FILE)
    _write(_RESOLVER_FILE, f"nameserver {protocol.HOST_ADDRESS}\n")
    set_host_name(host_name)


def _mount_filesystems() -> None:
    for kind, target, flags, options in _MOUNTS:
        os.makedirs(target, exist_ok=True)
        try:
            libc.call("mount", kind.encode(), target.encode(), kind.encode(), flags, options.encode())
        except OSError:
            # An operator's own kernel may be too old for an option.
            libc.call("mount", kind.encode(), target.encode(), kind.encode(), flags, b"")
    for name, suffix in _DEVICE_LINKS.items():
        os.symlink(f"/proc/self/fd{suffix}", f"/dev/{name}")


def _offer_modules() -> None:
    """Let the kernel load drivers such as overlay and tun on demand, whatever the image holds."""
    release = os.uname().release
    source, target = f"{TOOLS}/modules/{release}", f"/lib/modules/{release}"
    if os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
        libc.call("mount", source.encode(), target.encode(), None, _BIND, None)
        _write("/proc/sys/kernel/modprobe", f"{TOOLS}/usr/bin/modprobe")


def _configure_network() -> None:
    _write("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", "1")
    for command in (
        "link set lo up",
        f"address add {protocol.GUEST_ADDRESS}/{protocol.PREFIX_LENGTH} dev eth0",
        "link set eth0 up",
        f"route add default via {protocol.HOST_ADDRESS}",
    ):
        pid = os.posix_spawn(f"{TOOLS}/usr/bin/busybox", ["ip", *command.split()], {})
        if os.waitpid(pid, 0)[1] != 0:
            sys.exit(f"hullbox: `ip {command}` failed")


def _protect_agent() -> int:
    """Keep memory, CPU time and threads back for the agent. Return the cgroup of users' processes."""
    _write(f"{_CGROUPS}/cgroup.subtree_control", "+cpu +memory +pids")
    os.mkdir(f"{_CGROUPS}/agent")
    _write(f"{_CGROUPS}/agent/cpu.weight", "10000")
    _write(f"{_CGROUPS}/agent/cgroup.procs", "1")
    libc.call("mallopt", _MOST_ARENAS, 1)  # Each thread's own arena would keep its own peak for good.
    libc.call("mlockall", _LOCK_PAGES_ONCE_TOUCHED)
    libc.call("prctl", 15, ctypes.c_char_p(b"hullbox-agent"))  # PR_SET_NAME

    with open("/proc/meminfo") as meminfo:
        available = next(int(line.split()[1]) * 1024 for line in meminfo if line.startswith("MemAvailable:"))
    with open("/proc/sys/kernel/threads-max") as threads_max:
        threads = int(threads_max.read())
    os.mkdir(f"{_CGROUPS}/user")
    _write(f"{_CGROUPS}/user/memory.max", str(available - _AGENT_RESERVE_BYTES))
    _write(f"{_CGROUPS}/user/pids.max", str(max(threads // 2, threads - _AGENT_RESERVE_THREADS)))
    return os.open(f"{_CGROUPS}/user", os.O_RDONLY | os.O_DIRECTORY)


def _write(path: str, text: str) -> None:
    """A knob that this kernel lacks is reported on the console, and the boot goes on."""
    try:
        with open(path, "w") as file:
            file.write(text)
    except OSError as error:
        print(f"hullbox: cannot write {path}: {error.strerror}", file=sys.stderr)
