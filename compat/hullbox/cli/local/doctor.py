"""`hullbox doctor`: looks at the host and changes nothing."""

import os
import platform
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import click

from hullbox.config.endpoint import DEFAULT_DOMAIN, Endpoint
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings
from hullbox.domain.errors import HostError
from hullbox.host import files, kvm, packages
from hullbox.images.catalog import Catalog
from hullbox.worker.capacity import host_memory_mib
from hullbox.worker.vm.cgroups import Cgroups
from hullbox.worker.vmm.firecracker import Firecracker
from hullbox.worker.vmm.qemu import Qemu

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}
_OLDEST_KERNEL = (5, 10)
_NX_HUGE_PAGES = "/sys/module/kvm/parameters/nx_huge_pages"
_ITLB_MULTIHIT = "/sys/devices/system/cpu/vulnerabilities/itlb_multihit"
_ROOMY_BYTES = 5 * files.GIB
_HOW_TO_GET_KVM = """\
Your own machine  Turn on VT-x or AMD-V in the firmware, then `sudo modprobe kvm_intel` or `kvm_amd`.
AWS               Use a .metal instance, or a type that offers nested virtualisation, with it turned on.
Google Cloud      Create an Intel VM (not E2) with --enable-nested-virtualization.
Azure             Use a size with nested virtualisation, such as Dv5 or Ev5, and the Standard security type.
WSL2              On Windows 11, put nestedVirtualization=true under [wsl2] in %UserProfile%\\.wslconfig,
                  run `wsl --shutdown`, then load the module as above.
A container       Pass --device /dev/kvm.
A PVM host        Set kernel_path to a PVM guest kernel, and vmm to firecracker."""


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warn", "fail"]
    text: str
    fix: str = ""


def _system(settings: Settings) -> Iterator[Finding]:
    release = platform.release()
    if platform.machine() != "x86_64":
        yield Finding("fail", f"This machine is {platform.machine()}", "Use an x86_64 host.")
    elif tuple(int(part) for part in release.partition("-")[0].split(".")[:2]) < _OLDEST_KERNEL:
        yield Finding("fail", f"Linux {release} is too old", "Upgrade the host's kernel to 5.10 or later.")
    else:
        yield Finding("ok", f"Linux {release} on x86_64, {os.cpu_count()} CPUs, {host_memory_mib()} MiB of memory")
    if not os.path.exists("/dev/net/tun"):
        yield Finding("fail", "/dev/net/tun is missing", "Run `sudo modprobe tun`, or pass it to the container.")
    Cgroups(Layout(settings.data_dir).name)
    yield Finding("ok", "cgroups can limit CPU, memory and threads")


def _virtualisation(settings: Settings) -> Iterator[Finding]:
    if reason := kvm.why_no_kvm():
        hopeless = settings.vmm == "firecracker" and not (settings.kernel_path and os.path.exists("/dev/kvm"))
        yield Finding("fail" if hopeless else "warn", f"KVM is not usable: {reason}", _HOW_TO_GET_KVM)
    else:
        yield Finding("ok", "KVM is usable")
    if kvm.choose_vmm(settings) == "qemu":
        fix = "Run only code that you trust" + ("." if reason else ", or set vmm to auto.")
        yield Finding("warn", "Sandboxes run under QEMU emulation, which is slow and is not a security boundary", fix)


def _set_up(settings: Settings) -> Iterator[Finding]:
    if missing := packages.missing_packages(settings):
        fix = "Run `sudo hullbox setup`." if packages.can_install() else "Install your system's equivalents."
        yield Finding("fail", f"Host packages are missing: {' '.join(missing)}", fix)
        return
    catalog = Catalog(settings)
    if catalog.missing():
        yield Finding("warn", f"The images in {settings.cache_dir} are not built", "Run `sudo hullbox setup`.")
        return
    yield Finding("ok", f"Host packages are installed, and the images in {settings.cache_dir} are built")
    on_qemu = kvm.choose_vmm(settings) == "qemu"
    driver = Qemu(catalog.qemu) if on_qemu else Firecracker(*catalog.firecracker_and_jailer)
    yield Finding("ok", f"The VMM is {driver.name} {driver.version}")


