"""`hullbox doctor` finds a KVM that does not work, and the settings of a host that are not tuned for VMs."""

import pytest

from hullbox.cli.local.doctor import kvm_finding, tuning_findings
from hullbox.config.settings import load_settings
from hullbox.host import kvm


@pytest.mark.parametrize(
    ("changes", "release", "found"),
    [
        ({}, "6.1.0", None),
        ({"/cg/cgroup.controllers": "hugetlb"}, "6.8.0", "cgroup v1"),
        ({"/proc/mounts": "none /cg cgroup2 rw 0 0"}, "6.1.0", "cgroup lock"),
        ({"/proc/mounts": "none /cg cgroup2 rw 0 0"}, "6.8.0-45-generic", "cgroup lock"),
        ({"/proc/mounts": "none /cg cgroup2 rw 0 0"}, "6.13.1", None),
        ({"/proc/mounts": "none /cg cgroup2 rw 0 0"}, "5.15.0", None),
        ({"/sys/devices/system/cpu/smt/active": "1"}, "6.8.0", "SMT"),
        ({"/sys/kernel/mm/ksm/run": "1"}, "6.8.0", "KSM"),
        ({"/proc/consoles": "ttyS0 -W-", "/proc/sys/kernel/printk": "7 4 1 7"}, "6.8.0", "serial console"),
        ({"/proc/consoles": "ttyS0 -W-", "/proc/sys/kernel/printk": "1 4 1 7"}, "6.8.0", None),
        ({"/proc/swaps": "Filename\n/swap"}, "6.8.0", "Swap"),
    ],
)
def test_doctor_finds_each_untuned_part_of_a_host(changes, release, found):
    host = {"/proc/mounts": "none /cg cgroup2 rw,favordynmods 0 0", "/cg/cgroup.controllers": "cpu memory"} | changes
    assert [found in one.text for one in tuning_findings(lambda path: host.get(path, ""), release)] == [True] * bool(
        found
    )


@pytest.mark.parametrize(("vmm", "level"), [("auto", "fail"), ("qemu", "warn")])
def test_a_device_that_exists_but_makes_no_vm_is_not_usable(monkeypatch, vmm, level):
    monkeypatch.setattr(kvm, "DEVICE", "/dev/null")
    finding = kvm_finding(load_settings(vmm=vmm))
    assert (finding.level, "cannot make a VM" in finding.text) == (level, True)
