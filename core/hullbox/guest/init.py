"""The kernel's first process. It prepares what programs expect of a Linux system, and then runs the agent."""

import contextlib
import ctypes
import os
import resource

from hullbox.guest import libc, protocol
from hullbox.guest.agent.identity import set_host_name
from hullbox.guest.agent.server import Agent
from hullbox.guest.boot import cgroups, kernel, network, system_files
from hullbox.guest.boot.systemd import Systemd

_RESOLVER_FILE = "/etc/resolv.conf"
_SET_NAME = 15
_MOST_ARENAS = -8
_LOCK_PAGES_ONCE_TOUCHED = 1 | 2 | 4


def main() -> None:
    os.umask(0o022)
    resource.setrlimit(resource.RLIMIT_NOFILE, (65536, 1048576))
    kernel.mount_filesystems()
    # Under systemd, /proc comes to show a namespace that lacks the agent. Relative paths still reach this one.
    os.chdir("/proc")
    kernel.show_agent()
    furnish_root("sandbox")
    kernel.enable_features()
    network.configure()
    events_listener = network.listen_for_events()

    systemd = None
    command_cgroup = cgroups.create()
    if system_files.boots_systemd():
        with cgroups.as_root_cgroup():
            systemd = Systemd()
        command_cgroup = cgroups.create_under_systemd()
    libc.call("mallopt", _MOST_ARENAS, 1)  # Each thread's own arena would keep its own peak for good.
    libc.call("mlockall", _LOCK_PAGES_ONCE_TOUCHED)
    libc.call("prctl", _SET_NAME, ctypes.c_char_p(b"hullbox-agent"))
    Agent(command_cgroup, events_listener, systemd).run()


def furnish_root(host_name: str) -> None:
    """Add what every boot needs to the root filesystem: the kernel's modules, a resolver and a host name."""
    os.makedirs("/etc", exist_ok=True)
    with contextlib.suppress(OSError):
        os.makedirs("/run/lock")
        os.chmod("/run/lock", 0o1777)
    kernel.offer_modules()
    if os.path.islink(_RESOLVER_FILE):
        os.unlink(_RESOLVER_FILE)
    kernel.try_write(_RESOLVER_FILE, f"nameserver {protocol.HOST_ADDRESS}\n")
    set_host_name(host_name)
