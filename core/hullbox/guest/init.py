"""Runs as the kernel's first process. It prepares what programs expect of a Linux system, and then runs the agent."""

import ctypes
import os
import resource

from hullbox.guest import libc
from hullbox.guest.agent.server import Agent
from hullbox.guest.boot import cgroups, kernel, network, root_filesystem, system_files
from hullbox.guest.boot.systemd import Systemd

_PR_SET_NAME = 15
_M_ARENA_MAX = -8
_MCL_CURRENT = 1
_MCL_FUTURE = 2
_MCL_ONFAULT = 4


def main() -> None:
    os.umask(0o022)
    resource.setrlimit(resource.RLIMIT_NOFILE, (65536, 1048576))
    kernel.mount_filesystems()
    # Under systemd, /proc comes to show a namespace that lacks the agent. Relative paths still reach this one.
    os.chdir("/proc")
    kernel.expose_agent_status()
    root_filesystem.prepare(host_name="sandbox")
    kernel.configure_devices_and_limits()
    network.configure()
    events_listener = network.listen_for_events()

    systemd = None
    limited_cgroup = cgroups.create()
    command_cgroup = limited_cgroup
    if system_files.boots_systemd():
        with cgroups.as_root_cgroup():
            systemd = Systemd()
        command_cgroup = cgroups.create_under_systemd()

    # With a malloc arena for each thread, each would keep its own peak of memory for good.
    libc.call("mallopt", _M_ARENA_MAX, 1)
    # Each of the agent's pages stays in memory once it has been touched.
    libc.call("mlockall", _MCL_CURRENT | _MCL_FUTURE | _MCL_ONFAULT)
    libc.call("prctl", _PR_SET_NAME, ctypes.c_char_p(b"hullbox-agent"))
    Agent(limited_cgroup, command_cgroup, events_listener, systemd).run()
