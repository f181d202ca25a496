"""Measures how long a VM has been unused, from what the host can see. The guest is not asked."""

import os
import time
from pathlib import Path

from hullbox.worker.vm.network import TAP_NAME

# A VM is busy if it uses this share of one core between two samples. An idle guest takes a fraction of it, even under
# emulation.
_BUSY_CPU_SHARE = 0.1
# The kernel counts CPU time in ticks, which say little about a shorter time.
_SHORTEST_WINDOW_SECONDS = 0.9
_TCP_ESTABLISHED = b"01"


class Activity:
    """Tracks when one VM was last used, from its VMM's CPU time and its network namespace's counters."""

    def __init__(self, pid: int, uid: int) -> None:
        self._uid = str(uid).encode()
        self._proc = Path(f"/proc/{pid}")
        self._sampled_at = time.monotonic()
        self._used_at = self._sampled_at
        self._cpu_seconds: float | None = None
        self._packets = 0

    def mark_used(self) -> None:
        self._used_at = time.monotonic()

    @property
    def idle_seconds(self) -> float:
        """Return how long the VM had been unused at the last sample."""
        return max(self._sampled_at - self._used_at, 0)

    def sample(self) -> None:
        """Count any packet, open connection or sustained use of the CPU since the last sample as use. This blocks."""
        now = time.monotonic()
        window_seconds = now - self._sampled_at
        if window_seconds < _SHORTEST_WINDOW_SECONDS:
            return
        try:
            cpu_seconds = self._read_cpu_seconds()
            packets = self._read_packet_count()
            has_connection = self._has_open_connection()
        except OSError:
            return  # The VM has just ended.
        is_busy = self._cpu_seconds is None or cpu_seconds - self._cpu_seconds > _BUSY_CPU_SHARE * window_seconds
        if is_busy or has_connection or packets != self._packets:
            self.mark_used()
        self._sampled_at = now
        self._cpu_seconds = cpu_seconds
        self._packets = packets

    def _read_cpu_seconds(self) -> float:
        fields_after_name = (self._proc / "stat").read_bytes().rpartition(b")")[2].split()
        user_ticks, system_ticks = fields_after_name[11:13]
        return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")

    def _read_packet_count(self) -> int:
        counters = (self._proc / "net/dev").read_text().partition(f"{TAP_NAME}:")[2].split()
        if not counters:
            return 0
        received_packets = int(counters[1])
        sent_packets = int(counters[9])
        return received_packets + sent_packets

    def _has_open_connection(self) -> bool:
        for line in (self._proc / "net/tcp").read_bytes().splitlines()[1:]:
            columns = line.split()
            state = columns[3]
            owner_uid = columns[7]
            # A volume's connection has the VM's uid. It is always open, and counts only by its packets.
            if state == _TCP_ESTABLISHED and owner_uid != self._uid:
                return True
        return False
