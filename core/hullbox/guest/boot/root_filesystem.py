"""Adds what every boot needs to the root filesystem, whatever image it was made from."""

import contextlib
import os

from hullbox.guest import protocol
from hullbox.guest.agent.identity import set_host_name
from hullbox.guest.boot import kernel

_RESOLVER_FILE = "/etc/resolv.conf"


def prepare(host_name: str) -> None:
    """Give the root filesystem /run/lock, the kernel's modules, a resolver and a host name."""
    os.makedirs("/etc", exist_ok=True)
    with contextlib.suppress(OSError):
        os.makedirs("/run/lock")
        os.chmod("/run/lock", 0o1777)
    kernel.mount_modules()
    if os.path.islink(_RESOLVER_FILE):
        os.unlink(_RESOLVER_FILE)
    kernel.try_write(_RESOLVER_FILE, f"nameserver {protocol.HOST_ADDRESS}\n")
    set_host_name(host_name)
