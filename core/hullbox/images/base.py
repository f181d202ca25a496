"""Builds the disk of the `base` template, which is Debian with the programs that code written for E2B assumes."""

import json
import shlex
import uuid
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

from hullbox.guest.boot import system_files
from hullbox.host import checksums
from hullbox.host.files import GIB
from hullbox.images import debian, memory_scratch
from hullbox.images.cache import Report, recipe_key

DISK_BYTES = 12 * GIB
_CHECKSUM_FILE = "checksum.json"
# The tree and the packages that are being installed into it take about half of this.
SCRATCH_BYTES = 3 * GIB
PACKAGES = (
    "apt",
    "ca-certificates",
    "debian-archive-keyring",
    "mawk",
    "mount",
    "netbase",
    "sudo",
    "tzdata",
    "python3",
    "python-is-python3",
    "python3-dev",
    "python3-pip",
    "python3-setuptools",
    "python3-venv",
    "nodejs",
    "npm",
    "yarnpkg",
    "build-essential",
    "pkgconf",
    "git",
    "gh",
    "openssh-client",
    "rsync",
    "curl",
    "wget",
    "iproute2",
    "socat",
    "procps",
    "psmisc",
    "file",
    "jq",
    "less",
    "ncurses-term",
    "unzip",
    "zip",
    "systemd",
    "systemd-sysv",
    "dbus",
    "openssh-server",
    "kmod",
    "fuse3",
    "iptables",
    "nftables",
    "iputils-ping",
)
_CUSTOMIZE_SCRIPT = Path(__file__).with_name("base.sh")
_ADOPT_SOURCE = Path(__file__).with_name("adopt_python_packages.py")
ADOPT_PROGRAM = "/usr/lib/hullbox/adopt-python-packages"
DPKG_OPTIONS = (
    "force-unsafe-io",
    "path-exclude=/usr/share/man/*",
    "path-exclude=/usr/share/info/*",
    "path-exclude=/usr/share/locale/*/LC_MESSAGES/*",
    "path-exclude=/usr/share/doc/*",
    "path-include=/usr/share/doc/*/copyright",
    "path-include=/usr/share/man/man[0-9]",
)


def key(packages: Sequence[str]) -> str:
    """Return the hash of everything that decides what the disk holds."""
    return recipe_key(
        *packages,
        *DPKG_OPTIONS,
        str(DISK_BYTES),
        _CHECKSUM_FILE,
        _CUSTOMIZE_SCRIPT.read_bytes(),
        _ADOPT_SOURCE.read_bytes(),
        system_files.CONTENTS,
    )


def build(packages: Sequence[str], repository: Path, out: Path, scratch: Path, report: Report) -> None:
    """Install the packages from the local repository, and write the disk and its checksum to `out`."""
    build_disk = partial(_build_disk, packages, repository, scratch / "root", out / "disk", report)
    memory_scratch.run(build_disk, scratch, SCRATCH_BYTES)
    write_checksum(out / "disk")


def _build_disk(packages: Sequence[str], repository: Path, tree: Path, disk: Path, report: Report) -> None:
    debian.bootstrap(
        repository,
        tree,
        "essential",
        packages,
        report,
        *(f"--dpkgopt={option}" for option in DPKG_OPTIONS),
        f'--customize-hook=install -D {shlex.quote(str(_ADOPT_SOURCE))} "$1{ADOPT_PROGRAM}"',
        f'--customize-hook=chroot "$1" sh <{shlex.quote(str(_CUSTOMIZE_SCRIPT))}',
    )
    # mmdebstrap leaves the host's names and the build's own apt settings in the tree.
    for leftover in ("resolv.conf", "hostname", "apt/apt.conf.d/99mmdebstrap", "dpkg/dpkg.cfg.d/99mmdebstrap"):
        (tree / "etc" / leftover).unlink(missing_ok=True)
    (tree / "etc/resolv.conf").touch()
    (tree / "etc/apt/sources.list").write_bytes((repository / "sources.list").read_bytes())
    system_files.configure_shell(str(tree))
    system_files.configure_systemd(str(tree))
    build_id = uuid.uuid5(uuid.NAMESPACE_OID, key(packages))
    (tree / ".e2b").write_text(f"ENV_ID=base\nTEMPLATE_ID=base\nBUILD_ID={build_id}\n")
    report("Packing the disk")
    debian.make_disk(tree, disk, DISK_BYTES)


def write_checksum(disk: Path) -> None:
    """Store a built-in disk's checksum beside it, so that no installation has to read the whole disk for it."""
    disk.with_name(_CHECKSUM_FILE).write_text(json.dumps(asdict(checksums.of(disk))))


def checksum_of(disk: Path) -> checksums.Checksum:
    """Return the checksum that was stored with a built-in disk."""
    return checksums.Checksum(**json.loads(disk.with_name(_CHECKSUM_FILE).read_bytes()))
