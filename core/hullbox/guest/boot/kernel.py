"""Sets up the kernel's filesystems, devices, modules and limits at boot, whatever the image holds."""

import os
import stat
import sys

from hullbox.guest import libc
from hullbox.guest.protocol import AGENT_PROCESS, TOOLS

NOSUID, NODEV, NOEXEC = 2, 4, 8
_BIND, _RECURSIVE, _SHARED = 1 << 12, 1 << 14, 1 << 20
_MOUNTS = (
    ("proc", "/proc", NOSUID | NODEV | NOEXEC, ""),
    ("sysfs", "/sys", NOSUID | NODEV | NOEXEC, ""),
    ("cgroup2", "/sys/fs/cgroup", NOSUID | NODEV | NOEXEC, "favordynmods"),
    ("devpts", "/dev/pts", NOSUID | NOEXEC, "gid=5,mode=620,ptmxmode=666"),
    ("tmpfs", "/dev/shm", NOSUID | NODEV, "mode=1777"),
    ("mqueue", "/dev/mqueue", NOSUID | NODEV | NOEXEC, ""),
)
_DEVICE_LINKS = {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}
_MISC_MAJOR = 10
# Any user may open these, by minor number. Opening one loads its module.
_OPEN_DEVICES = {"/dev/fuse": 229, "/dev/net/tun": 200}
SETTINGS = {
    "fs.inotify.max_user_instances": "4096",
    "fs.inotify.max_user_watches": "524288",
    # Otherwise the agent, as root, could not write to a user's file in /tmp.
    "fs.protected_fifos": "0",
    "fs.protected_regular": "0",
    "net.ipv4.ping_group_range": "0 2147483647",
}


def mount(kind: str, target: str, flags: int, options: str = "") -> None:
    """Mount a filesystem that has no device."""
    os.makedirs(target, exist_ok=True)
    try:
        libc.call("mount", kind.encode(), target.encode(), kind.encode(), flags, options.encode())
    except OSError:
        # An operator's own kernel may be too old for an option.
        libc.call("mount", kind.encode(), target.encode(), kind.encode(), flags, b"")


def mount_filesystems() -> None:
    for kind, target, flags, options in _MOUNTS:
        mount(kind, target, flags, options)
    for name, suffix in _DEVICE_LINKS.items():
        os.symlink(f"/proc/self/fd{suffix}", f"/dev/{name}")


def show_agent() -> None:
    """Show the agent's memory and descriptors on the tools drive, since /proc lacks the agent under systemd."""
    for name in ("status", "fdinfo"):
        libc.call("mount", f"/proc/1/{name}".encode(), f"{AGENT_PROCESS}/{name}".encode(), None, _BIND, None)


def share_mounts() -> None:
    """Let later mounts reach services and containers. systemd does this itself only as the kernel's first process."""
    libc.call("mount", None, b"/", None, _RECURSIVE | _SHARED, None)


def offer_modules() -> None:
    """Let the kernel load drivers from the tools drive on demand."""
    release = os.uname().release
    source = f"{TOOLS}/modules/{release}"
    target = f"/lib/modules/{release}"
    if os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
        libc.call("mount", source.encode(), target.encode(), None, _BIND, None)
        try_write("/proc/sys/kernel/modprobe", f"{TOOLS}/usr/bin/modprobe")


def enable_features() -> None:
    """Open the devices that any user may use on E2B, and set the kernel's limits."""
    for path, minor in _OPEN_DEVICES.items():
        if not os.path.exists(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.mknod(path, stat.S_IFCHR, os.makedev(_MISC_MAJOR, minor))
        os.chmod(path, 0o666)
    for name, value in SETTINGS.items():
        try_write(f"/proc/sys/{name.replace('.', '/')}", value)


def try_write(path: str, text: str) -> None:
    """Write a file or a setting. A failure is reported on the console, and the boot goes on."""
    try:
        with open(path, "w") as file:
            file.write(text)
    except OSError as error:
        print(f"hullbox: cannot write {path}: {error.strerror}", file=sys.stderr)
