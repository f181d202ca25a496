"""Defines `hullbox doctor`, which inspects the host and changes nothing. To add a check, list it in `_CHECKS`."""

import os
import platform
import sys
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import click

from hullbox.cli.connection import connect
from hullbox.cli.local.self_test import run_and_report
from hullbox.cli.options import installation_options, vmm_option
from hullbox.config.endpoint import DEFAULT_DOMAIN, Endpoint
from hullbox.config.layout import Layout
from hullbox.config.settings import Settings, load_settings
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
_RECOMMENDED_FREE_BYTES = 5 * files.GIB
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
    """Holds one result of a check, and how to fix it. The level "fail" means that the server cannot run."""

    level: Literal["ok", "warn", "fail"]
    text: str
    fix: str = ""


@click.command()
@installation_options
@vmm_option
@click.option("--self-test", is_flag=True, help="Also create, use and delete a sandbox on the running server.")
def doctor(self_test: bool, **flags: Any) -> None:
    """Check whether this host can run Hullbox well, and say how to fix each problem.

    The checks change nothing, and the self-test deletes the sandboxes that it makes. The exit status is 1 if a problem
    would keep the server from running, or if a step of the self-test fails.
    """
    findings = _run_checks(load_settings(**flags))
    for finding in findings:
        label = click.style(f"{finding.level:<6}", fg=_COLOURS[finding.level], bold=True)
        click.echo(label + finding.text)
        if finding.fix:
            click.echo(textwrap.indent(finding.fix, " " * 8))
    if self_test:
        run_and_report(connect(config=flags["config"], data_dir=flags["data_dir"]))
    sys.exit(1 if any(finding.level == "fail" for finding in findings) else 0)


def _run_checks(settings: Settings) -> list[Finding]:
    """Run every check. One that raises keeps its findings so far, and its error becomes another."""
    findings = []
    for check in _CHECKS:
        try:
            for finding in check(settings):
                findings.append(finding)
        except (HostError, OSError) as error:
            findings.append(Finding("fail", str(error)))
    return findings


def _check_system(settings: Settings) -> Iterator[Finding]:
    release = platform.release()
    if platform.machine() != "x86_64":
        yield Finding("fail", f"This machine is {platform.machine()}", "Use an x86_64 host.")
    elif _kernel_version(release) < _OLDEST_KERNEL:
        yield Finding("fail", f"Linux {release} is too old", "Upgrade the host's kernel to 5.10 or later.")
    else:
        yield Finding("ok", f"Linux {release} on x86_64, {os.cpu_count()} CPUs, {host_memory_mib()} MiB of memory")
    if not os.path.exists("/dev/net/tun"):
        yield Finding("fail", "/dev/net/tun is missing", "Run `sudo modprobe tun`, or pass it to the container.")
    Cgroups(Layout(settings.data_dir).name)  # This raises if a controller is missing.
    yield Finding("ok", "cgroups can limit CPU, memory and threads")


def _kernel_version(release: str) -> tuple[int, ...]:
    numbers = release.partition("-")[0].split(".")
    return tuple(int(number) for number in numbers[:2])


def _check_virtualisation(settings: Settings) -> Iterator[Finding]:
    no_kvm_reason = kvm.why_no_kvm()
    if no_kvm_reason:
        # A PVM host has the device without the CPU's flag, and needs a guest kernel of its own.
        may_be_pvm = settings.kernel_path and os.path.exists("/dev/kvm")
        is_fatal = settings.vmm == "firecracker" and not may_be_pvm
        yield Finding("fail" if is_fatal else "warn", f"KVM is not usable: {no_kvm_reason}", _HOW_TO_GET_KVM)
    else:
        yield kvm_finding(settings)
    if kvm.choose_vmm(settings) == "qemu":
        fix = "Run only code that you trust." if no_kvm_reason else "Run only code that you trust, or set vmm to auto."
        yield Finding("warn", "Sandboxes run under QEMU emulation, which is slow and is not a security boundary", fix)


def kvm_finding(settings: Settings) -> Finding:
    """Try out the KVM of a host that has both the CPU's flag and the device."""
    try:
        kvm.make_empty_vm()
    except OSError as error:
        if isinstance(error, PermissionError) and os.geteuid() != 0:
            return Finding("warn", "KVM is present, and you may not open /dev/kvm", "Run `sudo hullbox doctor`.")
        level: Literal["warn", "fail"] = "warn" if settings.vmm == "qemu" else "fail"
        fix = "Stop any other hypervisor, such as VirtualBox. In a container, pass --device /dev/kvm."
        return Finding(level, f"KVM is not usable: /dev/kvm cannot make a VM ({error.strerror})", fix)
    return Finding("ok", "KVM is usable")


def _check_setup(settings: Settings) -> Iterator[Finding]:
    if missing := packages.missing_packages(settings):
        fix = "Run `sudo hullbox setup`." if packages.can_install() else "Install your system's equivalents."
        yield Finding("fail", f"Host packages are missing: {' '.join(missing)}", fix)
        return
    catalog = Catalog(settings)
    if catalog.missing():
        yield Finding("warn", f"The images in {settings.cache_dir} are not built", "Run `sudo hullbox setup`.")
        return
    yield Finding("ok", f"Host packages are installed, and the images in {settings.cache_dir} are built")
    uses_qemu = kvm.choose_vmm(settings) == "qemu"
    driver = Qemu(catalog.qemu) if uses_qemu else Firecracker(*catalog.firecracker_and_jailer)
    yield Finding("ok", f"The VMM is {driver.name} {driver.version}")


