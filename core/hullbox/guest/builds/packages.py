"""Installs the programs that code written for E2B assumes, with an image's own package manager."""

import os
import shutil
import subprocess

# Both tables map a program to the package that is installed if the program is missing.
EVERYWHERE = {"bash": "bash", "sudo": "sudo", "curl": "curl", "git": "git", "ss": "iproute2", "pgrep": "procps"}
ON_DEBIAN = {
    "/lib/systemd/systemd": "systemd",
    "reboot": "systemd-sysv",
    "dbus-daemon": "dbus",
    "sshd": "openssh-server",
    "fusermount3": "fuse3",
    "iptables": "iptables",
    "nft": "nftables",
    "ping": "iputils-ping",
    "update-ca-certificates": "ca-certificates",
    "socat": "socat",
    "jq": "jq",
    "less": "less",
}
_RED_HAT_NAMES = {"iproute2": "iproute", "procps": "procps-ng"}


def install_missing() -> None:
    """Install what the image lacks. Where that fails, the log says so and the build goes on."""
    if _has_program("apt-get"):
        _install_with_apt()
    elif missing := _missing_packages(EVERYWHERE):
        _install_without_apt(missing)
    expected = EVERYWHERE | ON_DEBIAN if _has_program("apt-get") else EVERYWHERE
    missing_programs = [os.path.basename(program) for program in expected if not _has_program(program)]
    if missing_programs:
        print(f"Warning: the image lacks {', '.join(missing_programs)}, which could not be installed.", flush=True)


def _install_with_apt() -> None:
    missing = _missing_packages(EVERYWHERE | ON_DEBIAN)
    if not missing:
        return
    _run("apt-get", "update", "-q")
    # A release or a mirror that lacks one package must still get the others.
    listing = subprocess.run(["apt-cache", "show", "--no-all-versions", *missing], capture_output=True, text=True)
    available = [package for package in missing if f"Package: {package}\n" in listing.stdout]
    if available:
        print(f"Installing {' '.join(available)} with apt-get", flush=True)
        _run(
            "apt-get", "install", "-qy", "--no-install-recommends", "-o", "Dpkg::Options::=--force-confold", *available
        )


def _install_without_apt(packages: list[str]) -> None:
    if _has_program("apk"):
        print(f"Installing {' '.join(packages)} with apk", flush=True)
        _run("apk", "add", "--no-cache", *packages)
        return
    installer = next(filter(_has_program, ("dnf", "microdnf", "yum")), None)
    if installer:
        packages = [_RED_HAT_NAMES.get(package, package) for package in packages]
        print(f"Installing {' '.join(packages)} with {installer}", flush=True)
        _run(installer, "install", "-y", *packages)


def _missing_packages(packages: dict[str, str]) -> list[str]:
    return [package for program, package in packages.items() if not _has_program(program)]


def _has_program(program: str) -> bool:
    return shutil.which(program) is not None


def _run(*command: str) -> None:
    """Run a package manager, and ignore its status. `install_missing` checks the result."""
    subprocess.run(command, stdin=subprocess.DEVNULL, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"})
