"""The guest's recent use of resources and its recent events.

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

_SAMPLE_SECONDS = 5
_RECENT_SAMPLES = 720  # An hour.
_OLDER_SAMPLES = 1440  # One a minute, for a day.
_OLDER_SECONDS = 60
_FIELDS = ("unix_seconds", "cpu_percent", "memory_total", "memory_used", "memory_cache", "disk_total", "disk_used")
_SAMPLE = struct.Struct("ddqqqqq")
_MAX_FIELD_CHARACTERS = 200
_MAX_MESSAGE_CHARACTERS = 1000


class History:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._recent: deque[bytes] = deque()
        self._older: deque[bytes] = deque(maxlen=_OLDER_SAMPLES)
        self._events: deque[Message] = deque(maxlen=MAX_EVENTS)
        self._ticks = (0, 0)
        self._cpu_percent = 0.0

    def clear(self) -> None:
        """A clone does not inherit its source's past."""
        with self._lock:
            self._recent.clear()
            self._older.clear()
            self._events.clear()
            self._cpu_percent = 0.0

    def record(self, message: str, /, **fields: object) -> None:
        texts = {name: str(value)[:_MAX_FIELD_CHARACTERS] for name, value in fields.items()}
        with self._lock:
            self._events.append(
                {"unix_seconds": time.time(), "message": message[:_MAX_MESSAGE_CHARACTERS], "fields": texts}
            )

    def sample_forever(self) -> None:
        while True:
            with contextlib.suppress(OSError, ValueError, LookupError, MemoryError), self._lock:
                self._measure_cpu()
                self._keep(self._sample())
            time.sleep(_SAMPLE_SECONDS)

    def send_events(self, link: Connection, request: Message, defaults: Defaults) -> None:
        with self._lock:
            events = list(self._events)
        link.send({"events": events})

    def send_metrics(self, link: Connection, request: Message, defaults: Defaults) -> None:
        """The samples so far, or else one taken now."""
        with self._lock:
            if request["history"] and not self._recent:
                self._keep(self._sample())
            samples = [*self._older, *self._recent] if request["history"] else [self._sample()]
        link.send({"samples": [dict(zip(_FIELDS, _SAMPLE.unpack(sample), strict=True)) for sample in samples]})

    def _keep(self, sample: bytes) -> None:
        self._recent.append(sample)
        if len(self._recent) > _RECENT_SAMPLES:
            oldest = self._recent.popleft()
            if not self._older or _SAMPLE.unpack(oldest)[0] - _SAMPLE.unpack(self._older[-1])[0] >= _OLDER_SECONDS:
                self._older.append(oldest)

    def _measure_cpu(self) -> None:
        with open("/proc/stat", "rb") as file:
            ticks = [int(count) for count in file.readline().split()[1:9]]
        total, idle = sum(ticks), ticks[3] + ticks[4]
        if elapsed := total - self._ticks[0]:
            self._cpu_percent = min(max(100 - 100 * (idle - self._ticks[1]) / elapsed, 0), 100)
        self._ticks = total, idle

    def _sample(self) -> bytes:
        with open("/proc/meminfo", "rb") as file:
            memory = {name: int(kib) * 1024 for name, kib, *_ in map(bytes.split, file.readlines()[:6])}
        total, disk = memory[b"MemTotal:"], os.statvfs("/")
        return _SAMPLE.pack(
            *(time.time(), round(self._cpu_percent, 2)),
            *(total, total - memory[b"MemAvailable:"], memory[b"Cached:"]),
            *(disk.f_blocks * disk.f_frsize, (disk.f_blocks - disk.f_bavail) * disk.f_frsize),
        )