def _check_storage(settings: Settings) -> Iterator[Finding]:
    layout = Layout(settings.data_dir)
    free_bytes = files.free_bytes(settings.data_dir)
    space = f"{free_bytes / files.GIB:.1f} GiB is free for {layout.root}"
    space_fix = "Free some space, or set HULLBOX_DATA_DIR to a larger disk."
    if free_bytes < settings.min_free_disk_mib * files.MIB:
        yield Finding("fail", f"Only {space}", space_fix)
    elif free_bytes < _RECOMMENDED_FREE_BYTES:
        yield Finding("warn", f"Only {space}", space_fix)
    else:
        yield Finding("ok", space)

    directory = files.nearest_existing(layout.root)
    if os.access(directory, os.W_OK) and files.has_reflinks(directory):
        yield Finding("ok", "Its filesystem has reflinks")
    elif _kernel_has_btrfs() and os.path.exists("/dev/loop-control"):
        yield Finding("ok", "Where it has no reflinks, a btrfs image on a loop device provides them")
    else:
        text = "There is no btrfs or no loop device. Without reflinks, each sandbox copies its whole disk"
        yield Finding("warn", text, "Put the data directory on btrfs or XFS.")


def _kernel_has_btrfs() -> bool:
    if "btrfs" in Path("/proc/filesystems").read_text():
        return True
    return any(Path("/lib/modules", platform.release()).glob("kernel/fs/btrfs/*"))


def _check_host_names(settings: Settings) -> Iterator[Finding]:
    domain = Endpoint.of(settings.address, settings.public_url).domain_name
    if domain != DEFAULT_DOMAIN:
        yield Finding("ok", f"Sandboxes' ports are at *.{domain}, for which your DNS needs a wildcard record")
    elif packages.resolves_localhost_names():
        yield Finding("ok", f"Names under {domain} resolve")
    else:
        fix = "Install libnss-myhostname, and add `myhostname` to the hosts line of /etc/nsswitch.conf."
        yield Finding("warn", f"Names under {domain} do not resolve, so get_host() URLs work only in browsers", fix)


def _check_tuning(settings: Settings) -> Iterator[Finding]:
    findings = list(tuning_findings(_read_or_empty, platform.release()))
    yield from findings or [Finding("ok", "The host is tuned for Firecracker")]


def tuning_findings(read: Callable[[str], str], release: str) -> Iterator[Finding]:
    """Yield a warning for each point in which the host departs from the advice of Firecracker's makers.

    `read` returns the content of a file under /proc or /sys, and `release` is the kernel's.
    """
    yield from _cgroup_findings(read, release)

    is_console_quiet = read("/proc/sys/kernel/printk").split()[:1] in (["0"], ["1"])
    if "ttyS" in read("/proc/consoles") and not is_console_quiet:
        text = "Kernel messages go to a serial console, which slows each restore"
        yield Finding("warn", text, "Boot with quiet loglevel=1.")

    if read("/sys/devices/system/cpu/smt/active") == "1":
        yield _leak_warning("SMT", "boot with nosmt")
    if read("/sys/kernel/mm/ksm/run") == "1":
        yield _leak_warning("KSM", "write 0 to /sys/kernel/mm/ksm/run")
    if len(read("/proc/swaps").splitlines()) > 1:
        yield _leak_warning("Swap", "run `sudo swapoff -a`")


def _cgroup_findings(read: Callable[[str], str], release: str) -> Iterator[Finding]:
    mount = next((line for line in read("/proc/mounts").splitlines() if " cgroup2 " in line), "")
    mount_point = mount.split()[1] if mount else None
    if not mount_point or "cpu" not in read(f"{mount_point}/cgroup.controllers").split():
        fix = "Boot with systemd.unified_cgroup_hierarchy=1."
        yield Finding("warn", "The host uses cgroup v1, with which KVM takes some 27 ms longer to make each VM", fix)
    elif _waits_for_cgroup_lock(release) and "favordynmods" not in mount and read(_NX_HUGE_PAGES) != "never":
        fix = f"Run `sudo mount -o remount,favordynmods {mount_point}`, and do so at each boot."
        if read(_ITLB_MULTIHIT) == "Not affected":
            fix += " On this CPU, booting with kvm.nx_huge_pages=never works too."
        yield Finding("warn", "On this kernel, making a VM waits for a cgroup lock", fix)


def _waits_for_cgroup_lock(release: str) -> bool:
    """Linux 6.0 made moving a thread between cgroups slow, and KVM does that for each VM until 6.13."""
    return (6, 0) <= _kernel_version(release) < (6, 13)


def _leak_warning(feature: str, remedy: str) -> Finding:
    text = f"{feature} is on, through which one sandbox's data could leak"
    return Finding("warn", text, f"If sandboxes must not trust each other, {remedy}.")


def _read_or_empty(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""


_CHECKS: tuple[Callable[[Settings], Iterator[Finding]], ...] = (
    _check_system,
    _check_virtualisation,
    _check_setup,
    _check_storage,
    _check_host_names,
    _check_tuning,
)
