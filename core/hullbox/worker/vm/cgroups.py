"""Limits each VMM's CPU, memory and threads, with cgroups v1 or v2.

VMs sit in a top-level cgroup named for the installation, and not under the server's own. So a service
manager that stops the server leaves them alone, and the cgroups list what a crash left running.
"""

import errno
import os
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from hullbox.domain.errors import HostError

_CONTROLLERS = ("cpu", "memory", "pids")
_CPU_PERIOD_MICROSECONDS = 100_000
_LOW_PRIORITY_DIVISOR = 5
_REMOVE_TIMEOUT_SECONDS = 60
# A VMM is killed only this far above its memory limit, which leaves time for its page cache to be written out.
MEMORY_MARGIN_BYTES = 256 * 1024 * 1024


@dataclass(frozen=True)
class Limits:
    """Says how much one VMM may use, its guest included."""

    cpus: float
    memory_bytes: int
    """The kernel takes page cache away from the VMM above this, and slows it down until that has been written out."""
    threads: int


@dataclass(frozen=True)
class _Hierarchy:
    """Describes one mounted tree of cgroups, and which of the controllers that we need it has."""

    mount: Path
    version: int
    controllers: tuple[str, ...]


class Cgroups:
    """Manages the cgroups of one installation. Each VM has one in every hierarchy, named after the VM."""

    def __init__(self, name: str) -> None:
        self._parents = {hierarchy: hierarchy.mount / name for hierarchy in _find_hierarchies()}

    def open(self) -> None:
        """Create the installation's top-level cgroups, if they do not exist."""
        for hierarchy, parent in self._parents.items():
            try:
                parent.mkdir(exist_ok=True)
                if hierarchy.version == 2:
                    enable_controllers = " ".join(f"+{controller}" for controller in hierarchy.controllers)
                    for cgroup in (hierarchy.mount, parent):
                        (cgroup / "cgroup.subtree_control").write_text(enable_controllers)
            except OSError as error:
                raise HostError(
                    f"Cannot set up the cgroup {parent}: {error.strerror}. A container needs to be privileged "
                    "and in the host's cgroup namespace."
                ) from None

    def close(self) -> None:
        """Remove the installation's top-level cgroups, which must be empty."""
        for parent in self._parents.values():
            with suppress(FileNotFoundError):
                parent.rmdir()

    def names(self) -> set[str]:
        """Return the names of the VMs that have a cgroup."""
        return {child.name for parent in self._parents.values() for child in parent.glob("*") if child.is_dir()}

    def create(self, name: str, limits: Limits) -> None:
        """Create a VM's cgroups, with these limits."""
        cpu_quota = int(limits.cpus * _CPU_PERIOD_MICROSECONDS)
        max_memory_bytes = limits.memory_bytes + MEMORY_MARGIN_BYTES
        values_by_version_and_controller: dict[tuple[int, str], dict[str, int | str]] = {
            (1, "cpu"): {"cpu.cfs_period_us": _CPU_PERIOD_MICROSECONDS, "cpu.cfs_quota_us": cpu_quota},
            (2, "cpu"): {"cpu.max": f"{cpu_quota} {_CPU_PERIOD_MICROSECONDS}"},
            # v1 has only a hard limit, but there the kernel waits for writeback before it kills.
            (1, "memory"): {"memory.limit_in_bytes": max_memory_bytes},
            (2, "memory"): {"memory.high": limits.memory_bytes, "memory.max": max_memory_bytes},
            (1, "pids"): {"pids.max": limits.threads},
            (2, "pids"): {"pids.max": limits.threads},
        }
        # Where the kernel counts swap, it must not be a way around the memory limit.
        swap_values = {"memory.swap.max": 0, "memory.memsw.limit_in_bytes": max_memory_bytes}
        for hierarchy, parent in self._parents.items():
            cgroup = parent / name
            cgroup.mkdir()
            for controller in hierarchy.controllers:
                for file_name, value in values_by_version_and_controller[hierarchy.version, controller].items():
                    (cgroup / file_name).write_text(str(value))
            for file_name, value in swap_values.items():
                if (cgroup / file_name).exists():
                    (cgroup / file_name).write_text(str(value))

    def set_priority(self, name: str, *, low: bool) -> None:
        """Set a VM's share of CPU time for when it competes with other VMs."""
        for hierarchy, parent in self._parents.items():
            if "cpu" in hierarchy.controllers:
                file_name, default_weight = ("cpu.shares", 1024) if hierarchy.version == 1 else ("cpu.weight", 100)
                weight = default_weight // _LOW_PRIORITY_DIVISOR if low else default_weight
                (parent / name / file_name).write_text(str(weight))

    def procs_files(self, name: str) -> list[Path]:
        """Return the files by which a process with one thread joins a VM's cgroups: it writes 0 to each.

        On v1 that is `tasks`, since writing to `cgroup.procs` would take a global lock.
        """
        return [
            parent / name / ("tasks" if hierarchy.version == 1 else "cgroup.procs")
            for hierarchy, parent in self._parents.items()
        ]

    def pids(self, name: str) -> set[int]:
        """Return the processes in a VM's cgroups."""
        pids: set[int] = set()
        for parent in self._parents.values():
            try:
                pids.update(map(int, (parent / name / "cgroup.procs").read_text().split()))
            except OSError as error:
                # Reading gives ENODEV if the cgroup was removed after its file was opened.
                if error.errno not in (errno.ENOENT, errno.ENODEV):
                    raise
        return pids - {0}  # Zero stands for a process outside our pid namespace.

    def memory_in_use_bytes(self) -> int:
        """Return the memory that all the VMMs have allocated or mapped. A page that several share counts once."""
        hierarchy = next(hierarchy for hierarchy in self._parents if "memory" in hierarchy.controllers)
        lines = (self._parents[hierarchy] / "memory.stat").read_text().splitlines()
        counters = dict(line.split() for line in lines)
        names = ("total_rss", "total_mapped_file") if hierarchy.version == 1 else ("anon", "file_mapped")
        return sum(int(counters[name]) for name in names)

    def remove(self, name: str) -> None:
        """Kill what is left in a VM's cgroups, and remove them. This blocks."""
        deadline = time.monotonic() + _REMOVE_TIMEOUT_SECONDS
        for parent in self._parents.values():
            cgroup = parent / name
            while cgroup.exists():
                try:
                    cgroup.rmdir()
                except OSError as error:
                    if error.errno != errno.EBUSY or time.monotonic() > deadline:
                        raise
                    self._kill_processes(name)
                    time.sleep(0.005)

    def _kill_processes(self, name: str) -> None:
        for pid in self.pids(name):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def _find_hierarchies() -> list[_Hierarchy]:
    """Find where the controllers are mounted. v2 has one hierarchy for all of them, and v1 may have one for each."""
    hierarchies = []
    missing_controllers = set(_CONTROLLERS)
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, mount, filesystem_type, options = line.split()[:4]
        if filesystem_type == "cgroup":
            version = 1
            offered_controllers = options.split(",")
        elif filesystem_type == "cgroup2":
            version = 2
            offered_controllers = Path(mount, "cgroup.controllers").read_text().split()
        else:
            continue
        if controllers := missing_controllers.intersection(offered_controllers):
            hierarchies.append(_Hierarchy(Path(mount), version, tuple(sorted(controllers))))
            missing_controllers -= controllers
    if missing_controllers:
        raise HostError(
            f"The cgroup controllers {', '.join(sorted(missing_controllers))} are not available. Mount cgroup2 on "
            "/sys/fs/cgroup, and check that the kernel's command line does not disable them."
        )
    return hierarchies
