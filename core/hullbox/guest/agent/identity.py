"""Makes a restored VM itself: its clock, its randomness and its names."""

import contextlib
import fcntl
import os
import socket
import struct
import time

from hullbox.guest.protocol import EVENTS_ADDRESS

_RNDADDENTROPY = 0x40085203
_RNDRESEEDCRNG = 0x5207
_OWN_ADDRESS = "127.0.1.1"
_EVENTS_LINE = f"{EVENTS_ADDRESS}\tevents.e2b.local"
_VARIABLES_FOLDER = "/run/e2b"
_PUBLISHED_VARIABLES = ("E2B_SANDBOX", "E2B_SANDBOX_ID", "E2B_TEMPLATE_ID")


def set_clock(unix_nanoseconds: int) -> None:
    time.clock_settime_ns(time.CLOCK_REALTIME, unix_nanoseconds)


def reseed(entropy: bytes) -> None:
    """Clones share the kernel generator's state until this has run."""
    with open("/dev/urandom", "wb", buffering=0) as device:
        fcntl.ioctl(device, _RNDADDENTROPY, struct.pack("ii", len(entropy) * 8, len(entropy)) + entropy)
        fcntl.ioctl(device, _RNDRESEEDCRNG)


def set_host_name(name: str) -> None:
    socket.sethostname(name)
    # The disk is the user's. If it is full, or these files are locked, the VM must still come up.
    with contextlib.suppress(OSError):
        _overwrite("/etc/hosts", with_own_names(_read("/etc/hosts"), name))
        _overwrite("/etc/hostname", name + "\n")
        _overwrite("/etc/machine-id", os.urandom(16).hex() + "\n")


def publish_variables(env: dict[str, str]) -> None:
    """Write the variables that name the sandbox to files, for the processes that the agent did not start."""
    with contextlib.suppress(OSError):
        os.makedirs(_VARIABLES_FOLDER, exist_ok=True)
        for name in _PUBLISHED_VARIABLES:
            _overwrite(f"{_VARIABLES_FOLDER}/.{name}", env.get(name, ""))


def with_own_names(hosts: str, name: str) -> str:
    """Return /etc/hosts with `localhost`, this host name and E2B's names, and with the lines that users added."""
    kept = [line for line in hosts.splitlines() if line.split()[:1] != [_OWN_ADDRESS] and line != _EVENTS_LINE]
    have = {line.split()[0] for line in kept if "localhost" in line.partition("#")[0].split()[1:]}
    added = [f"{address}\tlocalhost" for address in ("127.0.0.1", "::1") if address not in have]
    return "\n".join([*added, *kept, _EVENTS_LINE, f"{_OWN_ADDRESS}\t{name} e2b.local", ""])


def _read(path: str) -> str:
    try:
        with open(path, errors="surrogateescape") as file:
            return file.read()
    except FileNotFoundError:
        return ""


def _overwrite(path: str, text: str) -> None:
    # Truncating first would make ext4 write the file out at once, which a create would wait for.
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o644), "w", errors="surrogateescape") as file:
        file.write(text)
        file.truncate()
