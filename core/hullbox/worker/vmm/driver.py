"""What a VMM driver does, and the files that it finds in a VM's home."""

import asyncio
import os
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from hullbox.domain.errors import VmError
from hullbox.domain.machine import Size
from hullbox.worker.vm.resources import VmResources

KERNEL = "kernel"
INITRD = "initrd"
TOOLS = "tools"
DISK = "disk"
MEMORY = "memory"
STATE = "state"
KEPT = "kept"
"""A folder in the cell, out of the VMM's reach, with links to DISK, TOOLS and the driver's programs."""

MAX_REPLY_BYTES = 1024 * 1024
KERNEL_ARGUMENTS = "console=ttyS0 quiet panic=-1"


class Driver(Protocol):
    """A driver keeps no state about a VM, so a new worker can drive one that an earlier worker started."""

    name: str
    version: str
    kernel_arguments: str
    overhead_mib: int
    """Memory that the VMM may use beyond the guest's."""
    maps_memory_read_only: bool
    """Whether VMs can share one root-owned MEMORY file."""
    calibrates_timer: bool
    """Whether guests measure their timer's rate at boot, which goes wrong on a busy host."""
    programs: Mapping[str, Path]
    """By name, those that a saved VM takes along, since only they are sure to restore it. They run from KEPT."""

    def can_restore(self, version: str) -> bool:
        """Whether it can restore what that version of this VMM saved."""

    def home(self, cell: VmResources) -> Path:
        """The one folder that the VMM can reach. Whatever it holds is untrusted once the VMM runs."""

    async def boot(self, cell: VmResources, size: Size) -> None:
        """Start from KERNEL, INITRD, TOOLS and DISK. MEMORY is all zeros."""

    async def restore(self, cell: VmResources, size: Size, version: str) -> None:
        """Continue from STATE, MEMORY, TOOLS and DISK, which that version saved."""

    async def pause(self, cell: VmResources) -> None:
        """May be repeated, as may `resume`."""

    async def resume(self, cell: VmResources) -> None: ...

    async def save(self, cell: VmResources, size: Size, folder: Path) -> None:
        """Write STATE and MEMORY of a paused VM. MEMORY is a reflink plus the pages that changed."""


async def connect(path: Path) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Going through a descriptor allows a path of any length, and follows no link that a VMM planted."""
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
            raise VmError(f"{path.name} is not a socket")
        return await asyncio.open_unix_connection(f"/proc/self/fd/{descriptor}", limit=MAX_REPLY_BYTES)
    finally:
        os.close(descriptor)
