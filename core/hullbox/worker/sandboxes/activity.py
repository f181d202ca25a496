"""Measures how long a VM has been unused, from what the host can see. The guest is not asked."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hullbox.worker.vm.counters import VmmCounters

# A VM is busy if it uses this share of one core between two samples. An idle guest takes a fraction of it, even under
# emulation.
_BUSY_CPU_SHARE = 0.1
# The kernel counts CPU time in ticks, which say little about a shorter time.
_SHORTEST_WINDOW_SECONDS = 0.9


class Activity:
    """Tracks when one VM was last used, from its VMM's CPU time and its network namespace's counters."""

    def __init__(self, counters: VmmCounters) -> None:
        self._counters = counters
        self._sampled_at = time.monotonic()
        self._used_at = self._sampled_at
        self._cpu_seconds: float | None = None
        self._packets = 0
        self._is_counting = True
        self._skipped_seconds = 0.0

    def mark_used(self) -> None:
        self._used_at = time.monotonic()

    @property
    def idle_seconds(self) -> float:
        """Return how long the VM had been unused at the last sample."""
        return max(self._sampled_at - self._used_at, 0)

    def skip_sample(self) -> None:
        """Leave out the packets and the CPU time since the last sample, which the worker has caused. This blocks."""
        with suppress(OSError):
            self._cpu_seconds = self._counters.cpu_seconds()
            self._packets = sum(self._counters.packets())

    @contextmanager
    def not_counting(self) -> Iterator[None]:
        """Leave out the packets, the connections and the CPU time of the block, in which the worker asks the guest."""
        self._is_counting = False
        started_at = time.monotonic()
        before = self._read_counters()
        try:
            yield
        finally:
            if before and (after := self._read_counters()):
                if self._cpu_seconds is not None:
                    self._cpu_seconds += after[0] - before[0]
                self._packets += after[1] - before[1]
                self._skipped_seconds += time.monotonic() - started_at
            self._is_counting = True

    def _read_counters(self) -> tuple[float, int] | None:
        with suppress(OSError):
            return self._counters.cpu_seconds(), sum(self._counters.packets())
        return None

    def sample(self) -> None:
        """Count any packet, open connection or sustained use of the CPU since the last sample as use. This blocks."""
        now = time.monotonic()
        window_seconds = now - self._sampled_at - self._skipped_seconds
        if window_seconds < _SHORTEST_WINDOW_SECONDS or not self._is_counting:
            return
        try:
            cpu_seconds = self._counters.cpu_seconds()
            packets = sum(self._counters.packets())
            has_connection = self._counters.has_open_connection()
        except OSError:
            return  # The VM has just ended.
        if not self._is_counting:
            return  # A block has begun while this thread was reading.
        is_busy = self._cpu_seconds is None or cpu_seconds - self._cpu_seconds > _BUSY_CPU_SHARE * window_seconds
        if is_busy or has_connection or packets != self._packets:
            self.mark_used()
        self._sampled_at = now
        self._skipped_seconds = 0
        self._cpu_seconds = cpu_seconds
        self._packets = packets
