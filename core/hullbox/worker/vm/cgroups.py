"""Limits on a VMM's CPU, memory and threads, with cgroups v1 or v2.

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
_REMOVE_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Limits:
    cpus: float
    memory_bytes: int
    threads: int


@dataclass(frozen=True)
class _Hierarchy:
    mount: Path
    version: int
    controllers: tuple[str, ...]


def _find_hierarchies() -> list[_Hierarchy]:
    found, missing = [], set(_CONTROLLERS)
    for line in Path("/proc/self/mounts").read_text().splitlines():
        _, mount, kind, options = line.split()[:4]
        if kind in ("cgroup", "cgroup2"):
            offered = options.split(",") if kind == "cgroup" else Path(mount, "cgroup.controllers").read_text().split()
            if taken := missing.intersection(offered):
                found.append(_Hierarchy(Path(mount), 1 if kind == "cgroup" else 2, tuple(sorted(taken))))
                missing -= taken
    if missing:
        raise HostError(
            f"The cgroup controllers {', '.join(sorted(missing))} are not available. Mount cgroup2 on "
            "/sys/fs/cgroup, and check that the kernel's command line does not disable them."
        )
    return found


class Cgroups:
    """The cgroups of one installation."""

    def __init__(self, name: str) -> None:
        self._parents = {hierarchy: hierarchy.mount / name for hierarchy in _find_hierarchies()}

    def open(self) -> None:
        for hierarchy, parent in self._parents.items():
            try:
                parent.mkdir(exist_ok=True)
                if hierarchy.version == 2:
                    for folder in (hierarchy.mount, parent):
                        (folder / "cgroup.subtree_control").write_text(" ".join(f"+{c}" for c in hierarchy.controllers))
            except OSError as error:
                raise HostError(
                    f"Cannot set up the cgroup {parent}: {error.strerror}. A container needs to be privileged "
                    "and in the host's cgroup namespace."
                ) from None

    def close(self) -> None:
        for parent in self._parents.values():
            with suppress(FileNotFoundError):
                parent.rmdir()

    def names(self) -> set[str]:
        return {child.name for parent in self._parents.values() for child in parent.glob("*") if child.is_dir()}

    def create(self, name: str, limits: Limits) -> None:
        quota = int(limits.cpus * _CPU_PERIOD_MICROSECONDS)
        knobs: dict[tuple[int, str], dict[str, int | str]] = {
            (1, "cpu"): {"cpu.cfs_period_us": _CPU_PERIOD_MICROSECONDS, "cpu.cfs_quota_us": quota},
            (2, "cpu"): {"cpu.max": f"{quota} {_CPU_PERIOD_MICROSECONDS}"},
            (1, "memory"): {"memory.limit_in_bytes": limits.memory_bytes},
            (2, "memory"): {"memory.max": limits.memory_bytes},
            (1, "pids"): {"pids.max": limits.threads},
            (2, "pids"): {"pids.max": limits.threads},
        }
        for hierarchy, parent in self._parents.items():
            (parent / name).mkdir()
            for controller in hierarchy.controllers:
                for knob, value in knobs[hierarchy.version, controller].items():
                    (parent / name / knob).write_text(str(value))
            # Where the kernel counts swap, it must not be a way around the memory limit.
            for knob, value in (("memory.swap.max", 0), ("memory.memsw.limit_in_bytes", limits.memory_bytes)):
                if (parent / name / knob).exists():
                    (parent / name / knob).write_text(str(value))

    def set_priority(self, name: str, *, low: bool) -> None:
        """Among the VMs, when they compete for CPU time."""
        for hierarchy, parent in self._parents.items():
            if "cpu" in hierarchy.controllers:
                knob, usual = ("cpu.shares", 1024) if hierarchy.version == 1 else ("cpu.weight", 100)
                (parent / name / knob).write_text(str(usual // 5 if low else usual))

    def entrances(self, name: str) -> list[Path]:
        """A process with one thread joins by writing 0 to each. v1's `tasks` spares it a global lock."""
        return [
            parent / name / ("tasks" if hierarchy.version == 1 else "cgroup.procs")
            for hierarchy, parent in self._parents.items()
        ]

    def pids(self, name: str) -> set[int]:
        pids: set[int] = set()
        for parent in self._parents.values():
            with suppress(FileNotFoundError):
                pids.update(map(int, (parent / name / "cgroup.procs").read_text().split()))
        return pids - {0}  # Zero stands for a process outside our pid namespace.

    def remove(self, name: str) -> None:
        """Kill what is left in the cgroup, and remove it. Blocks."""
        deadline = time.monotonic() + _REMOVE_TIMEOUT_SECONDS
        for parent in self._parents.values():
            while (parent / name).exists():
                try:
                    (parent / name).rmdir()
                except OSError as error:
                    if error.errno != errno.EBUSY or time.monotonic() > deadline:
                        raise
                    for pid in self.pids(name):
                        with suppress(ProcessLookupError):
                            os.kill(pid, signal.SIGKILL)
                    time.sleep(0.005)
