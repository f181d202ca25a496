"""Turns an unpacked image into the root filesystem, and adds what code written for E2B assumes."""

import os
import shutil
import stat
import subprocess

from hullbox.guest import accounts, init, libc, trust
from hullbox.guest.protocol import TOOLS
from hullbox.guest.unpacking import remove

IMAGE = "/.hullbox-image"
_KEPT = {"dev", "proc", "sys", "lost+found", TOOLS[1:], IMAGE[1:]}
_PROGRAMS = {"bash": "bash", "sudo": "sudo", "curl": "curl", "git": "git", "ss": "iproute2", "pgrep": "procps"}
_RED_HAT_NAMES = {"iproute2": "iproute", "procps": "procps-ng"}
_INSTALLERS = {
    "apt-get": ("update -q", "install -qy --no-install-recommends"),
    "apk": ("add --no-cache",),
    **dict.fromkeys(("dnf", "microdnf", "yum"), ("install -y",)),
}


def adopt_image() -> None:
    """The VM has booted from a blank disk, so the root holds only what init has put there."""
    os.makedirs(IMAGE, exist_ok=True)
    with open(trust.OWN_FILE) as file:
        certificate = file.read()
    if os.path.ismount(modules := f"/lib/modules/{os.uname().release}"):
        libc.call("umount2", modules.encode(), 0)
    for name in set(os.listdir("/")) - _KEPT:
        remove(f"/{name}")
    for name in set(os.listdir(IMAGE)) - _KEPT:
        os.rename(f"{IMAGE}/{name}", f"/{name}")
    remove(IMAGE)
    init.furnish_root(os.uname().nodename)
    trust.install(certificate)


def provision() -> None:
    for folder, mode in (("/tmp", 0o1777), ("/var/tmp", 0o1777), ("/root", 0o700), ("/bin", 0o755)):
        if not os.path.lexists(folder):
            os.makedirs(folder)
            os.chmod(folder, mode)
    accounts.add_account("root")
    if missing := _missing():
        _install(missing)
    if missing := _missing():
        print(f"Warning: the image lacks {', '.join(missing)}, which could not be installed.", flush=True)
    for shell in ("/bin/bash", "/bin/sh"):
        if not os.path.lexists(shell):
            os.symlink(shutil.which("bash") or f"{TOOLS}/usr/bin/bash", shell)
    accounts.add_account("user")
    os.makedirs("/etc/sudoers.d", exist_ok=True)
    with open("/etc/sudoers.d/user", "w") as rule:
        rule.write("user ALL=(ALL:ALL) NOPASSWD: ALL\n")
        os.fchmod(rule.fileno(), 0o440)
    for folder in ("/code", "/usr/local"):
        os.makedirs(folder, exist_ok=True)
        _open_to_all(folder)


def finalize() -> None:
    """Give `user` its home, and let everyone write in /code and /usr/local, as E2B does after the last step."""
    user = accounts.add_account("user")
    for folder in (user.home, "/code", "/usr/local"):
        os.makedirs(folder, exist_ok=True)
    busybox = f"{TOOLS}/usr/bin/busybox"
    subprocess.run([busybox, "chown", "-hR", f"{user.uid}:{user.gid}", f"{user.home}/"], check=True)
    closed = ["/code/", "/usr/local/", "-xdev", "!", "-type", "l", "!", "-perm", "-777"]
    subprocess.run([busybox, "find", *closed, "-exec", busybox, "chmod", "a+rwx", "{}", "+"], check=True)


def _missing() -> list[str]:
    return [program for program in _PROGRAMS if not shutil.which(program)]


def _install(programs: list[str]) -> None:
    if installer := next(filter(shutil.which, _INSTALLERS), None):
        names = {} if installer in ("apt-get", "apk") else _RED_HAT_NAMES
        packages = [names.get(_PROGRAMS[program], _PROGRAMS[program]) for program in programs]
        print(f"Installing {' '.join(packages)} with {installer}", flush=True)
        commands = [[installer, *arguments.split()] for arguments in _INSTALLERS[installer]]
        commands[-1] += packages
        for command in commands:
            subprocess.run(command, stdin=subprocess.DEVNULL, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})


def _open_to_all(top: str) -> None:
    """Its directories only, which is enough to install and replace."""
    for folder, _, _ in os.walk(top):
        if (mode := stat.S_IMODE(os.stat(folder).st_mode)) & stat.S_IXOTH:
            os.chmod(folder, mode | 0o777)
