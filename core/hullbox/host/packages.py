"""Finds out which of the programs that Hullbox runs are missing, and installs their Debian or Ubuntu packages."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.host import programs
from hullbox.host.kvm import choose_vmm

QEMU_PROGRAM = "qemu-system-x86_64"
_PACKAGE_BY_PROGRAM = {
    "apt-ftparchive": "apt-utils",
    "curl": "curl",
    "depmod": "kmod",
    "mkfs.btrfs": "btrfs-progs",
    "mkfs.ext4": "e2fsprogs",
    "mmdebstrap": "mmdebstrap",
    "mount": "mount",
    "nft": "nftables",
    "setpriv": "util-linux",
    "skopeo": "skopeo",
    "unshare": "util-linux",
    "useradd": "passwd",
    "zstd": "zstd",
}
ONLY_FOR_SERVING = frozenset({"btrfs-progs", "curl", "libnss-myhostname", "nftables", "qemu-system-x86", "skopeo"})
"""Building the images needs none of these packages, so they can be installed meanwhile."""


def missing_packages(settings: Settings) -> list[str]:
    wanted = dict(_PACKAGE_BY_PROGRAM)
    if choose_vmm(settings) == "qemu" and settings.qemu_path is None:
        wanted[QEMU_PROGRAM] = "qemu-system-x86"
    missing = {package for program, package in wanted.items() if programs.find(program) is None}
    if can_install() and not resolves_localhost_names() and not any(Path("/lib").glob("*/libnss_myhostname.so.2")):
        missing.add("libnss-myhostname")
    return sorted(missing)


def resolves_localhost_names() -> bool:
    """Say whether names under .localhost, such as the default domain's, resolve. With plain glibc they do not.

    This reads the configuration, because a lookup could wait for a network that is not there.
    """

    def mentions(file: str, pattern: str) -> bool:
        return Path(file).exists() and bool(re.search(pattern, Path(file).read_text(errors="replace"), re.MULTILINE))

    uses_systemd_resolved = mentions("/etc/resolv.conf", r"^nameserver\s+127\.0\.0\.53\b")
    return uses_systemd_resolved or mentions("/etc/nsswitch.conf", r"^hosts:[^#\n]*\bmyhostname\b")


def can_install() -> bool:
    return programs.find("apt-get") is not None and programs.find("dpkg") is not None


def install(packages: list[str], on_line: Callable[[str], None]) -> None:
    """Install the packages with apt, and pass each line of its output to `on_line`."""

    def run(*command: str) -> None:
        programs.run(*command, env={"DEBIAN_FRONTEND": "noninteractive"}, timeout_seconds=3600, on_line=on_line)

    apt = ("apt-get", "--yes", "-o", "DPkg::Lock::Timeout=300")
    # A held lock or one broken source need not stop the install, which reports its own failure.
    with suppress(HostError):
        run("dpkg", "--configure", "--pending")  # This finishes what an interrupted set-up left half installed.
    with suppress(HostError):
        run(*apt, "update")
    run(*apt, "install", "--no-install-recommends", *packages)
