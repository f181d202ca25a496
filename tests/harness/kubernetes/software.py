"""Installs the programs of a Kubernetes node into the tests' environment, and nothing into the system."""

import sys
import tempfile
from pathlib import Path

from hullbox.host import programs

_DEBIAN = Path(sys.prefix, "containerd")
_COREDNS = Path(sys.prefix, "coredns")
CNI_PLUGINS = _DEBIAN / "usr/lib/cni"
_INSTALL_SECONDS = 1800


def install():
    """Install what is missing, and return the directories that hold the programs."""
    # conda-forge's kubernetes-server, which tests/run installs, brings kubernetes-node of the same version.
    kubernetes = programs.require("kube-apiserver").resolve().parent
    assert (kubernetes / "kubelet").exists(), f"This test needs kubernetes-node in {kubernetes.parent}"
    if not _DEBIAN.exists():
        _unpack_debian_packages("containerd", "runc", "containernetworking-plugins")
    if not (_COREDNS / "bin/coredns").exists():
        create = ("micromamba", "create", "--quiet", "--yes", "--prefix", _COREDNS, "--channel", "conda-forge")
        programs.run(*create, "coredns", timeout_seconds=_INSTALL_SECONDS)
    return [_DEBIAN / "usr/bin", _DEBIAN / "usr/sbin", _COREDNS / "bin", kubernetes]


def _unpack_debian_packages(*packages):
    """The packages are only unpacked, because installing containerd would start it as a service of this machine."""
    apt = ("apt-get", "-qq", "-o", "APT::Sandbox::User=root", "-o", "DPkg::Lock::Timeout=300")
    with tempfile.TemporaryDirectory(dir=sys.prefix) as scratch:
        programs.run(*apt, "update", timeout_seconds=_INSTALL_SECONDS)
        programs.run(*apt, "download", *packages, cwd=Path(scratch), timeout_seconds=_INSTALL_SECONDS)
        for package in Path(scratch).glob("*.deb"):
            programs.run("dpkg-deb", "--extract", package, Path(scratch, "root"))
        Path(scratch, "root").rename(_DEBIAN)
