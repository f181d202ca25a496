"""Finds the VMs that an earlier worker left on this host."""

import asyncio
import logging
from pathlib import Path

from hullbox.domain.errors import HostError
from hullbox.worker.vm.cgroups import Cgroups
from hullbox.worker.vm.instance import RECORD, Vm, VmRecord, read_record
from hullbox.worker.vm.resources import VmResources

log = logging.getLogger(__name__)


async def adopt_vms(vms_directory: Path, cgroups: Cgroups, vmm_name: str) -> tuple[list[Vm], list[Path]]:
    """Take over every VM that came up and still runs, and kill what is left of all others.

    This returns the adopted VMs, and the directories of the others. It raises `HostError` if a VM runs that this
    worker cannot drive, and leaves that VM unharmed.
    """
    live_vms = []
    dead_vm_directories = []
    names = {directory.name for directory in vms_directory.iterdir()} | cgroups.names()
    for name in sorted(names):
        directory = vms_directory / name
        record = read_record(directory)
        if record is None:
            _refuse_vm_of_another_release(directory, cgroups)
        elif vm := _adopt_if_running(directory, record, cgroups, vmm_name):
            live_vms.append(vm)
            continue

        try:
            await asyncio.to_thread(cgroups.remove, name)
        except OSError as error:
            log.error("Cannot end what is left of %s, and the next start tries again: %s", name, error)
        if directory.exists():
            dead_vm_directories.append(directory)
    return live_vms, dead_vm_directories


def _adopt_if_running(directory: Path, record: VmRecord, cgroups: Cgroups, vmm_name: str) -> Vm | None:
    resources = VmResources.adopt(directory, cgroups)
    if resources is None:
        return None
    recorded_vmm = record.run.platform.vmm
    if recorded_vmm != vmm_name:
        resources.release()
        raise HostError(
            f"Sandbox {directory.name} still runs on {recorded_vmm}. Start the server with --vmm "
            f"{recorded_vmm}, and kill its sandboxes before changing to {vmm_name}."
        )
    return Vm(resources, record.run, record.volumes)


def _refuse_vm_of_another_release(directory: Path, cgroups: Cgroups) -> None:
    """Raise if a VM whose record we cannot read is running, unless that record is missing or empty."""
    record_path = directory / RECORD
    if cgroups.pids(directory.name) and record_path.exists() and record_path.stat().st_size > 0:
        raise HostError(
            f"Sandbox {directory.name} still runs, and another release of Hullbox wrote {record_path}. "
            "Start that release, and run `sudo hullbox drain --stop` before changing."
        )
