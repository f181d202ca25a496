"""Finds out whether this host can run KVM guests, and chooses its VMM accordingly."""

import fcntl
import os
from pathlib import Path
from typing import Literal

from hullbox.config.settings import Settings

VmmName = Literal["firecracker", "qemu"]

DEVICE = "/dev/kvm"
_KVM_CREATE_VM = 0xAE01

EMULATION_WARNING = (
    "Sandboxes run under QEMU emulation, which is slow and is not a security boundary. "
    "Run only code that you trust. `hullbox doctor` says how to get KVM."
)


def cpu_info() -> dict[str, str]:
    """Return the fields of the first processor in /proc/cpuinfo."""
    first = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first.splitlines())}


def why_no_kvm() -> str | None:
    """Return the reason why KVM cannot be used, or None if it can."""
    # On a PVM host /dev/kvm opens and makes VMs, yet a stock kernel hangs in them. Only the CPU flag shows it.
    if not {"vmx", "svm"} & set(cpu_info().get("flags", "").split()):
        return "the CPU offers no hardware virtualisation (no vmx or svm flag)"
    if not os.path.exists(DEVICE):
        return "/dev/kvm does not exist"
    return None


def make_empty_vm() -> None:
    """Make a VM and discard it, or raise `OSError`. A container or another hypervisor can prevent that."""
    with open(DEVICE, "r+b", buffering=0) as device:
        os.close(fcntl.ioctl(device, _KVM_CREATE_VM, 0))


def choose_vmm(settings: Settings) -> VmmName:
    """Return the VMM to use. `auto` looks only at the host, so a broken Firecracker never leads to QEMU."""
    if settings.vmm != "auto":
        return settings.vmm
    return "qemu" if why_no_kvm() else "firecracker"
