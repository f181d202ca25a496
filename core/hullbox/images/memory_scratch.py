"""Keeps a build's scratch directory in memory, on a host that can spare it.

On a disk, a tree of many small files takes seconds to write back and to delete, though it is only wanted for packing.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from hullbox.host import files, linux
from hullbox.images.background import in_background

_SPARE_BYTES = files.GIB
_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def run(work: Callable[[], None], scratch: Path, size_bytes: int) -> None:
    """Call `work` with a tmpfs of that size on `scratch`, or with the directory as it is if none can be had.

    The mount is in a namespace that belongs to one thread and its programs. So it ends with them, even after a kill.
    """

    def mount_and_work() -> None:
        if usable_memory_bytes() >= size_bytes + _SPARE_BYTES:
            with suppress(OSError):
                linux.unshare(linux.CLONE_NEWNS)
                linux.mount("none", "/", flags=linux.MS_REC | linux.MS_SLAVE)
                linux.mount("tmpfs", str(scratch), "tmpfs", options=f"size={size_bytes},mode=755")
        work()

    with in_background(mount_and_work):
        pass


def usable_memory_bytes() -> int:
    """Return the host's available memory, or the limit of a container or a service if that is lower."""
    return min([linux.proc_field("meminfo", "MemAvailable") * 1024, *_cgroup_limits()])


def _cgroup_limits() -> Iterator[int]:
    """Yield the memory limits of this process's cgroups and of those above them, in either version of cgroups."""
    for line in _OWN_CGROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        cgroup = Path(path.lstrip("/"))
        for directory in (cgroup, *cgroup.parents):
            for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
                with suppress(OSError, ValueError):  # A file is missing, or says "max".
                    yield int((_CGROUP_ROOT / controllers / directory / name).read_text())
