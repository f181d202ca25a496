"""Sets up the kernel's filesystems, devices, modules and limits at boot, whatever the image holds."""

import os
import stat
import sys

from hullbox.guest import libc
from hullbox.guest.protocol import AGENT_PROCESS, TOOLS

RESTRICTED_MOUNT = libc.MS_NOSUID | libc.MS_NODEV | libc.MS_NOEXEC
"""These are the mount flags for a filesystem that holds neither programs nor devices."""

# Each row has a filesystem's type, its mount point, its flags and its options.
_MOUNTS = (
    ("proc", "/proc", RESTRICTED_MOUNT, ""),
    ("sysfs", "/sys", RESTRICTED_MOUNT, ""),
    ("cgroup2", "/sys/fs/cgroup", RESTRICTED_MOUNT, "favordynmods"),
    ("devpts", "/dev/pts", libc.MS_NOSUID | libc.MS_NOEXEC, "gid=5,mode=620,ptmxmode=666"),
    ("tmpfs", "/dev/shm", libc.MS_NOSUID | libc.MS_NODEV, "mode=1777"),
    ("mqueue", "/dev/mqueue", RESTRICTED_MOUNT, ""),
)
_DEVICE_LINKS = {
    "/dev/fd": "/proc/self/fd",
    "/dev/stdin": "/proc/self/fd/0",
    "/dev/stdout": "/proc/self/fd/1",
    "/dev/stderr": "/proc/self/fd/2",
}
_MISC_MAJOR = 10
# Any user may open these devices, which are listed with their minor numbers. Opening one loads its module.
_PUBLIC_DEVICES = {"/dev/fuse": 229, "/dev/net/tun": 200}
SYSCTLS = {
    "fs.inotify.max_user_instances": "4096",
    "fs.inotify.max_user_watches": "524288",
    # Otherwise the agent, as root, could not write to a user's file in /tmp.
    "fs.protected_fifos": "0",
    "fs.protected_regular": "0",
    "net.ipv4.ping_group_range": "0 2147483647",
}


def mount(filesystem_type: str, target: str, flags: int, options: str = "") -> None:
    """Mount a filesystem that has no device."""
    os.makedirs(target, exist_ok=True)
    type_name = filesystem_type.encode()
    try:
        libc.call("mount", type_name, target.encode(), type_name, flags, options.encode())
    except OSError:
        # An operator's own kernel may be too old for an option.
        libc.call("mount", type_name, target.encode(), type_name, flags, b"")


def mount_filesystems() -> None:
    """Mount /proc, /sys and the other virtual filesystems, and make the usual links in /dev."""
    for filesystem_type, target, flags, options in _MOUNTS:
        mount(filesystem_type, target, flags, options)
    for link, target in _DEVICE_LINKS.items():
        os.symlink(target, link)


def expose_agent_status() -> None:
    """Show the agent's memory and descriptors on the tools drive, since /proc lacks the agent under systemd."""
    for name in ("status", "fdinfo"):
        libc.call("mount", f"/proc/1/{name}".encode(), f"{AGENT_PROCESS}/{name}".encode(), None, libc.MS_BIND, None)


def share_mounts() -> None:
    """Let later mounts reach services and containers. systemd does this itself only as the kernel's first process."""
    libc.call("mount", None, b"/", None, libc.MS_REC | libc.MS_SHARED, None)


def mount_modules() -> None:
    """Let the kernel load drivers from the tools drive on demand."""
    release = os.uname().release
    source = f"{TOOLS}/modules/{release}"
    target = f"/lib/modules/{release}"
    if os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
        libc.call("mount", source.encode(), target.encode(), None, libc.MS_BIND, None)
        try_write("/proc/sys/kernel/modprobe", f"{TOOLS}/usr/bin/modprobe")


def configure_devices_and_limits() -> None:
    """Give every user access to the devices that E2B offers, and set the kernel's limits."""
    for path, minor in _PUBLIC_DEVICES.items():
        if not os.path.exists(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.mknod(path, stat.S_IFCHR, os.makedev(_MISC_MAJOR, minor))
        os.chmod(path, 0o666)
    for name, value in SYSCTLS.items():
        try_write(f"/proc/sys/{name.replace('.', '/')}", value)


def try_write(path: str, text: str) -> None:
    """Write a file or a setting. A failure is reported on the console, and the boot goes on."""
    try:
        with open(path, "w") as file:
            file.write(text)
    except OSError as error:
        print(f"hullbox: cannot write {path}: {error.strerror}", file=sys.stderr)
