"""Sets up the guest's network interfaces at boot."""

import os
import socket
import sys

from hullbox.guest import libc, protocol, threads
from hullbox.guest.boot.kernel import try_write


def configure() -> None:
    """Bring up loopback and the link to the host."""
    try_write("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", "1")
    for command in (
        "link set lo up",
        f"address add {protocol.GUEST_ADDRESS}/{protocol.PREFIX_LENGTH} dev eth0",
        "link set eth0 up",
        f"route add default via {protocol.HOST_ADDRESS}",
    ):
        if not _run_ip(command):
            sys.exit(f"hullbox: `ip {command}` failed")


def listen_for_events() -> socket.socket | None:
    """Listen on port 80 of the events address. Return None if the kernel has no veth driver.

    The socket is in a network namespace of its own, so that users' servers can still bind port 80 on every address.
    """
    listeners = []

    def listen_in_new_namespace() -> None:
        libc.call("unshare", libc.CLONE_NEWNET)
        try_write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1")
        commands = (
            "link add events type veth",
            f"link set events netns {os.getpid()}",
            f"address add {protocol.EVENTS_ADDRESS}/32 dev veth0",
            "link set veth0 up",
            "route add default dev veth0",
        )
        if all(map(_run_ip, commands)):
            listeners.append(socket.create_server((protocol.EVENTS_ADDRESS, 80)))

    # A network namespace belongs to a thread, so the rest of the agent stays where it is.
    threads.start(listen_in_new_namespace).join()
    if not listeners:
        return None
    try_write("/proc/sys/net/ipv6/conf/events/disable_ipv6", "1")
    _run_ip("link set events up")
    _run_ip(f"route add {protocol.EVENTS_ADDRESS} dev events src {protocol.GUEST_ADDRESS}")
    return listeners[0]


def _run_ip(command: str) -> bool:
    """Run BusyBox's `ip`, and tell whether it succeeded."""
    pid = os.posix_spawn(protocol.BUSYBOX, ["ip", *command.split()], {})
    _, wait_status = os.waitpid(pid, 0)
    return wait_status == 0
