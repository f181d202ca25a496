"""Defines what a VMM's driver does, and names the files that it works with."""

import asyncio
import os
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from hullbox.domain.errors import VmError
from hullbox.domain.sandboxes.machine import Size
from hullbox.host.linux import proc_field
from hullbox.worker.vm.resources import VmResources

# These are the names of the files in a VMM's home. A snapshot uses the same names.
KERNEL = "kernel"
INITRD = "initrd"
TOOLS = "tools"
"""This is the read-only drive that holds the agent."""
DISK = "disk"
MEMORY = "memory"
STATE = "state"
"""This holds the saved state of the vCPUs and the devices."""

KEPT = "kept"
"""This directory, inside a VM's, has hard links to DISK, TOOLS and the driver's programs out of the VMM's reach."""
LAST_SNAPSHOT = "last-saved"
"""This symbolic link, inside a VM's directory, leads to the VM's latest snapshot with memory, which may be gone."""

MAX_REPLY_BYTES = 1024 * 1024
KERNEL_ARGUMENTS = "console=ttyS0 quiet panic=-1"


@dataclass(frozen=True)
class DiskLimits:
    """Says how fast a guest may read and write its disk."""

    bytes_per_second: int
    operations_per_second: int


class Driver(Protocol):
    """Controls one kind of VMM.

    A driver keeps no state about a VM, so a new worker can drive one that an earlier worker started. Its methods set
    no timeouts, since `VmManager.deadline` bounds them.
    """

    name: str
    version: str
    kernel_arguments: str
    overhead_mib: int
    """The VMM may use this much memory beyond the guest's."""
    maps_memory_read_only: bool
    """This says whether VMs can share one root-owned MEMORY file."""
    calibrates_timer: bool
    """This says whether guests measure their timer's rate at boot, which goes wrong on a busy host."""
    has_balloon: bool
    """This says whether a VM that boots gets a balloon device, through which its guest returns the memory it frees."""
    programs: Mapping[str, Path]
    """These programs, by name, go into each snapshot, since only they are sure to restore it. They run from KEPT."""

    def can_restore(self, version: str) -> bool:
        """Tell whether this driver can restore what that version of this VMM saved."""

    def home(self, resources: VmResources) -> Path:
        """Return the one directory that the VMM can reach. Whatever it holds is untrusted once the VMM runs."""

    async def boot(self, resources: VmResources, size: Size) -> None:
        """Start the VM from KERNEL, INITRD, TOOLS and DISK in its home. MEMORY is all zeros."""

    async def restore(self, resources: VmResources, size: Size, version: str, *, has_balloon: bool) -> None:
        """Continue the VM from STATE, MEMORY, TOOLS and DISK in its home, which that version of the VMM saved.

        It keeps the devices that it was saved with.
        """

    async def limit_disk(self, resources: VmResources, limits: DiskLimits) -> None:
        """Set the limits of DISK, in place of any that the VM had."""

    async def pause(self, resources: VmResources) -> None:
        """Stop the vCPUs. This may be repeated."""

    async def resume(self, resources: VmResources) -> None:
        """Let the vCPUs run. This may be repeated."""

    async def announce_disk_size(self, resources: VmResources, size_bytes: int) -> None:
        """Tell a running VM that the file DISK has grown to this size. This may be repeated."""

    def most_saved_bytes(self, resources: VmResources, size: Size, *, has_balloon: bool) -> int:
        """Return an upper bound for how much of MEMORY `save` writes."""

    async def save(self, resources: VmResources, size: Size, target: Path) -> None:
        """Write a paused VM's STATE and MEMORY into `target`. MEMORY is a reflink plus the pages that changed."""


def changed_bytes(resources: VmResources) -> int:
    """Return the size of the pages that a guest has changed and still has: the anonymous part of its VMM's memory."""
    return proc_field(f"{resources.pid}/status", "RssAnon") * 1024


async def connect(path: Path) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Connect to a VMM's control socket.

    Going through a descriptor allows a path of any length, and follows no link that a VMM has planted.
    """
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
            raise VmError(f"{path.name} is not a socket")
        return await asyncio.open_unix_connection(f"/proc/self/fd/{descriptor}", limit=MAX_REPLY_BYTES)
    finally:
        os.close(descriptor)
