"""Gives a restored VM its own clock, entropy and names, in place of those in the snapshot that it shares."""

import contextlib
import fcntl
import os
import socket
import struct
import time

from hullbox.guest.protocol import EVENTS_ADDRESS

_RNDADDENTROPY = 0x40085203
_RNDRESEEDCRNG = 0x5207
_HOST_NAME_ADDRESS = "127.0.1.1"
_EVENTS_LINE = f"{EVENTS_ADDRESS}\tevents.e2b.local"
_VARIABLES_DIRECTORY = "/run/e2b"
_PUBLISHED_VARIABLES = ("E2B_SANDBOX", "E2B_SANDBOX_ID", "E2B_TEMPLATE_ID")


def set_clock(unix_nanoseconds: int) -> None:
    time.clock_settime_ns(time.CLOCK_REALTIME, unix_nanoseconds)


def reseed(entropy: bytes) -> None:
    """Reseed the kernel's random generator. Until then, all clones of a snapshot share its state."""
    with open("/dev/urandom", "wb", buffering=0) as device:
        fcntl.ioctl(device, _RNDADDENTROPY, struct.pack("ii", len(entropy) * 8, len(entropy)) + entropy)
        fcntl.ioctl(device, _RNDRESEEDCRNG)


def set_host_name(name: str) -> None:
    """Set the host name in the kernel and in /etc, and give the VM a new machine id."""
    socket.sethostname(name)
    # The disk is the user's. If it is full, or these files are locked, the VM must still come up.
    with contextlib.suppress(OSError):
        _overwrite("/etc/hosts", updated_hosts_file(_read("/etc/hosts"), name))
        _overwrite("/etc/hostname", name + "\n")
        _overwrite("/etc/machine-id", os.urandom(16).hex() + "\n")


def publish_variables(env: dict[str, str]) -> None:
    """Write the variables that name the sandbox to files, for the processes that the agent did not start."""
    with contextlib.suppress(OSError):
        os.makedirs(_VARIABLES_DIRECTORY, exist_ok=True)
        for name in _PUBLISHED_VARIABLES:
            _overwrite(f"{_VARIABLES_DIRECTORY}/.{name}", env.get(name, ""))


def updated_hosts_file(hosts: str, name: str) -> str:
    """Return /etc/hosts with `localhost`, this host name and E2B's names, and with the lines that users added."""
    kept_lines = [line for line in hosts.splitlines() if not _is_generated(line)]
    localhost_addresses = {line.split()[0] for line in kept_lines if "localhost" in _names_in(line)}
    added_lines = [f"{address}\tlocalhost" for address in ("127.0.0.1", "::1") if address not in localhost_addresses]
    return "\n".join([*added_lines, *kept_lines, _EVENTS_LINE, f"{_HOST_NAME_ADDRESS}\t{name} e2b.local", ""])


def _is_generated(hosts_line: str) -> bool:
    return hosts_line.split()[:1] == [_HOST_NAME_ADDRESS] or hosts_line == _EVENTS_LINE


def _names_in(hosts_line: str) -> list[str]:
    without_comment = hosts_line.partition("#")[0]
    return without_comment.split()[1:]


def _read(path: str) -> str:
    try:
        with open(path, errors="surrogateescape") as file:
            return file.read()
    except FileNotFoundError:
        return ""


def _overwrite(path: str, text: str) -> None:
    # Truncating first would make ext4 write the file out at once, which a create would wait for.
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
    with open(descriptor, "w", errors="surrogateescape") as file:
        file.write(text)
        file.truncate()
