"""Records the guest's recent use of resources and its recent events.

They are kept here and fetched on demand, so that an idle sandbox costs the server no polling.
"""

import contextlib
import os
import struct
import threading
import time
from collections import deque

from hullbox.guest.connection import Connection
from hullbox.guest.defaults import Defaults
from hullbox.guest.protocol import MAX_EVENTS, Message

# There is a sample every 5 s for the last hour, and one a minute for the day before that.
_RECENT_INTERVAL_SECONDS = 5
_MAX_RECENT_SAMPLES = 720
_OLDER_INTERVAL_SECONDS = 60
_MAX_OLDER_SAMPLES = 1440

# Samples are stored packed, which takes far less of the guest's memory than Python's objects would.
_SAMPLE = struct.Struct("ddqqqqq")
_FIELDS = ("unix_seconds", "cpu_percent", "memory_total", "memory_used", "memory_cache", "disk_total", "disk_used")
_MAX_FIELD_CHARACTERS = 200
_MAX_MESSAGE_CHARACTERS = 1000


class History:
    """Holds a bounded number of metric samples and events, and implements the operations that fetch them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recent_samples: deque[bytes] = deque()
        self._older_samples: deque[bytes] = deque(maxlen=_MAX_OLDER_SAMPLES)
        self._events: deque[Message] = deque(maxlen=MAX_EVENTS)
        self._last_total_ticks = 0
        self._last_idle_ticks = 0
        self._cpu_percent = 0.0

    def clear(self) -> None:
        """Forget all samples and events."""
        with self._lock:
            self._recent_samples.clear()
            self._older_samples.clear()
            self._events.clear()
            self._cpu_percent = 0.0

    def record(self, message: str, /, **fields: object) -> None:
        """Add an event. A long message or value is cut short."""
        texts = {name: str(value)[:_MAX_FIELD_CHARACTERS] for name, value in fields.items()}
        with self._lock:
            self._events.append(
                {"unix_seconds": time.time(), "message": message[:_MAX_MESSAGE_CHARACTERS], "fields": texts}
            )

    def sample_forever(self) -> None:
        while True:
            with contextlib.suppress(OSError, ValueError, LookupError, MemoryError), self._lock:
                self._measure_cpu()
                self._store(self._take_sample())
            time.sleep(_RECENT_INTERVAL_SECONDS)

    def send_events(self, connection: Connection, request: Message, defaults: Defaults) -> None:
        with self._lock:
            events = list(self._events)
        connection.send({"events": events})

    def send_metrics(self, connection: Connection, request: Message, defaults: Defaults) -> None:
        """Send all stored samples if the request asks for the history, or else one that is taken now."""
        with self._lock:
            if request["history"]:
                if not self._recent_samples:
                    self._store(self._take_sample())
                samples = [*self._older_samples, *self._recent_samples]
            else:
                samples = [self._take_sample()]
        connection.send({"samples": [dict(zip(_FIELDS, _SAMPLE.unpack(sample), strict=True)) for sample in samples]})

    def _store(self, sample: bytes) -> None:
        self._recent_samples.append(sample)
        if len(self._recent_samples) > _MAX_RECENT_SAMPLES:
            expired = self._recent_samples.popleft()
            older = self._older_samples
            if not older or _time_of(expired) - _time_of(older[-1]) >= _OLDER_INTERVAL_SECONDS:
                older.append(expired)

    def _measure_cpu(self) -> None:
        """Compute the use of the CPUs since the last call."""
        with open("/proc/stat", "rb") as file:
            # These are the ticks spent in user, nice, system, idle, iowait, irq, softirq and steal.
            ticks = [int(count) for count in file.readline().split()[1:9]]
        total_ticks = sum(ticks)
        idle_ticks = ticks[3] + ticks[4]
        elapsed_ticks = total_ticks - self._last_total_ticks
        if elapsed_ticks:
            idle_percent = 100 * (idle_ticks - self._last_idle_ticks) / elapsed_ticks
            self._cpu_percent = min(max(100 - idle_percent, 0), 100)
        self._last_total_ticks = total_ticks
        self._last_idle_ticks = idle_ticks

    def _take_sample(self) -> bytes:
        with open("/proc/meminfo", "rb") as file:
            memory = {name: int(kib) * 1024 for name, kib, *_ in map(bytes.split, file.readlines()[:6])}
        memory_total = memory[b"MemTotal:"]
        memory_used = memory_total - memory[b"MemAvailable:"]
        disk = os.statvfs("/")
        disk_total = disk.f_blocks * disk.f_frsize
        disk_used = (disk.f_blocks - disk.f_bavail) * disk.f_frsize
        return _SAMPLE.pack(
            time.time(),
            round(self._cpu_percent, 2),
            memory_total,
            memory_used,
            memory[b"Cached:"],
            disk_total,
            disk_used,
        )


def _time_of(sample: bytes) -> float:
    unix_seconds: float = _SAMPLE.unpack(sample)[0]
    return unix_seconds
