"""Whether this host can run KVM guests, and so which VMM it gets."""

import os
from pathlib import Path
from typing import Literal

from hullbox.config.settings import Settings

VmmName = Literal["firecracker", "qemu"]

EMULATION_WARNING = (
    "Sandboxes run under QEMU emulation, which is slow and is not a security boundary. "
    "Run only code that you trust. `hullbox doctor` says how to get KVM."
)


def cpu_info() -> dict[str, str]:
    """The fields of the first processor in /proc/cpuinfo."""
    first = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first.splitlines())}


def why_no_kvm() -> str | None:
    # On a PVM host /dev/kvm opens and makes VMs, yet a stock kernel spins in them. Only the flag tells.
    if not {"vmx", "svm"} & set(cpu_info().get("flags", "").split()):
        return "the CPU offers no hardware virtualisation (no vmx or svm flag)"
    if not os.path.exists("/dev/kvm"):
        return "/dev/kvm does not exist"
    return None


def choose_vmm(settings: Settings) -> VmmName:
    """`auto` looks only at the host: a missing or broken Firecracker is an error, never a fallback."""
    if settings.vmm != "auto":
        return settings.vmm
    return "qemu" if why_no_kvm() else "firecracker"
