"""Records until when a worker's VMs may run, in a small file that its relay writes and its watchdog reads.

Times are seconds since the host booted. Setting the date does not move that clock, and it runs while the host sleeps.
"""

import os
import struct
import time

_DEADLINE = struct.Struct("d")
_WATCHDOG_PID = struct.Struct("q")
_REVOKED = -1.0
# The rest of a lease is the margin for a watchdog that is late, and for clocks that run at different rates.
_USABLE_SHARE = 5 / 6


def now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class LeaseFile:
    """Reads and writes an open lease file, which holds the deadline and then the watchdog's pid."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def extend(self, asked_at: float, lease_seconds: int) -> None:
        """Count the lease from when we asked for it, since the database began it at some later moment."""
        self._write_deadline(asked_at + lease_seconds * _USABLE_SHARE)

    def end(self) -> None:
        self._write_deadline(0)

    def revoke(self) -> None:
        """Record that the lease is lost for good, so that its sandboxes may be running on another worker."""
        self._write_deadline(_REVOKED)

    @property
    def is_held(self) -> bool:
        return now() < self._read(_DEADLINE, 0)

    @property
    def is_revoked(self) -> bool:
        return self._read(_DEADLINE, 0) == _REVOKED

    @property
    def watchdog_pid(self) -> int:
        """This is the pid of the newest watchdog."""
        return int(self._read(_WATCHDOG_PID, _DEADLINE.size))

    @watchdog_pid.setter
    def watchdog_pid(self, pid: int) -> None:
        os.pwrite(self._descriptor, _WATCHDOG_PID.pack(pid), _DEADLINE.size)

    def _write_deadline(self, deadline: float) -> None:
        os.pwrite(self._descriptor, _DEADLINE.pack(deadline), 0)

    def _read(self, field: struct.Struct, offset: int) -> float:
        """Read one field. A field that was never written is zero."""
        data = os.pread(self._descriptor, field.size, offset).ljust(field.size, b"\0")
        return float(field.unpack(data)[0])
