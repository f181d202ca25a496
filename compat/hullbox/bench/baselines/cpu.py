"""Counts the CPU time of a server on this machine, and of the floor that it is compared to.

Emulation makes a guest slow, and so hides the server's share of any time by the clock. CPU time shows that share.
"""

import ctypes
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from hullbox.bench.results import Measurement
from hullbox.bench.subprocesses import run_module
from hullbox.bench.target import TIMEOUT_SECONDS, Target
from hullbox.config.layout import Layout
from hullbox.domain.errors import HostError
from hullbox.server.data_directory import server_pid
from hullbox.worker.vm.cgroups import Cgroups

FLOOR_TITLE = "one request to a Hypercorn server that does nothing"
_FLOOR_REQUESTS = 300
# This is longer than the server puts off any work that follows a reply, such as storing a timeline's entries.
_SETTLE_SECONDS = 1.2
_CGROUP_NAME = "hullbox-bench-cpu"


class CpuMeter:
    """Takes samples of the server's CPU time, each beside one of the floor. `cpu_meter` makes one."""

    def __init__(self, server: "_ServerCgroup", floor: HTTPConnection, floor_pid: int) -> None:
        self._server = server
        self._floor = floor
        self._floor_pid = floor_pid

    def sample(self, measurement: Measurement, work: Callable[[], object], count: int) -> None:
        """Do the work `count` times, and add the server's milliseconds for each and the floor's to the measurement."""
        before_ms = self._server.cpu_ms()
        for _ in range(count):
            work()
        time.sleep(_SETTLE_SECONDS)
        measurement.samples.append((self._server.cpu_ms() - before_ms) / count)
        measurement.baseline.append(self._floor_ms())

    def exclude_vms(self) -> None:
        """Take the running VMMs out of the count. Work that creates a VM must call this before it ends that VM."""
        self._server.exclude_vms()

    def _floor_ms(self) -> float:
        before_ms = _process_cpu_ms(self._floor_pid)
        for _ in range(_FLOOR_REQUESTS):
            self._floor.request("GET", "/")
            self._floor.getresponse().read()
        return (_process_cpu_ms(self._floor_pid) - before_ms) / _FLOOR_REQUESTS


@contextmanager
def cpu_meter(target: Target) -> Iterator[CpuMeter]:
    """Yield a meter for the server, which must be on this machine. This needs root."""
    assert target.settings
    server = _ServerCgroup(Layout(target.settings.data_dir))
    with run_module("baselines.floor_server") as line, server.counting():
        url, pid = line.split()
        floor = HTTPConnection(urlsplit(url).netloc, timeout=TIMEOUT_SECONDS)
        try:
            yield CpuMeter(server, floor, int(pid))
        finally:
            floor.close()


class _ServerCgroup:
    """Counts the server's processes in a cgroup below their own, since that also counts children that have ended.

    A benchmark that is killed leaves them there, which changes none of their limits. The next one moves them back.
    """

    def __init__(self, layout: Layout) -> None:
        pid = server_pid(layout)
        if pid is None:
            raise HostError(f"No server is running in {layout.root}.")
        self._supervisor_pid = pid
        self._vm_cgroups = Cgroups(layout.name)
        name = f"{_CGROUP_NAME}-{pid}"
        current = _accounting_cgroup_of(pid)
        self._home = current.parent if current.name == name else current
        self._cgroup = self._home / name
        self._excluded_ms = 0.0

    @contextmanager
    def counting(self) -> Iterator[None]:
        self._cgroup.mkdir(exist_ok=True)
        try:
            for pid in _process_tree(self._supervisor_pid) - self._vm_pids():
                _move(pid, self._cgroup)
            yield
        finally:
            while pids := self._pids():
                for pid in pids:
                    _move(pid, self._home)
            self._cgroup.rmdir()

    def cpu_ms(self) -> float:
        self.exclude_vms()
        if (usage := self._cgroup / "cpuacct.usage").exists():
            return int(usage.read_text()) / 1e6 - self._excluded_ms
        counters = dict(line.split() for line in (self._cgroup / "cpu.stat").read_text().splitlines())
        return int(counters["usage_usec"]) / 1e3 - self._excluded_ms

    def exclude_vms(self) -> None:
        """Move out the VMMs that were born here. They leave by themselves only if this hierarchy also limits them."""
        for pid in self._pids() & self._vm_pids():
            _move(pid, self._home)
            with suppress(OSError):
                self._excluded_ms += _process_cpu_ms(pid)

    def _pids(self) -> set[int]:
        return set(map(int, (self._cgroup / "cgroup.procs").read_text().split()))

    def _vm_pids(self) -> set[int]:
        return {pid for name in self._vm_cgroups.names() for pid in self._vm_cgroups.pids(name)}


def _accounting_cgroup_of(pid: int) -> Path:
    """Return a process's cgroup in v1's hierarchy for `cpuacct`, or else in that of v2."""
    mounts = [line.split()[1:4] for line in Path("/proc/self/mounts").read_text().splitlines()]
    memberships = [line.split(":", 2)[1:] for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines()]
    for wanted_type, controller in (("cgroup", "cpuacct"), ("cgroup2", "")):
        for mount, filesystem_type, options in mounts:
            if filesystem_type == wanted_type and controller in ("", *options.split(",")):
                path = next(path for controllers, path in memberships if controller in controllers.split(","))
                return Path(mount, path.lstrip("/"))
    raise HostError("No cgroup hierarchy counts CPU time. Mount cgroup2 on /sys/fs/cgroup.")


def _process_tree(pid: int) -> set[int]:
    tree = {pid}
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(FileNotFoundError, ProcessLookupError):
            tree.update(*(_process_tree(int(child)) for child in children.read_text().split()))
    return tree


def _move(pid: int, cgroup: Path) -> None:
    with suppress(ProcessLookupError):
        (cgroup / "cgroup.procs").write_text(str(pid))


def _process_cpu_ms(pid: int) -> float:
    """Return the CPU time of all threads that a process has had, or raise OSError if it is gone."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise ProcessLookupError(pid)
    return time.clock_gettime(clock.value) * 1000
