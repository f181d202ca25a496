"""Turns an unpacked image into the root filesystem, and adds what code written for E2B assumes."""

import os
import re
import shutil
import subprocess

from hullbox.guest import accounts, libc, trust
from hullbox.guest.boot import root_filesystem, system_files
from hullbox.guest.builds import packages
from hullbox.guest.builds.paths import remove
from hullbox.guest.protocol import BUSYBOX, TOOLS

IMAGE_DIRECTORY = "/.hullbox-image"
"""An image's layers are unpacked here, until `adopt_image` moves them to the root."""
# The image does not replace these entries of the root directory.
_KEPT_NAMES = {"dev", "proc", "sys", "lost+found", TOOLS.removeprefix("/"), IMAGE_DIRECTORY.removeprefix("/")}
_STANDARD_DIRECTORY_MODES = {"/tmp": 0o1777, "/var/tmp": 0o1777, "/root": 0o700, "/bin": 0o755}
_SHARED_DIRECTORIES = ("/code/", "/usr/local/")
# Older versions do not boot on cgroup v2 alone, or cannot reboot with their watchdogs off.
_OLDEST_SYSTEMD = 240


def adopt_image() -> None:
    """Replace the root filesystem's files with the unpacked image's.

    The VM has booted from a blank disk, so the root holds only what init has put there. That is written again.
    """
    os.makedirs(IMAGE_DIRECTORY, exist_ok=True)
    with open(trust.GATEWAY_CERTIFICATE) as file:
        certificate = file.read()
    modules = f"/lib/modules/{os.uname().release}"
    if os.path.ismount(modules):
        libc.call("umount2", modules.encode(), 0)
    for name in set(os.listdir("/")) - _KEPT_NAMES:
        remove(f"/{name}")
    for name in set(os.listdir(IMAGE_DIRECTORY)) - _KEPT_NAMES:
        os.rename(f"{IMAGE_DIRECTORY}/{name}", f"/{name}")
    remove(IMAGE_DIRECTORY)
    root_filesystem.prepare(host_name=os.uname().nodename)
    trust.install(certificate)


def provision() -> None:
    """Prepare an image as E2B does: with its programs, with systemd, and with `user`. This may be repeated."""
    for directory, mode in _STANDARD_DIRECTORY_MODES.items():
        if not os.path.lexists(directory):
            os.makedirs(directory)
            os.chmod(directory, mode)
    accounts.add_account("root")
    packages.install_missing()
    for shell in ("/bin/bash", "/bin/sh"):
        if not os.path.lexists(shell):
            os.symlink(shutil.which("bash") or f"{TOOLS}/usr/bin/bash", shell)
    _add_default_user()
    _open_shared_directories()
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
    _open_shared_directories()
    _configure_system()  # A step may have installed systemd, and a parent template may be older than these files.
    # Whoever has installed a key expects that nobody gets in without it.
    has_keys = any(os.path.exists(f"{home}/.ssh/authorized_keys") for home in (user.home, "/root"))
    if has_keys and system_files.refuse_empty_passwords():
        print("The template has an authorized_keys file, so its sshd refuses empty passwords.", flush=True)


def _add_default_user() -> None:
    """Add `user` with the right to sudo, and let both it and root log in without a password."""
    accounts.add_account("user")
    accounts.join_group("user", "sudo")
    for name in ("root", "user"):
        accounts.clear_password(name)
    os.makedirs("/etc/sudoers.d", exist_ok=True)
    with open("/etc/sudoers.d/user", "w") as rule:
        rule.write("user ALL=(ALL:ALL) NOPASSWD: ALL\n")
        os.fchmod(rule.fileno(), 0o440)


def _configure_system() -> None:
    """Write the shell's and systemd's configuration, unless the disk has it already."""
    if not os.path.exists(system_files.PROFILE):
        system_files.configure_shell()
    if not system_files.has_chosen_init() and _systemd_version() >= _OLDEST_SYSTEMD:
        system_files.configure_systemd()


def _systemd_version() -> int:
    """Return the version of the image's systemd, or 0 if it has none that runs."""
    try:
        output = subprocess.run([system_files.SYSTEMD, "--version"], capture_output=True).stdout
    except OSError:
        return 0
    match = re.match(rb"systemd (\d+)", output)
    return int(match[1]) if match else 0


def _open_shared_directories() -> None:
    """Let every user read and write everything in the shared directories."""
    for directory in _SHARED_DIRECTORIES:
        os.makedirs(directory, exist_ok=True)
    restricted_files = [*_SHARED_DIRECTORIES, "-xdev", "!", "-type", "l", "!", "-perm", "-777"]
    subprocess.run([BUSYBOX, "find", *restricted_files, "-exec", BUSYBOX, "chmod", "a+rwx", "{}", "+"], check=True)
