"""How long a VM has been unused, as far as the host can see. The guest is not asked."""

import os
import time
from pathlib import Path

from hullbox.worker.vm.network import TAP_NAME

# Of one core, between two looks. An idle guest takes a fraction of this, even under emulation.
_BUSY_CPU_SHARE = 0.1
# The kernel counts CPU time in ticks, which say little about a shorter time.
_SHORTEST_WINDOW_SECONDS = 0.9
_ESTABLISHED = b"01"


class Activity:
    def __init__(self, pid: int, uid: int) -> None:
        self._uid = str(uid).encode()
        self._proc = Path(f"/proc/{pid}")
        self._used_at = self._window_start = time.monotonic()
        self._cpu_seconds: float | None = None
        self._packets = 0

    def touch(self) -> None:
        self._used_at = time.monotonic()

    @property
    def idle_seconds(self) -> float:
        """Up to the last look."""
        return max(self._window_start - self._used_at, 0)

    def look(self) -> None:
        """Any packet, open connection or sustained use of the CPU since the last look counts as use. Blocks."""
        now = time.monotonic()
        if (window := now - self._window_start) < _SHORTEST_WINDOW_SECONDS:
            return
        try:
            cpu_seconds, packets, connected = self._read_cpu_seconds(), self._read_packets(), self._is_connected()
        except OSError:
            return  # The VM has just ended.
        busy = self._cpu_seconds is None or cpu_seconds - self._cpu_seconds > _BUSY_CPU_SHARE * window
        if busy or connected or packets != self._packets:
            self.touch()
        self._window_start, self._cpu_seconds, self._packets = now, cpu_seconds, packets

    def _read_cpu_seconds(self) -> float:
        user, system = (self._proc / "stat").read_bytes().rpartition(b")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def _read_packets(self) -> int:
        counters = (self._proc / "net/dev").read_text().partition(f"{TAP_NAME}:")[2].split()
        return sum(map(int, counters[1:10:8]))

    def _is_connected(self) -> bool:
        """A volume's connection has the VM's uid. It is always open, and counts only by its packets."""
        rows = map(bytes.split, (self._proc / "net/tcp").read_bytes().splitlines()[1:])
        return any(row[3] == _ESTABLISHED and row[7] != self._uid for row in rows)