def _storage(settings: Settings) -> Iterator[Finding]:
    layout, free = Layout(settings.data_dir), files.free_bytes(settings.data_dir)
    space = f"{free / files.GIB:.1f} GiB is free for {layout.root}"
    if free < max(_ROOMY_BYTES, settings.min_free_disk_mib * files.MIB):
        level: Literal["warn", "fail"] = "fail" if free < settings.min_free_disk_mib * files.MIB else "warn"
        yield Finding(level, f"Only {space}", "Free some space, or set HULLBOX_DATA_DIR to a larger disk.")
    else:
        yield Finding("ok", space)
    folder = files.nearest_existing(layout.root)
    has_btrfs = "btrfs" in Path("/proc/filesystems").read_text() or any(
        Path("/lib/modules", platform.release()).glob("kernel/fs/btrfs/*")
    )
    if os.access(folder, os.W_OK) and files.has_reflinks(folder):
        yield Finding("ok", "Its filesystem has reflinks")
    elif has_btrfs and os.path.exists("/dev/loop-control"):
        yield Finding("ok", "Where it has no reflinks, a btrfs image on a loop device provides them")
    else:
        text = "There is no btrfs or no loop device. Without reflinks, each sandbox copies its whole disk"
        yield Finding("warn", text, "Put the data directory on btrfs or XFS.")


def _names(settings: Settings) -> Iterator[Finding]:
    if (domain := Endpoint.of(settings.address, settings.public_url).domain_name) != DEFAULT_DOMAIN:
        yield Finding("ok", f"Sandboxes' ports are at *.{domain}, for which your DNS needs a wildcard record")
    elif packages.resolves_localhost_names():
        yield Finding("ok", f"Names under {domain} resolve")
    else:
        fix = "Install libnss-myhostname, and have `myhostname` on the hosts line of /etc/nsswitch.conf."
        yield Finding("warn", f"Names under {domain} do not resolve, so get_host() URLs work only in browsers", fix)


def _read(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text().strip()
    return ""


def tuning_findings(read: Callable[[str], str], release: str) -> Iterator[Finding]:
    """What Firecracker's makers advise for a host."""
    cgroup2 = [line for line in read("/proc/mounts").splitlines() if " cgroup2 " in line]
    if not cgroup2 or "cpu" not in read(f"{cgroup2[0].split()[1]}/cgroup.controllers").split():
        fix = "Boot with systemd.unified_cgroup_hierarchy=1."
        yield Finding("warn", "The host uses cgroup v1, with which KVM takes some 27 ms longer to make each VM", fix)
    elif release.startswith("6.1.") and "favordynmods" not in cgroup2[0] and read(_NX_HUGE_PAGES) != "never":
        fix = f"Run `sudo mount -o remount,favordynmods {cgroup2[0].split()[1]}`, and do so at each boot."
        if read(_ITLB_MULTIHIT) == "Not affected":
            fix += " On this CPU, booting with kvm.nx_huge_pages=never works too."
        yield Finding("warn", "On Linux 6.1, making a VM waits for a cgroup lock", fix)
    if "ttyS" in read("/proc/consoles") and read("/proc/sys/kernel/printk").split()[:1] not in (["0"], ["1"]):
        yield Finding(
            "warn", "Kernel messages go to a serial console, which slows each restore", "Boot with quiet loglevel=1."
        )
    shared = {
        "SMT": (read("/sys/devices/system/cpu/smt/active") == "1", "boot with nosmt"),
        "KSM": (read("/sys/kernel/mm/ksm/run") == "1", "write 0 to /sys/kernel/mm/ksm/run"),
        "Swap": (len(read("/proc/swaps").splitlines()) > 1, "run `sudo swapoff -a`"),
    }
    for name, (is_on, fix) in shared.items():
        if is_on:
            text = f"{name} is on, through which one sandbox's data could leak"
            yield Finding("warn", text, f"If sandboxes must not trust each other, {fix}.")


def _tuning(settings: Settings) -> Iterator[Finding]:
    yield from list(tuning_findings(_read, platform.release())) or [Finding("ok", "The host is tuned for Firecracker")]


_CHECKS: tuple[Callable[[Settings], Iterator[Finding]], ...] = (
    _system,
    _virtualisation,
    _set_up,
    _storage,
    _names,
    _tuning,
)


def doctor_command(settings: Settings) -> bool:
    """Returns whether the server can run."""
    findings: list[Finding] = []
    for check in _CHECKS:
        try:
            for finding in check(settings):
                findings.append(finding)
        except (HostError, OSError) as error:
            findings.append(Finding("fail", str(error)))
    for finding in findings:
        click.echo(click.style(f"{finding.level:<6}", fg=_COLOURS[finding.level], bold=True) + finding.text)
        if finding.fix:
            click.echo(textwrap.indent(finding.fix, " " * 8))
    return all(finding.level != "fail" for finding in findings)
