"""Until when a worker's VMs may run: a small file that its relay writes and its watchdog reads.

The time is the host's own since it booted, which no change of the date moves, and which counts a sleep too.
"""

import os
import struct
import time

_DEADLINE, _GUARD = struct.Struct("d"), struct.Struct("q")
_REVOKED = -1.0
# The rest of a lease is the margin for a watchdog that is late, and for clocks that run at different rates.
_USABLE_SHARE = 5 / 6


def now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class LeaseFile:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def extend(self, asked_at: float, lease_seconds: int) -> None:
        """The database began the lease at some moment after we asked."""
        self._set(asked_at + lease_seconds * _USABLE_SHARE)

    def end(self) -> None:
        self._set(0)

    def revoke(self) -> None:
        """The sandboxes may be running elsewhere."""
        self._set(_REVOKED)

    @property
    def is_held(self) -> bool:
        return now() < self._get(_DEADLINE, 0)

    @property
    def is_revoked(self) -> bool:
        return self._get(_DEADLINE, 0) == _REVOKED

    @property
    def guard(self) -> int:
        """The pid of the newest watchdog."""
        return int(self._get(_GUARD, _DEADLINE.size))

    @guard.setter
    def guard(self, pid: int) -> None:
        os.pwrite(self._descriptor, _GUARD.pack(pid), _DEADLINE.size)

    def _set(self, deadline: float) -> None:
        os.pwrite(self._descriptor, _DEADLINE.pack(deadline), 0)

    def _get(self, form: struct.Struct, offset: int) -> float:
        return float(form.unpack(os.pread(self._descriptor, form.size, offset).ljust(form.size, b"\0"))[0])
