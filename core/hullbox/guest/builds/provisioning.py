"""Turns an unpacked image into the root filesystem, and adds what code written for E2B assumes."""

import os
import re
import shutil
import subprocess

from hullbox.guest import accounts, init, libc, trust
from hullbox.guest.boot import system_files
from hullbox.guest.builds import packages
from hullbox.guest.builds.unpacking import remove
from hullbox.guest.protocol import BUSYBOX, TOOLS

IMAGE = "/.hullbox-image"
_KEPT = {"dev", "proc", "sys", "lost+found", TOOLS[1:], IMAGE[1:]}
_SHARED_FOLDERS = ("/code/", "/usr/local/")
# Older ones do not boot on cgroup v2 alone, or cannot reboot with their watchdogs off.
_OLDEST_SYSTEMD = 240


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
    """Prepare an image as E2B does: with its programs, with systemd, and with `user`. May be repeated."""
    for folder, mode in (("/tmp", 0o1777), ("/var/tmp", 0o1777), ("/root", 0o700), ("/bin", 0o755)):
        if not os.path.lexists(folder):
            os.makedirs(folder)
            os.chmod(folder, mode)
    accounts.add_account("root")
    packages.install_missing()
    for shell in ("/bin/bash", "/bin/sh"):
        if not os.path.lexists(shell):
            os.symlink(shutil.which("bash") or f"{TOOLS}/usr/bin/bash", shell)
    accounts.add_account("user")
    accounts.join_group("user", "sudo")
    for name in ("root", "user"):
        accounts.clear_password(name)
    os.makedirs("/etc/sudoers.d", exist_ok=True)
    with open("/etc/sudoers.d/user", "w") as rule:
        rule.write("user ALL=(ALL:ALL) NOPASSWD: ALL\n")
        os.fchmod(rule.fileno(), 0o440)
    _open_shared_folders()
    _configure_system()
    if not system_files.boots_systemd():
        print(
            f"Warning: the image has no systemd {_OLDEST_SYSTEMD} or later, so Hullbox's own init is process 1, "
            "and neither sshd nor any other unit starts.",
            flush=True,
        )


def finalize() -> None:
    """Give `user` its home, and let everyone write in /code and /usr/local, as E2B does after the last step."""
    user = accounts.add_account("user")
    os.makedirs(user.home, exist_ok=True)
    subprocess.run([BUSYBOX, "chown", "-hR", f"{user.uid}:{user.gid}", f"{user.home}/"], check=True)
    _open_shared_folders()
    _configure_system()  # A step may have installed systemd, and a parent template may be older than these files.
    # Whoever has installed a key expects that nobody gets in without it.
    has_keys = any(os.path.exists(f"{home}/.ssh/authorized_keys") for home in (user.home, "/root"))
    if has_keys and system_files.refuse_empty_passwords():
        print("The template has an authorized_keys file, so its sshd refuses empty passwords.", flush=True)


def _configure_system() -> None:
    if not os.path.exists(system_files.PROFILE):
        system_files.configure_shell()
    if not system_files.has_chosen_init() and _systemd_version() >= _OLDEST_SYSTEMD:
        system_files.configure_systemd()


def _systemd_version() -> int:
    """Return 0 if the image has no systemd that runs."""
    try:
        reply = subprocess.run([system_files.SYSTEMD, "--version"], capture_output=True).stdout
    except OSError:
        return 0
    found = re.match(rb"systemd (\d+)", reply)
    return int(found[1]) if found else 0


def _open_shared_folders() -> None:
    for folder in _SHARED_FOLDERS:
        os.makedirs(folder, exist_ok=True)
    closed = [*_SHARED_FOLDERS, "-xdev", "!", "-type", "l", "!", "-perm", "-777"]
    subprocess.run([BUSYBOX, "find", *closed, "-exec", BUSYBOX, "chmod", "a+rwx", "{}", "+"], check=True)
